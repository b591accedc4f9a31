"""Keeps an answer for the next reader, should this one die before it has given it.

A long block's segments are gone by its end, and its chunks go once its file is in place.
"""

from __future__ import annotations

from contextlib import suppress

from profcore.formats.profcore.chunks import END, HEADER
from profcore.options.format_names import PARTIAL
from profcore.reader.partial import Partial
from profcore.spool.directory import SpoolDirectory


class Copies:
    def __init__(self, directory: SpoolDirectory) -> None:
        self._directory = directory
        self._given: set[str] = set()

    def _name(self, group: int) -> str:
        self._given.add(name := f"{group}.answer{PARTIAL}")
        return name

    def keep(self, group: int, data: bytes) -> None:
        """Not where the disk is nearly full."""
        self._directory.unlink(name := self._name(group))
        with suppress(OSError):
            path = f"{self._directory.path}/{name.removesuffix(PARTIAL)}"
            copy = Partial.create(path, 0o600)
            try:
                copy.append(data.removeprefix(HEADER))
            finally:
                copy.close(remove=False)

    def find(self, group: int) -> bytes | None:
        data = self._directory.read(self._name(group), 0, 1 << 62)
        return data if data.endswith(END) else None

    def discard(self) -> None:
        """Those of the answers that this reader has given."""
        while self._given:
            self._directory.unlink(self._given.pop())
