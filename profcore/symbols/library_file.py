"""Finding the very file that a process mapped, or a true copy of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from attrs import frozen

from profcore.symbols.elf import SHT_DYNAMIC, SHT_SYMTAB, Elf
from profcore.symbols.files import UnusableFile, describe

T = TypeVar("T")

VDSO = "[vdso]"


@frozen(cache_hash=True)
class LibraryFile:
    """A library as a process mapped it."""

    path: str
    build_id: str | None
    """In hexadecimal."""
    identity: tuple[int, int, int] | None = None
    """`st_ino`, `st_size` and `st_mtime_ns`. Without a build id, it proves the file at `path`."""
    kept: str | None = None
    """The path of the recorder's sparse copy, which may be missing."""
    root: str = ""
    """See `ProcessView.root`."""
    is_interpreter: bool = False

    def places(self, path: str) -> list[str]:
        """`path` as the process sees it, then as this one does."""
        return [self.root + path, path] if self.root and path != VDSO else [path]


def same_build(one: str | None, other: str | None) -> bool:
    """perf pads short ids with zeros, and the recorder keeps 32 bytes of long ones."""
    if not one or not other:
        return False
    return one.lower().ljust(64, "0")[:64] == other.lower().ljust(64, "0")[:64]


class Copies:
    """The files that provably hold one library: the original, and the recorder's copy."""

    def __init__(self) -> None:
        self.by_root: dict[str, LibraryFile] = {}
        self.original_fault = "does not exist"
        self.damage: str | None = None
        self._originals: dict[str, LibraryFile] = {}
        self._kept: dict[str, None] = {}
        self._opened: dict[str, Elf | None] = {}

    def knows(self, file: LibraryFile) -> bool:
        return file.root in self.by_root and (not file.kept or file.kept in self._kept)

    def add(self, file: LibraryFile) -> None:
        """Each process that maps the library may know another way to it."""
        self.by_root[file.root] = file
        self._originals.update(dict.fromkeys(file.places(file.path), file))
        if file.kept:
            self._kept[file.kept] = None

    def __iter__(self) -> Iterator[Elf]:
        for places in (self._originals, self._kept):
            for path in places:
                if elf := self._open(path):
                    yield elf
                    if self._opened[path] and self._is_whole(elf):
                        break  # The others of this kind are the same.

    def first(self) -> Elf | None:
        return next(iter(self), None)

    def is_lost(self) -> bool:
        """Whether the original is gone, and at most what was in memory has been kept."""
        return not any(map(self._is_whole, self))

    def read(self, reader: Callable[[Elf], T | None]) -> T | None:
        """What `reader` finds in the first copy that has it."""
        for elf in self:
            try:
                if (found := reader(elf)) is not None:
                    return found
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
            original = self._originals.get(path)
            try:
                elf = open_original(original, path) if original else Elf(path)
            except Exception as error:
                elf = None
                if original:
                    self.original_fault = describe(error)
            if elf and elf.has_lost_sections:
                self.damage = "is truncated or damaged"
            self._opened[path] = elf
        return self._opened[path]


def open_original(file: LibraryFile, path: str) -> Elf:
    """Raises unless `path` provably holds the library."""
    elf = Elf(VDSO, _own_vdso()) if file.path == VDSO else Elf(path)
    if file.build_id:
        if not same_build(file.build_id, elf.build_id):
            raise UnusableFile("is now another build")
    elif file.path != VDSO:
        if file.identity is None:
            raise UnusableFile("has no recorded build id to check it against")
        if elf.identity != file.identity:
            raise UnusableFile("has been modified or replaced")
    return elf


def _own_vdso() -> bytes:
    with open("/proc/self/maps", "rb") as maps:
        line = next((line for line in maps if line.endswith(b" [vdso]\n")), None)
    if line is None:
        raise UnusableFile("is not mapped in this process")
    start, end = (int(number, 16) for number in line.split()[0].split(b"-"))
    # /proc/self/mem would be closed to a process that has changed its user.
    import ctypes

    return ctypes.string_at(start, end - start)
