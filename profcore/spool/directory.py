"""The directory in which a tree of processes keeps its spool files."""

from __future__ import annotations

import fcntl
import os
import stat
import struct

from profcore.spool import page
from profcore.spool.page import Page

_LOCK = struct.Struct("hhqqi4x")


class SpoolDirectory:
    """Holds no descriptor between calls. A file that cannot be read is an empty one."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._detached: dict[str, tuple[bytes, bool]] | None = None

    def names(self, suffix: str = page.SUFFIX) -> list[str]:
        try:
            names = os.listdir(self.path) if self._detached is None else self._detached
        except OSError:
            names = []
        return [name for name in names if name.endswith(suffix)]

    def _open(self, name: str) -> int:
        return os.open(os.path.join(self.path, name), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)

    def read(self, name: str, offset: int, size: int) -> bytes:
        if self._detached is not None:
            return self._detached.get(name, (b"", False))[0][offset : offset + size]
        try:
            with open(self._open(name), "rb") as file:
                status = os.fstat(file.fileno())
                size = min(size, status.st_size - offset) if stat.S_ISREG(status.st_mode) else 0
                file.seek(offset)
                return file.read(max(size, 0))
        except OSError:
            return b""

    def page(self, name: str) -> Page | None:
        try:
            return Page(self.read(name, 0, page.SIZE))
        except ValueError:
            return None

    def is_collecting(self, name: str) -> bool:
        """Whether the process's collector lives: the kernel drops its lock however it ends."""
        if self._detached is not None:
            return self._detached.get(name, (b"", False))[1]
        try:
            with open(self._open(name), "rb", buffering=0) as file:
                lock = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _LOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
        except OSError:
            return False
        return bool(_LOCK.unpack(lock)[0] != fcntl.F_UNLCK)

    def detach(self) -> None:
        """Reads the spools and perf's files into memory, for profiles that outlive them."""
        names = [name for name in self.names("") if page.SUFFIX in name or name.endswith(".data")]
        self._detached = {
            name: (self.read(name, 0, 1 << 62), self.is_collecting(name)) for name in names
        }
