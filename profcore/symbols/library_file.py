"""Finding the very file that a process mapped, or a true copy of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from attrs import frozen

from profcore.symbols.elf import SHT_DYNAMIC, SHT_SYMTAB, Elf
from profcore.symbols.files import Identity, UnusableFile, describe

T = TypeVar("T")

VDSO = "[vdso]"
_MOST_FILES = 16


@frozen(cache_hash=True)
class LibraryFile:
    """A library as a process mapped it."""

    path: str
    build_id: str | None
    """In hexadecimal."""
    identity: Identity | None = None
    """Without a build id, this proves a file to be the mapped one."""
    symbol_copy: str | None = None
    """The path of the collector's sparse copy, which may be missing."""
    root: str = ""
    """See `ProcessView.root`."""
    is_interpreter: bool = False

    def places(self, path: str) -> list[str]:
        """`path` as the process sees it, then as this one does."""
        return [self.root + path, path] if self.root and path != VDSO else [path]


def same_build(one: str, other: str | None) -> bool:
    """perf pads short ids with zeros, and the collector keeps 32 bytes of long ones."""
    return bool(other and one.ljust(64, "0")[:64] == other.ljust(64, "0")[:64])


class Copies:
    """The files that provably hold one library: the original, and the collector's copies."""

    def __init__(self, file: LibraryFile) -> None:
        self.file = file
        self.files: dict[LibraryFile, None] = {}
        """As the latest processes mapped it. Each may know another way to it."""
        self.original_fault = "does not exist"
        self.damage: str | None = None
        self._descriptors: list[str] = []
        self._originals: dict[str, None] = {}
        self._symbol_copies: dict[str, None] = {}
        self._opened: dict[str, Elf | None] = {}

    def add(self, file: LibraryFile) -> None:
        self.files = dict.fromkeys([*self.files, file][-_MOST_FILES:])
        self._list_paths()

    def set_descriptors(self, paths: list[str]) -> None:
        """The paths, under /proc, of descriptors that should be open on the original."""
        self._descriptors = paths
        self._list_paths()

    def is_held(self) -> bool:
        return bool(self._descriptors)

    def is_original(self, elf: Elf) -> bool:
        return elf.path in self._originals

    def _list_paths(self) -> None:
        places = [place for file in self.files for place in file.places(file.path)]
        self._originals = dict.fromkeys(self._descriptors + places)
        self._symbol_copies = dict.fromkeys(f.symbol_copy for f in self.files if f.symbol_copy)
        known = self._originals | self._symbol_copies
        self._opened = {path: elf for path, elf in self._opened.items() if path in known}

    def bytes_read(self) -> int:
        return sum(elf.bytes_read for elf in self._opened.values() if elf)

    def look_again(self) -> None:
        self._opened = {}

    def __iter__(self) -> Iterator[Elf]:
        for paths in (self._originals, self._symbol_copies):
            for elf in filter(None, map(self._open, paths)):
                yield elf
                if self._opened.get(elf.path) and self._is_whole(elf):
                    break  # The others of this kind are the same.

    def is_lost(self) -> bool:
        """Whether the original is gone, and at most what was in memory has been copied."""
        return not any(map(self._is_whole, self))

    def read(self, parse: Callable[[Elf], T | None]) -> T | None:
        """What `parse` finds in the first copy that has it."""
        for elf in self:
            try:
                if (part := parse(elf)) is not None:
                    return part
            except Exception as error:
                if elf.is_unchanged():
                    self.damage = describe(error)
                else:
                    self._opened[elf.path] = None
                    self.original_fault = "was deleted or changed while it was being read"
        return None

    def _is_whole(self, elf: Elf) -> bool:
        # A copy made from memory has neither section.
        sections = elf.section_of_type(SHT_DYNAMIC) or elf.section_of_type(SHT_SYMTAB)
        return elf.path in self._originals or sections is not None

    def _open(self, path: str) -> Elf | None:
        if path not in self._opened:
            self._opened[path], is_original = None, path in self._originals
            try:
                elf = self._opened[path] = (
                    open_original(self.file, path) if is_original else Elf(path)
                )
                if elf.has_lost_sections:
                    self.damage = "is truncated or damaged"
            except Exception as error:
                if is_original:
                    self.original_fault = describe(error)
        return self._opened[path]


def open_original(file: LibraryFile, path: str) -> Elf:
    """Raises unless `path` provably holds the library."""
    elf = Elf(VDSO, _own_vdso()) if file.path == VDSO else Elf(path)
    if file.build_id and not same_build(file.build_id, elf.build_id):
        raise UnusableFile("is now another build")
    if not file.build_id and elf.identity != file.identity:
        raise UnusableFile("has no build id, and may have been replaced")
    return elf


def open_descriptor(file: LibraryFile, paths: Iterable[str]) -> int | None:
    """A new descriptor of the first that provably holds the library."""
    for path in paths:
        with suppress(Exception), open_original(file, path).open() as stream:
            return os.dup(stream.fileno())
    return None


def _own_vdso() -> bytes:
    with open("/proc/self/maps", "rb") as maps:
        line = next((line for line in maps if line.endswith(b" [vdso]\n")), None)
    if line is None:
        raise UnusableFile("is not mapped in this process")
    start, end = (int(number, 16) for number in line.split()[0].split(b"-"))
    # /proc/self/mem would be closed to a process that has changed its user.
    import ctypes

    return ctypes.string_at(start, end - start)
