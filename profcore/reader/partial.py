"""The file that an order's chunks are appended to, which lies beside its output if it can."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from profcore.errors import FormatError
from profcore.formats.atomic import follow_links
from profcore.formats.profcore.chunks import END, HEADER, scan
from profcore.options import outputs
from profcore.options.format_names import PARTIAL

_PIECE_BYTES = 1 << 20
_SPARE_BYTES = 1 << 20
"""While the program runs, it is left this much of the disk, and as much as the file takes."""


def regular_target(path: str) -> str | None:
    """The file that `path` leads to. None for a pipe, a device or a process's descriptor."""
    with suppress(OSError):
        target = follow_links(path)
        if isinstance(target, str) and not target.startswith(("/proc/", "/dev/fd/")):
            return target if os.path.isfile(target) or not os.path.exists(target) else None
    return None


class Partial:
    def __init__(self, path: str, descriptor: int) -> None:
        self.path = path
        self.descriptor = descriptor
        self.size = 0
        """Up to the end of its last whole chunk."""

    @classmethod
    def create(cls, path: str, mode: int, announce: Callable[[str], None] | None = None) -> Partial:
        """At the first free name like `path`."""
        path, descriptor = outputs.create_unused(path + PARTIAL, PARTIAL, 0o600, announce)
        with suppress(OSError):
            os.fchmod(descriptor, mode)
        return cls(path, descriptor)

    @classmethod
    def resume(cls, path: str) -> tuple[Partial, dict[str, Any] | None] | None:
        """With the note of its last whole chunk. None if it is gone."""
        try:
            with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "rb") as file:
                size, note = scan(file)
                partial = cls(path, os.dup(file.fileno()))
        except (OSError, FormatError):
            return None
        partial.size = size
        return partial, note

    def append(self, chunks: bytes, *, is_last: bool = False) -> None:
        """All or nothing."""
        data = chunks if self.size else HEADER + chunks
        disk = os.fstatvfs(self.descriptor)
        left = disk.f_bavail * disk.f_frsize - len(data)
        if disk.f_blocks and not is_last and left < max(_SPARE_BYTES, self.size):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.path)
        try:
            self._write(data)
        except OSError:
            os.ftruncate(self.descriptor, self.size)
            raise
        self.size += len(data)

    def _write(self, data: bytes) -> None:
        os.ftruncate(self.descriptor, self.size)
        with open(self.descriptor, "r+b", closefd=False) as file:
            file.seek(self.size)
            file.write(data)

    def seal(self) -> None:
        self._write(END)

    def chunks(self) -> Iterator[bytes]:
        """Its bytes after the header, in pieces."""
        for offset in range(len(HEADER), self.size, _PIECE_BYTES):
            yield os.pread(self.descriptor, min(_PIECE_BYTES, self.size - offset), offset)

    def is_in_place(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self.descriptor), os.lstat(self.path))
        return False

    def make_private(self) -> None:
        with suppress(OSError):
            os.fchmod(self.descriptor, stat.S_IMODE(os.fstat(self.descriptor).st_mode) & 0o700)

    def close(self, *, remove: bool) -> None:
        if remove and self.is_in_place():
            with suppress(OSError):
                os.unlink(self.path)
        os.close(self.descriptor)
