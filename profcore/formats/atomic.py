"""Writes a file so that a failure leaves the old one whole."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress

from profcore.options import real

WRITER = real.urandom(6).hex()
"""In the names of this process's temporary files, so that another can remove them if it dies."""
_MAX_LINKS = 40
_HAS_USER_IDS = os.access in os.supports_effective_ids


def write_file(
    path: str | os.PathLike[str], chunks: Iterable[bytes], *, private: bool = False
) -> None:
    """Writes through symlinks, and straight into a pipe, a device or `/dev/stdout`.

    A replaced file keeps its permissions, except that a `private` one is its owner's alone.
    """
    name = os.path.expanduser(os.fsdecode(path))
    try:
        _write_or_replace(name, chunks, private=private)
    except OSError as error:
        if error.errno is None:
            raise
        # Name the user's file, not the temporary one.
        raise OSError(error.errno, error.strerror, name) from None


def _write_or_replace(name: str, chunks: Iterable[bytes], *, private: bool) -> None:
    target = follow_links(name)
    if isinstance(target, int):
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, ValueError):
                stream.flush()
        with open(target, "wb", closefd=False) as file:
            file.writelines(chunks)
        return
    old = _status(target)
    if old and not stat.S_ISREG(old.st_mode):
        with open(target, "wb") as file:
            file.writelines(chunks)
    else:
        _write_beside(target, chunks, private=private)


def follow_links(name: str) -> str | int:
    """The file that `name` leads to, or the descriptor of this process that it stands for."""
    descriptors = os.path.realpath("/proc/self/fd")
    for _ in range(_MAX_LINKS):
        folder, base = os.path.split(name)
        if base.isdecimal() and os.path.realpath(folder) == descriptors:
            return int(base)
        if not os.path.islink(name):
            return name
        name = os.path.join(folder, os.readlink(name))
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _write_beside(target: str, chunks: Iterable[bytes], *, private: bool) -> None:
    temporary = os.path.join(
        os.path.dirname(target), f".profcore-{WRITER}-{os.urandom(6).hex()}.tmp"
    )
    mode = 0o600 if private or os.path.exists(target) else 0o666
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(chunks)
            file.flush()
            _take_over(descriptor, target, private=private)
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def remove_temporary_files(target: str, writer: str) -> None:
    """Those that a process with that `WRITER` has left beside `target`."""
    folder = os.path.dirname(target)
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.startswith(f".profcore-{writer}-"):
                os.unlink(os.path.join(folder, name))


def put_in_place(descriptor: int, path: str, target: str, mode: int, *, private: bool) -> None:
    """Renames a whole file, which is open, as `write_file` would have. A new one gets `mode`."""
    with suppress(OSError):
        os.fchmod(descriptor, mode & 0o700 if private else mode)
    _take_over(descriptor, target, private=private)
    os.replace(path, target)


def _take_over(descriptor: int, target: str, *, private: bool) -> None:
    """Readies a file for the place of `target`, if there is one."""
    if not (old := _status(target)):
        return
    if not os.access(target, os.W_OK, effective_ids=_HAS_USER_IDS):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    # Windows lacks both calls.
    with suppress(OSError, AttributeError):
        os.fchown(descriptor, old.st_uid, old.st_gid)
    with suppress(OSError, AttributeError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode) & (0o700 if private else 0o7777))
    os.fsync(descriptor)
