"""The inlined functions, files and lines of one library."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from profcore.symbols import symcache
from profcore.symbols.addr2line import Addr2line
from profcore.symbols.debug_image import debug_section, unpacked_size
from profcore.symbols.elf import Elf
from profcore.symbols.places import Place, Places, Unread

_MOST_BYTES = 1 << 30
_MOST_BYTES_IN_PROGRAM = 64 << 20
_MOST_BYTES_TWICE = 64 << 20
"""Up to this, addr2line may read it too, for the few lines that symbolic lacks."""
_SHARE_OF_MEMORY = 8
"""Reading takes up to three times the size of the DWARF."""


def with_dwarf(elf: Elf) -> Elf | None:
    return elf if debug_section(elf, b"info") else None


def _most_bytes(may_fork: bool) -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path("/sys/fs/cgroup", limit).read_bytes()))
    return min(_MOST_BYTES if may_fork else _MOST_BYTES_IN_PROGRAM, memory // _SHARE_OF_MEMORY)


class DebugInfo:
    """It raises nothing. What goes wrong is in `fault`, and ends the use of what failed."""

    def __init__(self, elf: Elf, alternate: Elf | None, *, may_fork: bool) -> None:
        """`alternate` is the file in which dwz has put what several libraries share."""
        self.elf = elf
        self.fault: Exception | None = None
        self._cache: symcache.SymCache | None = None
        self._program: Addr2line | None = None
        self._needs_program = bool(alternate) or not symcache.is_available()
        try:
            size = unpacked_size(elf) + (unpacked_size(alternate) if alternate else 0)
            if size > (most := _most_bytes(may_fork)):
                raise Unread(
                    f"it has {size >> 20:,} MB, and {most >> 20:,} MB is the most that is read "
                    "here. Build with -g1, which keeps just the lines and the inlined functions."
                )
            if symcache.is_available():
                self._cache = symcache.SymCache(elf, may_fork=may_fork)
            elif debug_section(elf, b"addr") and debug_section(elf, b"rnglists"):
                raise Unread("addr2line misreads LLVM's DWARF 5. Build with -gdwarf-4.")
            if may_fork and (self._needs_program or size <= _MOST_BYTES_TWICE):
                self._program = Addr2line(elf, alternate)
            elif self._needs_program:
                raise Unread("that needs addr2line, which only the reader process may start.")
        except Exception as error:
            self.fault = error.with_traceback(None)

    @property
    def size(self) -> int:
        return self._cache.size if self._cache else 0

    def is_usable(self) -> bool:
        """False once it would need its file again, and that has gone or changed."""
        return not (self._needs_program or self.fault) or self.elf.is_unchanged()

    def places(self, address: int, *, insist: bool) -> Places:
        """With `insist`, an address is known to be a function's, and so is worth a second try."""
        places: Places = ()
        try:
            if not self._cache:
                places = self._program.places(address) if self._program else ()
            elif not (places := self._cache.places(address)) and insist and self._program:
                # symbolic knows only the lines of functions that DWARF has an entry for.
                others = self._program.places(address)
                places = others if len(others) == 1 else ()
            elif self._program and self._needs_program and not _is_whole(places):
                places = _completed(places, self._program.places(address))
        except Exception as error:
            self.rest()
            self._program = None
            if self._needs_program:
                self.fault = error.with_traceback(None)
        # The line of the last that has a name is that of its call, and so is true by itself.
        nameless = (depth for depth, place in enumerate(places) if depth and not place.symbol)
        return places[: next(nameless, None)]

    def rest(self) -> None:
        if self._program:
            self._program.rest()


def _is_whole(places: Places) -> bool:
    return all(p.symbol for p in places[1:]) and all(os.path.isabs(p.file or "/") for p in places)


def _completed(places: Places, others: Places) -> Places:
    """With the names and directories that are in dwz's file. Only those are taken from `others`,
    since binutils 2.40 gives some lines of DWARF 5 to the wrong file."""
    if len(places) != len(others):
        return places
    return tuple(
        Place(
            place.symbol or other.symbol,
            other.file if (other.file or "").endswith(_tail(place.file)) else place.file,
            place.line,
        )
        for place, other in zip(places, others, strict=True)
    )


def _tail(file: str | None) -> str:
    return "/" + (file or "").rpartition("../")[2].lstrip("/")
