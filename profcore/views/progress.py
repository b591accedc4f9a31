"""Shows on a terminal how far long work has got."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TextIO

from attrs import define

from profcore.views.text import printable

_PATIENCE_SECONDS = 0.5
_ERASE_LINE = "\r\x1b[K"


@define
class Work:
    step: str
    size: int = 0
    """Of the step, in bytes, if that is known."""
    done: int = 0


_current: ContextVar[Work | None] = ContextVar("profcore's progress", default=None)


def is_terminal(stream: TextIO | None) -> bool:
    with suppress(AttributeError, ValueError):
        return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
    return False


def advance(size: int) -> None:
    if work := _current.get():
        work.done += size


def _show(work: Work, has_ended: threading.Event) -> None:
    start = time.monotonic()
    if has_ended.wait(_PATIENCE_SECONDS):
        return
    with suppress(OSError, ValueError):
        while not has_ended.is_set():
            share = f"{min(work.done / size, 0.99):.0%}, " if (size := work.size) else ""
            # A line that wraps could not be erased.
            width = max((os.get_terminal_size(2).columns or 80) - 17, 10)
            line = f"{printable(work.step, width)} ({share}{time.monotonic() - start:.0f} s)"
            print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
            has_ended.wait(_PATIENCE_SECONDS)
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)


@contextmanager
def progress(step: str) -> Iterator[Work]:
    """Shows the step on stderr, once the work has proved to be long. Within another, it is that."""
    if outer := _current.get():
        yield outer
        return
    work, has_ended = Work(step), threading.Event()
    thread = threading.Thread(target=_show, args=(work, has_ended), daemon=True)
    token = _current.set(work)
    try:
        if is_terminal(sys.stderr):
            with suppress(RuntimeError):  # No thread can start at a limit, or during shutdown.
                thread.start()
        yield work
    finally:
        _current.reset(token)
        has_ended.set()
        if thread.is_alive():
            thread.join()
