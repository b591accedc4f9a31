"""Chooses the name under which a profile is put, so that it replaces only what it should."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from profcore.options import outputs
from profcore.options.format_names import SUFFIXES
from profcore.reader.orders import Order

_LOCK_ATTEMPTS = 200


def put(order: Order, write: Callable[[str], None], chosen: Callable[[], None]) -> str:
    """Returns the path that `write` got. `chosen` is called once `order.target` has that."""
    with _locked(os.path.dirname(order.path)) if order.is_run else ExitStack():
        is_new = not order.target and not _may_replace(order)
        if is_new:
            suffix = max((s for s in SUFFIXES if order.path.lower().endswith(s)), key=len)
            order.target, descriptor = outputs.create_unused(order.path, suffix, 0o666)
            os.close(descriptor)
        target = order.target = order.target or order.path
        try:
            chosen()
            write(target)
        except BaseException:
            if is_new:
                with suppress(OSError):
                    os.unlink(target)
            raise
    return target


def _may_replace(order: Order) -> bool:
    if order.is_named and not (order.is_run or order.is_sequel):
        return True
    version = outputs.version_of(order.path)
    return (order.is_named or order.is_sequel) and version in (order.version, None)


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    """Runs that end together must not both find the file unchanged."""
    with ExitStack() as stack:
        with suppress(OSError):  # The file system may have no such locks.
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            for _ in range(_LOCK_ATTEMPTS):
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.025)
        yield


@contextmanager
def acting_as(uid: int, gid: int) -> Iterator[None]:
    """For root."""
    with ExitStack() as stack:
        stack.callback(os.setgroups, os.getgroups())
        stack.callback(os.setegid, os.getegid())
        stack.callback(os.seteuid, 0)
        os.setgroups([])
        os.setegid(gid)
        os.seteuid(uid)
        yield
