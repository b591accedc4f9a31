"""What is known about each library, read only as far as the questions require."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from mmap import PAGESIZE
from typing import Any, NamedTuple, TypeVar, cast

from profcore.symbols import debugfiles
from profcore.symbols.demangle import display_name
from profcore.symbols.eh_frame import read_fde_ranges
from profcore.symbols.elf import PF_X, Elf
from profcore.symbols.files import describe
from profcore.symbols.library_file import VDSO, Copies, LibraryFile
from profcore.symbols.lines import LineTables, read_line_tables
from profcore.symbols.origins import Origin, origin_of
from profcore.symbols.plt import Stubs, stub_sections
from profcore.symbols.symtab import SymbolTable, dynamic_table, full_table

T = TypeVar("T")

_IF_PUBLISHED = (
    "Only its publisher can change that. The named frames above show what the time was used for."
)
_IF_STRIPPED = {
    Origin.SYSTEM: "Install the distribution's debug package for it.",
    Origin.PUBLISHED: _IF_PUBLISHED,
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


class LibrarySymbols:
    """One library. No method raises, whatever its files hold."""

    def __init__(self, copies: Copies) -> None:
        self.copies = copies
        self._path = copies.file.path
        self._label = os.path.basename(self._path)
        self._parts: dict[object, Any] = {}
        self._refused_debug_files: dict[str, str] = {}
        self._damaged_lines: str | None = None
        self._functions: dict[int, Function] = {}
        self._has_unnamed = False

    def function(self, elf_address: int) -> Function:
        """The function that holds the address. For a return address, pass the byte before."""
        if elf_address not in self._functions:
            self._functions[elf_address] = self._find_function(elf_address)
        return self._functions[elf_address]

    def unnamed(self, offset: int) -> Function:
        self._has_unnamed = True
        return Function(f"{self._label}+{offset:#x}", False)

    def elf_address(self, offset: int, mapped: range) -> int | None:
        """That of a file offset, in a mapping of the offsets `mapped`. None if nothing tells."""
        if elf := next(iter(self.copies), None):
            segment = next((s for s in elf.loads if 0 <= offset - s.offset < s.file_size), None)
            return segment and offset - segment.offset + segment.address
        # A debug file keeps no offsets, but a mapping that fits its only code segment holds that.
        code = [s for s in self._debug_file.loads if s.flags & PF_X] if self._debug_file else []
        if len(code) == 1:
            first_page = code[0].address // PAGESIZE * PAGESIZE
            if 0 <= first_page + len(mapped) - code[0].address - code[0].memory_size < PAGESIZE:
                return first_page + offset - mapped.start
        return None

    def lines(self, addresses: Collection[int]) -> dict[int, tuple[str, int]]:
        """The source file and line of those addresses that DWARF describes."""
        if not addresses:
            return {}
        tables = self._part(self._own_lines) or self._debug_part(read_line_tables)
        if tables is None:
            return {}
        lines = {address: line for address in addresses if (line := tables.find(address))}
        if tables.damaged:
            self._damaged_lines = tables.path
        return lines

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
                f"lack their file and line. {self._remedy_for_damage}"
            )
        problems = [Problem("debug-file-mismatch", message) for message in messages]
        if self.copies.is_lost() and (self._has_unnamed or not self._functions):
            message = (
                f"{self._path} {self.copies.original_fault}, and its symbols were not copied in "
                "time. Leave libraries in place and readable, and a container running, until the "
                "profile is read, or put this build's debug file in a directory named in "
                "PROFCORE_DEBUG_DIRS."
            )
            problems.append(Problem("library-changed", message))
        elif self._has_unnamed:
            problems.append(Problem("no-symbols", self._explain_missing_names()))
        return problems

    @property
    def _remedy_for_damage(self) -> str:
        return "Rebuild it." if origin_of(self._path) is Origin.OWN else "Reinstall it."

    def _explain_missing_names(self) -> str:
        if self._path == VDSO:
            return (
                "The kernel's vDSO names only its entry points. The rest is the code behind "
                "clock_gettime and its like: look at the callers."
            )
        if self.copies.damage:
            return f"{self._path} {self.copies.damage}. {self._remedy_for_damage}"
        origin = origin_of(self._path)
        if self._part(full_table) or self._debug_part(full_table):
            return f"No symbol of {self._path} covers this code. " + (
                "Link it without discarding local symbols, and give functions in assembly a "
                ".type and a .size."
                if origin is Origin.OWN
                else _IF_PUBLISHED
            )
        build = f" (build id {self.copies.file.build_id})" if self.copies.file.build_id else ""
        return f"{self._path} is stripped{build}. {_IF_STRIPPED[origin]}"

    def _part(self, parse: Callable[[Elf], T | None]) -> T | None:
        """What `parse` finds in the library. It runs once."""
        if parse not in self._parts:
            self._parts[parse] = self.copies.read(parse)
        return cast(T | None, self._parts[parse])

    def _debug_part(self, parse: Callable[[Elf], T | None]) -> T | None:
        if (elf := self._debug_file) and (parse, elf) not in self._parts:
            self._parts[parse, elf] = None
            try:
                self._parts[parse, elf] = parse(elf)
            except Exception as error:
                if elf.is_unchanged():  # It goes out of reach with a container's process.
                    self._refused_debug_files[elf.path] = describe(error)
        return self._parts.get((parse, elf))

    def _find_function(self, address: int) -> Function:
        if any(0 <= address - s.address < s.size for s in self._part(stub_sections) or ()):
            stubs = self._part(self._stubs)
            if name := stubs and stubs.name(address):
                return Function(name, True)
        for table in filter(None, self._symbol_tables()):
            if symbol := table.covering(address) or table.unsized(self._start_of(address), address):
                return Function(display_name(symbol), True)
        return self.unnamed(self._start_of(address))

    def _start_of(self, address: int) -> int:
        ranges = self._part(read_fde_ranges)
        start = ranges.start_of(address) if ranges else None
        return address if start is None else start

    def _symbol_tables(self) -> Iterator[SymbolTable | None]:
        """Cheapest first: each is read only when those before it had no name."""
        yield self._part(full_table)
        yield self._part(dynamic_table)
        yield self._debug_part(full_table)
        yield self._part(debugfiles.mini_debug_table)

    def _own_lines(self, elf: Elf) -> LineTables | None:
        try:
            return read_line_tables(elf)
        except Exception:
            if elf.is_unchanged():
                self._damaged_lines = elf.path
            return None

    def _stubs(self, elf: Elf) -> Stubs | None:
        symbols = self._part(dynamic_table) or self._part(full_table)
        return Stubs(elf, symbols) if symbols else None

    @cached_property
    def _debug_file(self) -> Elf | None:
        link = self._part(debugfiles.read_debug_link)
        build_id = self.copies.read(lambda elf: elf.build_id) or self.copies.file.build_id
        refused: dict[str, str] = {}
        for file in self.copies.by_root.values():
            if elf := debugfiles.find_debug_file(file, build_id, link, refused):
                return elf  # A stale file elsewhere has cost nothing.
        self._refused_debug_files |= refused
        return None


class Symbolizer:
    """The libraries of one run. Each is parsed once, however many processes mapped it."""

    def __init__(self) -> None:
        self._libraries: dict[object, LibrarySymbols] = {}
        self._files: set[LibraryFile] = set()

    def library(self, file: LibraryFile) -> LibrarySymbols:
        key = file.path, file.build_id or file.identity or file.symbol_copy
        if file not in self._files:
            self._files.add(file)
            earlier = self._libraries.get(key)
            copies = earlier.copies if earlier else Copies(file)
            was_lost = copies.is_lost()
            copies.add(file)
            if not earlier or (was_lost and not copies.is_lost()):
                self._libraries[key] = LibrarySymbols(copies)
        return self._libraries[key]
