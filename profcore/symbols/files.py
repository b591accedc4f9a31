"""Reading files that may vanish, change or be something other than a file."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

Identity = tuple[int, int, int]  # inode, size, time of modification


class UnusableFile(Exception):
    """The message completes the sentence "The file ..."."""


def identity_of(status: os.stat_result) -> Identity:
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def open_regular(path: str, flags: int = 0) -> Iterator[BinaryIO]:
    # Merely opening a FIFO or a device has effects, so look first.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise UnusableFile("is not a regular file")
    flags |= os.O_NONBLOCK | os.O_NOCTTY
    with open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags)) as stream:
        if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            raise UnusableFile("is not a regular file")
        yield stream


def read_unchanged(path: str, identity: Identity | None, offset: int, size: int) -> bytes:
    """Raises unless the file is as it was, both before it is opened and after it is read."""
    if identity_of(os.stat(path)) == identity:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            data = os.pread(descriptor, size, offset)
            if identity_of(os.fstat(descriptor)) == identity:
                return data
        finally:
            os.close(descriptor)
    raise UnusableFile("changed while it was being read")


def describe(error: Exception) -> str:
    """Completes the sentence "The file ..."."""
    if isinstance(error, UnusableFile):
        return str(error)
    if isinstance(error, FileNotFoundError):
        return "does not exist"
    if isinstance(error, OSError):
        return f"cannot be read ({error.strerror})"
    return "is damaged"
