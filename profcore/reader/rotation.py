"""Keeps the files of one service in a directory within their bound. It touches no others."""

from __future__ import annotations

import os
import stat
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

from profcore.formats.atomic import write_file
from profcore.formats.profcore.intervals import by_recording, parse_name

_WRITES_BETWEEN_SCANS = 6
_FILES_FOR_EACH_WRITE = 200
"""A scan of many files is costly, so it waits for one more write for each so many."""


class Rotation:
    def __init__(self, directory: str, service: str, keep_bytes: int) -> None:
        self._directory, self._service, self._keep_bytes = directory, service, keep_bytes
        self._sizes: OrderedDict[str, int] = OrderedDict()
        """The oldest first. Earlier runs and other replicas of the service count too."""
        self._total = self._writes_left = 0

    def _size_of(self, name: str) -> int:
        """0 for what profcore has not written: a link, or another user's file."""
        with suppress(OSError):
            status = os.lstat(os.path.join(self._directory, name))
            if stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid():
                return max(status.st_size, status.st_blocks * 512)
        return 0

    def _scan(self) -> None:
        names = [n for n in os.listdir(self._directory) if n.startswith(f"{self._service}-")]
        if self._sizes.keys() != set(names):
            files = (f for f in map(parse_name, names) if f and f.service == self._service)
            # After the clock was set back, a recording's newest files have the earliest names.
            ages = sorted(
                (start_ns, file.number, file.name)
                for own in by_recording(files)
                for file, start_ns in zip(
                    own, accumulate((f.start_ns for f in own), max), strict=True
                )
            )
            sizes = ((name, self._sizes.get(name) or self._size_of(name)) for *_, name in ages)
            self._sizes = OrderedDict(item for item in sizes if item[1])
            self._total = sum(self._sizes.values())
        self._writes_left = _WRITES_BETWEEN_SCANS + len(self._sizes) // _FILES_FOR_EACH_WRITE

    def _bound(self) -> int:
        """The program is left as much of the disk as these files take."""
        disk = os.statvfs(self._directory)
        half = (disk.f_bavail * disk.f_frsize + self._total) // 2
        return min(self._keep_bytes, half) if disk.f_blocks else self._keep_bytes

    def _delete_down_to(self, size: int, spared: int) -> None:
        while self._total > size and len(self._sizes) > spared:
            name, its_size = self._sizes.popitem(last=False)
            self._total -= its_size
            with suppress(OSError):
                os.unlink(os.path.join(self._directory, name))

    def write(self, name: str, pieces: Sequence[bytes], *, private: bool) -> None:
        os.makedirs(self._directory, exist_ok=True)
        if (left := self._writes_left - 1) <= 0:
            self._scan()
        else:
            self._writes_left = left
        bound = self._bound()
        self._delete_down_to(bound - sum(map(len, pieces)), 0)
        write_file(os.path.join(self._directory, name), pieces, private=private)
        self._total -= self._sizes.pop(name, 0)  # A reader that died may have written it.
        self._total += self._sizes.setdefault(name, self._size_of(name))
        self._delete_down_to(bound, 1)
