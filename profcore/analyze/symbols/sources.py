"""Finding the very file that a process mapped, or a true copy of it."""

from __future__ import annotations

from attrs import frozen

from profcore.analyze.symbols.elf import Elf
from profcore.analyze.symbols.files import UnusableFile

VDSO = "[vdso]"


@frozen
class LibraryFile:
    """A library as a process mapped it."""

    path: str
    build_id: str | None
    """In hexadecimal."""
    identity: tuple[int, int, int] | None = None
    """`st_ino`, `st_size` and `st_mtime_ns`. Without a build id, it proves the file at `path`."""
    kept: str | None = None
    """The path of the recorder's sparse copy, which may be missing."""
    root: str | None = None
    """Where the process's root directory is found, such as `/proc/PID/root`."""


def same_build(one: str | None, other: str | None) -> bool:
    """perf pads short ids with zeros, and the recorder keeps 32 bytes of long ones."""
    if not one or not other:
        return False
    return one.lower().ljust(64, "0")[:64] == other.lower().ljust(64, "0")[:64]


def true_path(file: LibraryFile) -> str:
    return file.path.removesuffix(" (deleted)")


def under_roots(file: LibraryFile, path: str) -> list[str]:
    """`path` as the process saw it, then as this one does."""
    return [file.root.rstrip("/") + path, path] if file.root else [path]


def open_original(file: LibraryFile, path: str) -> Elf:
    """Raises unless `path` provably holds the library."""
    elf = Elf(VDSO, _own_vdso()) if file.path == VDSO else Elf(path)
    if file.build_id:
        if not same_build(file.build_id, elf.build_id):
            raise UnusableFile("is now another build")
    elif file.path != VDSO:
        if file.identity is None:
            raise UnusableFile("has no recorded build id to check it against")
        if elf.identity != tuple(file.identity):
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
