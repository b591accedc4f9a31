"""What is known about each library, read only as far as the questions require."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from mmap import PAGESIZE
from typing import NamedTuple, TypeVar

from profcore.symbols import debugfiles, symtab
from profcore.symbols.demangle import display_name
from profcore.symbols.eh_frame import Extents, read_extents
from profcore.symbols.elf import PF_X, PT_LOAD, Elf
from profcore.symbols.files import describe
from profcore.symbols.library_file import VDSO, Copies, LibraryFile
from profcore.symbols.lines import LineTables, read_line_tables
from profcore.symbols.origins import Origin, origin_of
from profcore.symbols.plt import Stubs, stub_sections
from profcore.symbols.symtab import SymbolTable

T = TypeVar("T")

_PUBLISHERS_TO_MEND = (
    "Only its publisher can change that. The named frames above show what the time was used for."
)
_IF_STRIPPED = {
    Origin.SYSTEM: "Install the distribution's debug package for it.",
    Origin.PUBLISHED: _PUBLISHERS_TO_MEND,
    Origin.OWN: "Build it without stripping, or name a directory with its debug file in "
    "PROFCORE_DEBUG_DIRS.",
}


class Function(NamedTuple):
    name: str
    named: bool
    """False when `name` is only a library and an offset."""


class Problem(NamedTuple):
    code: str
    message: str
    """The cause and the remedy."""


class LibrarySymbols:
    """One library. No method raises, whatever its files hold."""

    def __init__(self, file: LibraryFile) -> None:
        self._file = file
        self._path = file.path
        self._label = os.path.basename(self._path)
        self._copies = Copies()
        self._refused_debug_files: dict[str, str] = {}
        self._damaged_lines: str | None = None
        self._functions: dict[int, Function] = {}
        self._has_gaps = False
        self._copies.add(file)

    def function(self, elf_address: int) -> Function:
        """The function that holds the address. For a return address, pass the byte before."""
        if elf_address not in self._functions:
            self._functions[elf_address] = self._find_function(elf_address)
        return self._functions[elf_address]

    def unnamed(self, offset: int) -> Function:
        self._has_gaps = True
        return Function(f"{self._label}+{offset:#x}", False)

    def elf_address(self, offset: int, mapped: range) -> int | None:
        """That of a file offset, in a mapping of the offsets `mapped`. None if nothing tells."""
        if elf := self._copies.first():
            holders = (
                s
                for s in elf.segments
                if s.type == PT_LOAD and 0 <= offset - s.offset < s.file_size
            )
            return next((offset - s.offset + s.address for s in holders), None)
        # A debug file keeps no offsets, but a mapping that fits its only code segment holds that.
        segments = self._debug_file.segments if self._debug_file else ()
        code = [s for s in segments if s.type == PT_LOAD and s.flags & PF_X]
        if len(code) == 1:
            first_page = code[0].address // PAGESIZE * PAGESIZE
            if 0 <= first_page + len(mapped) - code[0].address - code[0].memory_size < PAGESIZE:
                return first_page + offset - mapped.start
        return None

    def lines(self, addresses: Iterable[int]) -> dict[int, tuple[str, int]]:
        """The source file and line of those addresses that DWARF describes."""
        wanted = list(addresses)
        tables = self._line_tables if wanted else None
        if tables is None:
            return {}
        found = {address: place for address in wanted if (place := tables.find(address))}
        if tables.damaged:
            self._damaged_lines = tables.path
        return found

    @property
    def problems(self) -> list[Problem]:
        """What stood in the way of the questions asked so far, so read it after asking."""
        messages = [
            f"The debug file {path} {fault}, so it was not used for {self._label}. "
            "Replace it with the one from the same build as the library."
            for path, fault in self._refused_debug_files.items()
        ]
        if self._damaged_lines:
            messages.append(
                f"The line tables in {self._damaged_lines} are damaged, so frames in {self._label} "
                f"lack their file and line. {self._renewal}"
            )
        problems = [Problem("debug-file-mismatch", message) for message in messages]
        if self._copies.is_lost() and (self._has_gaps or not self._functions):
            message = (
                f"{self._path} {self._copies.original_fault}, and its symbols were not kept in "
                "time. Leave libraries in place and readable, and a container running, until the "
                "profile is read, or put this build's debug file in a directory named in "
                "PROFCORE_DEBUG_DIRS."
            )
            problems.append(Problem("library-changed", message))
        elif self._has_gaps:
            problems.append(Problem("no-symbols", self._explain_missing_names()))
        return problems

    @property
    def _renewal(self) -> str:
        return "Rebuild it." if origin_of(self._path) is Origin.OWN else "Reinstall it."

    def _explain_missing_names(self) -> str:
        if self._path == VDSO:
            return (
                "The kernel's vDSO names only its entry points. The rest is the code behind "
                "clock_gettime and its like: look at the callers."
            )
        if self._copies.damage:
            return f"{self._path} {self._copies.damage}. {self._renewal}"
        origin = origin_of(self._path)
        if self._full_table or self._debug_table:
            return f"No symbol of {self._path} covers this code. " + (
                "Link it without discarding local symbols, and give functions in assembly a "
                ".type and a .size."
                if origin is Origin.OWN
                else _PUBLISHERS_TO_MEND
            )
        build = f" (build id {self._file.build_id})" if self._file.build_id else ""
        return f"{self._path} is stripped{build}. {_IF_STRIPPED[origin]}"

    def _add(self, file: LibraryFile) -> None:
        if self._copies.knows(file):
            return
        was_lost = bool(self._functions) and self._copies.is_lost()
        self._copies.add(file)
        if was_lost and not self._copies.is_lost():
            # The answers so far were given without the library.
            self._functions.clear()
            self._has_gaps = False
            for name, member in vars(LibrarySymbols).items():
                if isinstance(member, cached_property):
                    vars(self).pop(name, None)

    def _read_debug_file(self, reader: Callable[[Elf], T | None]) -> T | None:
        if elf := self._debug_file:
            try:
                return reader(elf)
            except Exception as error:
                if elf.is_unchanged():  # It goes out of reach with a container's process.
                    self._refused_debug_files[elf.path] = describe(error)
        return None

    def _find_function(self, address: int) -> Function:
        in_stub = any(0 <= address - start < size for start, size in self._stub_ranges)
        if in_stub and self._stubs and (stub := self._stubs.name(address)):
            return Function(stub, True)
        start = None
        for table in self._tables():
            symbol = table.covering(address)
            if symbol is None:
                if start is None:
                    start = self._function_start(address)
                symbol = table.unsized(start, address)
            if symbol:
                return Function(display_name(symbol), True)
        return self.unnamed(self._function_start(address) if start is None else start)

    def _function_start(self, address: int) -> int:
        start = self._extents.start_of(address) if self._extents else None
        return address if start is None else start

    def _tables(self) -> Iterator[SymbolTable]:
        """Cheapest first: each is read only when those before it had no name."""
        if self._full_table:
            yield self._full_table
        if self._dynamic_table:
            yield self._dynamic_table
        if self._debug_table:
            yield self._debug_table
        if self._mini_table:
            yield self._mini_table

    @cached_property
    def _full_table(self) -> SymbolTable | None:
        return self._copies.read(symtab.full_table)

    @cached_property
    def _dynamic_table(self) -> SymbolTable | None:
        return self._copies.read(symtab.dynamic_table)

    @cached_property
    def _debug_table(self) -> SymbolTable | None:
        return self._read_debug_file(symtab.full_table)

    @cached_property
    def _mini_table(self) -> SymbolTable | None:
        def read(elf: Elf) -> SymbolTable | None:
            inner = debugfiles.read_mini_debug_info(elf)
            return symtab.full_table(inner) if inner else None

        return self._copies.read(read)

    @cached_property
    def _line_tables(self) -> LineTables | None:
        def read(elf: Elf) -> LineTables | None:
            try:
                return read_line_tables(elf)
            except Exception:
                if elf.is_unchanged():
                    self._damaged_lines = elf.path
                return None

        return self._copies.read(read) or self._read_debug_file(read_line_tables)

    @cached_property
    def _extents(self) -> Extents | None:
        return self._copies.read(read_extents)

    @cached_property
    def _stub_ranges(self) -> list[tuple[int, int]]:
        sections = self._copies.read(lambda elf: stub_sections(elf) or None)
        return [(section.address, section.size) for section in sections or ()]

    @cached_property
    def _stubs(self) -> Stubs | None:
        symbols = self._dynamic_table or self._full_table
        return self._copies.read(lambda elf: Stubs(elf, symbols)) if symbols else None

    @cached_property
    def _debug_file(self) -> Elf | None:
        link = self._copies.read(debugfiles.read_debug_link)
        library = self._copies.first()
        build_id = (library and library.build_id) or self._file.build_id
        refused: dict[str, str] = {}
        for file in self._copies.by_root.values():
            elf, faults = debugfiles.find_debug_file(file, build_id, link)
            if elf:
                return elf  # A stale file elsewhere has cost nothing.
            refused |= faults
        self._refused_debug_files |= refused
        return None


class Symbolizer:
    """The libraries of one run. Each is parsed once, however many processes mapped it."""

    def __init__(self) -> None:
        self._libraries: dict[object, LibrarySymbols] = {}

    def library(self, file: LibraryFile) -> LibrarySymbols:
        key = file.path, file.build_id or file.identity or file.kept
        if key in self._libraries:
            self._libraries[key]._add(file)
        else:
            self._libraries[key] = LibrarySymbols(file)
        return self._libraries[key]
