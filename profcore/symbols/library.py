"""What is known about each library, read only as far as the questions require."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from itertools import count
from mmap import PAGESIZE
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, cast

from profcore.symbols import debugfiles
from profcore.symbols.demangle import display_name
from profcore.symbols.eh_frame import read_fde_ranges
from profcore.symbols.elf import PF_X, Elf
from profcore.symbols.files import UnusableFile, describe
from profcore.symbols.library_file import VDSO, Copies, LibraryFile
from profcore.symbols.lines import LineTables, read_line_tables
from profcore.symbols.origins import Origin, origin_of
from profcore.symbols.plt import Stubs, stub_sections
from profcore.symbols.symtab import SymbolTable, dynamic_table, full_table, needed_libraries

T = TypeVar("T")

_MOST_LIBRARIES = 1024
_MOST_BYTES = 32 << 20
_BYTES_PER_ANSWER = 200
_uses = count()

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
        self._refused_debug_files: dict[str, str] = {}
        self._damaged_lines: str | None = None
        self._was_asked = self._has_unnamed = False
        self.last_use = next(_uses)
        self._parts: dict[object, Any] = {}
        self._functions: dict[int, Function] = {}
        self._by_symbol: dict[str, Function] = {}
        self._lines: dict[int, tuple[str, int] | None] = {}

    def parsed_size(self) -> int:
        debug_file = vars(self).get("_debug_file")
        return self.copies.bytes_read() + (debug_file.bytes_read if debug_file else 0)

    def answers_size(self) -> int:
        names = len(self._functions) + 4 * len(self._by_symbol)
        return _BYTES_PER_ANSWER * (names + len(self._lines))

    def shed(self) -> None:
        """Forgets all that can be read again."""
        self._functions, self._by_symbol, self._lines = {}, {}, {}
        self._reread()

    def _reread(self) -> None:
        self._parts = {}
        vars(self).pop("_debug_file", None)
        self.copies.look_again()

    def function(self, elf_address: int) -> Function:
        """The function that holds the address. For a return address, pass the byte before."""
        self._was_asked, self.last_use = True, next(_uses)
        for _ in range(2):
            try:
                if elf_address not in self._functions:
                    self._functions[elf_address] = self._find_function(elf_address)
                return self._functions[elf_address]
            except (OSError, UnusableFile):  # A large table's file has gone, or changed.
                self._reread()
        return self.unnamed(elf_address)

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

    def needed(self) -> list[str]:
        """The file names of the libraries that it is linked to."""
        return self._part(needed_libraries) or []

    def lines(self, addresses: Collection[int]) -> dict[int, tuple[str, int]]:
        """The source file and line of those addresses that DWARF describes."""
        new = [address for address in addresses if address not in self._lines]
        if new and (tables := self._part(self._own_lines) or self._debug_part(read_line_tables)):
            self._lines.update((address, tables.find(address)) for address in new)
            if tables.damaged:
                self._damaged_lines = tables.path
        return {address: line for address in addresses if (line := self._lines.get(address))}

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
        if (self._has_unnamed or not self._was_asked) and self.copies.is_lost():
            message = (
                f"{self._path} {self.copies.original_fault}, and its symbols were not kept in "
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
        if self._has_full_table:
            return f"No symbol of {self._path} covers this code. " + (
                "Link it without discarding local symbols, and give functions in assembly a "
                ".type and a .size."
                if origin is Origin.OWN
                else _IF_PUBLISHED
            )
        build = f" (build id {self.copies.file.build_id})" if self.copies.file.build_id else ""
        return f"{self._path} is stripped{build}. {_IF_STRIPPED[origin]}"

    @cached_property
    def _has_full_table(self) -> bool:
        return bool(self._part(full_table) or self._debug_part(full_table))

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
                if symbol not in self._by_symbol:
                    self._by_symbol[symbol] = Function(display_name(symbol), True)
                return self._by_symbol[symbol]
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
        for file in {file.root: file for file in self.copies.files}.values():
            if elf := debugfiles.find_debug_file(file, build_id, link, refused):
                return elf  # A stale file elsewhere has cost nothing.
        self._refused_debug_files |= refused
        return None


class Symbolizer:
    """The libraries of one run. Each is parsed once, however many processes mapped it."""

    def __init__(self) -> None:
        self._libraries: dict[object, LibrarySymbols] = {}

    def library(self, file: LibraryFile) -> LibrarySymbols:
        key = file.path, file.build_id or file.identity or file.symbol_copy
        earlier = self._libraries.get(key)
        if not earlier:
            self._libraries[key] = LibrarySymbols(Copies(file))
            self._libraries[key].copies.add(file)
        elif file not in (copies := earlier.copies).files:
            was_lost = copies.is_lost()
            copies.add(file)
            if was_lost and not copies.is_lost():
                self._libraries[key] = LibrarySymbols(copies)
        return self._libraries[key]

    def trim(self) -> None:
        """Keeps memory bounded: those that were asked least lately are read again at need."""
        by_use = sorted(self._libraries.values(), key=attrgetter("last_use"), reverse=True)
        if len(by_use) > _MOST_LIBRARIES:
            oldest = by_use[_MOST_LIBRARIES].last_use
            self._libraries = {
                key: library
                for key, library in self._libraries.items()
                if library.last_use > oldest or library.copies.is_held()
            }
        # The largest needs its memory whenever it is asked, and would take longest to read again.
        largest, total = max(by_use, key=LibrarySymbols.parsed_size, default=None), 0
        for library in by_use:
            weight = library.answers_size() + (0 if library is largest else library.parsed_size())
            if total + weight > _MOST_BYTES:
                library.shed()
            else:
                total += weight
