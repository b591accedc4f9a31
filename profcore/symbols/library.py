"""What is known about each library, read only as far as the questions require."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count
from mmap import PAGESIZE
from typing import Any, NamedTuple, TypeVar, cast

from profcore.options import real
from profcore.symbols import debugfiles
from profcore.symbols.builds import Build
from profcore.symbols.cython_lines import C_FILES, CythonLines, is_helper
from profcore.symbols.cython_names import CythonNames, Role, c_name
from profcore.symbols.debug_info import DebugInfo, with_dwarf
from profcore.symbols.demangle import display_name
from profcore.symbols.eh_frame import read_fde_ranges
from profcore.symbols.elf import PF_X, Elf, Region
from profcore.symbols.files import UnusableFile, describe
from profcore.symbols.folding import (
    UNKNOWN,
    Symbol,
    distinct_functions,
    either,
    folded_by_gold,
    folds_c_functions,
    is_static,
)
from profcore.symbols.library_file import VDSO, Copies
from profcore.symbols.origins import Origin, origin_of
from profcore.symbols.places import Place, Places, Unread
from profcore.symbols.plt import Stubs, stub_sections
from profcore.symbols.symtab import SymbolTable, dynamic_table, full_table, needed_libraries

T = TypeVar("T")

_DWARF_IN_USE_SECONDS = 600
"""It takes far longer to convert again than anything else takes to read."""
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


class Call(NamedTuple):
    """A function, at one of its lines."""

    name: str
    named: bool = True
    file: str | None = None
    line: int | None = None
    role: Role | None = None
    """For a function of Cython's."""
    build: Build | None = None
    """What its file must be older than, if that is known."""


class _Found(NamedTuple):
    function: Function
    symbol: str | None = None
    """None unless the code is of one function, and of that alone."""
    role: Role | None = None


class Problem(NamedTuple):
    code: str
    message: str


class LibrarySymbols:
    """One library. No method raises, whatever its files hold."""

    def __init__(self, copies: Copies, *, may_fork: bool) -> None:
        self.copies = copies
        self._may_fork = may_fork
        self._path = copies.file.path
        self._label = os.path.basename(self._path)
        self._refused_debug_files: dict[str, str] = {}
        self._dwarf_problem: str | None = None
        self._dwarf: DebugInfo | None = None
        self._dwarf_used = 0.0
        self._was_asked = self._has_unnamed = False
        self.last_use = next(_uses)
        self._parts: dict[object, Any] = {}
        self._functions: dict[int, _Found] = {}
        self._by_symbol: dict[str, _Found] = {}
        self._calls: dict[int, tuple[Call, ...]] = {}
        self._cython_lines: dict[str, CythonLines] = {}

    def parsed_size(self) -> int:
        debug_file = vars(self).get("_debug_file")
        return self.copies.bytes_read() + (debug_file.bytes_read if debug_file else 0)

    def answers_size(self) -> int:
        names = len(self._functions) + 4 * len(self._by_symbol)
        lines = sum(each.size for each in self._cython_lines.values())
        return _BYTES_PER_ANSWER * (names + 2 * len(self._calls)) + lines

    def dwarf_size(self) -> int:
        return self._dwarf.size if self._dwarf else 0

    def rest(self, *, keep_dwarf: bool) -> None:
        """Ends the process that it may have started. DWARF that is in use is always kept."""
        if self._dwarf:
            self._dwarf.rest()
            is_idle = real.monotonic() - self._dwarf_used > _DWARF_IN_USE_SECONDS
            if is_idle and self._dwarf.size and not keep_dwarf:
                self._dwarf = None

    def shed(self) -> None:
        """Forgets all that is quick to read again."""
        self._functions, self._by_symbol, self._calls, self._cython_lines = {}, {}, {}, {}
        self._reread()

    def _reread(self) -> None:
        self._parts = {}
        vars(self).pop("_debug_file", None)
        self.copies.look_again()

    def function(self, elf_address: int) -> Function:
        """The function that holds the address. For a return address, pass the byte before."""
        return self._found(elf_address).function

    def _found(self, elf_address: int) -> _Found:
        self._was_asked, self.last_use = True, next(_uses)
        for _ in range(2):
            try:
                if elf_address not in self._functions:
                    self._functions[elf_address] = self._find_function(elf_address)
                return self._functions[elf_address]
            except (OSError, UnusableFile):  # A large table's file has gone, or changed.
                self._reread()
        return _Found(self.unnamed(elf_address))

    def unnamed(self, offset: int) -> Function:
        self._has_unnamed = True
        return Function(f"{self._label}+{offset:#x}", False)

    def elf_address(self, offset: int, mapped: range) -> int | None:
        """That of a file offset, in a mapping of the offsets `mapped`. None if nothing tells."""
        if elf := next(iter(self.copies), None):
            segment = next((s for s in elf.loads if 0 <= offset - s.offset < s.file_size), None)
            return segment and offset - segment.offset + segment.address
        # A debug file keeps no offsets, but a mapping that fits only one code segment holds that.
        code = [s for s in self._debug_file.loads if s.flags & PF_X] if self._debug_file else []
        first_pages = [
            first_page
            for s in code
            for first_page in [s.address // PAGESIZE * PAGESIZE]
            if 0 <= first_page + len(mapped) - s.address - s.memory_size < PAGESIZE
        ]
        return first_pages[0] + offset - mapped.start if len(first_pages) == 1 else None

    def needed(self) -> list[str]:
        """The file names of the libraries that it is linked to."""
        return self._part(needed_libraries) or []

    def calls(self, address: int) -> tuple[Call, ...]:
        """The symbol table's function, and then those that are inlined in it at the address."""
        found = self._found(address)
        if address not in self._calls:
            calls = [Call(*found.function, role=found.role)]
            # DWARF describes just one of several folded functions, or all of them at once.
            if found.symbol or not found.function.named:
                with suppress(OSError, UnusableFile):
                    calls = self._read_calls(address, found) or calls
            self._calls[address] = tuple(calls)
        return self._calls[address]

    def _read_calls(self, address: int, outermost: _Found) -> list[Call]:
        calls: list[Call] = []
        # `_start` is in every stack, and no DWARF describes it.
        insist = outermost.symbol not in (None, "_start")
        for place in self._places(address, insist):
            found = self._named(place.symbol) if calls else outermost
            call = self._call(found, place)
            outer = calls[-1] if calls else None
            is_body = outer and outer.role and call.role and outer.role < call.role
            if outer and is_body and outer.name == call.name:
                calls.pop()  # Cython's wrapper and its body are one function.
            calls.append(call)
        return calls

    def _call(self, found: _Found, place: Place) -> Call:
        file, line, build = place.file, place.line, self._part(self._build)
        symbol = c_name(display_name(found.symbol or "")) if found.role else ""
        if file and not file.endswith(C_FILES) and is_helper(symbol or found.function.name):
            file = line = None  # Cython's helpers follow its last #line, and count on from there.
        elif found.role and file and line and build and file.endswith(C_FILES):
            if file not in self._cython_lines:
                self._cython_lines[file] = CythonLines(file, build)
            lines = self._cython_lines[file]
            if position := lines.position(symbol, line):
                (file, line), build = position, lines.build
        return Call(*found.function, file, line, found.role, build)

    def _build(self, elf: Elf) -> Build | None:
        if not self.copies.is_original(elf) or self._path == VDSO:
            return None
        with elf.open() as stream:
            return Build.of(os.fstat(stream.fileno()), next(reversed(self.copies.files)).root)

    def _places(self, address: int, insist: bool) -> Places:
        if not self._dwarf or not self._dwarf.is_usable():
            if not (elf := self._part(with_dwarf) or self._debug_part(with_dwarf)):
                return ()
            if not elf.is_unchanged():
                self._reread()
                if not (elf := self._part(with_dwarf) or self._debug_part(with_dwarf)):
                    return ()
            self.rest(keep_dwarf=False)
            self._dwarf = DebugInfo(elf, self._alternate(elf), may_fork=self._may_fork)
        places, self._dwarf_used = self._dwarf.places(address, insist=insist), real.monotonic()
        if fault := self._dwarf.fault:
            self._explain_dwarf(self._dwarf.elf, fault)
        return places

    def _alternate(self, elf: Elf) -> Elf | None:
        if not (link := debugfiles.read_alternate_link(elf)):
            return None
        refused: dict[str, str] = {}
        for file in {file.root: file for file in self.copies.files}.values():
            if alternate := debugfiles.find_alternate(file, elf, link, refused):
                return alternate
        self._refused_debug_files |= refused
        if not refused:
            remedy = "Put it there, or in a directory named in PROFCORE_DEBUG_DIRS."
            self._explain_dwarf(elf, Unread(f"dwz moved a part to {link[0]}. {remedy}"))
        return None

    def _explain_dwarf(self, elf: Elf, fault: Exception) -> None:
        start = f"Frames in {self._label} lack lines or inlined functions, as the DWARF in"
        path = self._path if self.copies.is_original(elf) else elf.path
        if not isinstance(fault, Unread):
            if elf.is_unchanged():
                self._dwarf_problem = f"{start} {path} is damaged. {self._remedy_for_damage}"
        elif not self.copies.file.is_interpreter and origin_of(self._path) is not Origin.SYSTEM:
            self._dwarf_problem = f"{start} {path} was not all read: {fault}"

    @property
    def problems(self) -> list[Problem]:
        """What stood in the way of the questions asked so far, so read it after asking."""
        messages = [
            f"The debug file {path} {fault}, so it was not used for {self._label}. "
            "Replace it with the one from the same build as the library."
            for path, fault in self._refused_debug_files.items()
        ]
        if self._dwarf_problem:
            messages.append(self._dwarf_problem)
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

    def _find_function(self, address: int) -> _Found:
        if any(0 <= address - s.address < s.size for s in self._part(stub_sections) or ()):
            stubs = self._part(self._stubs)
            if name := stubs and stubs.name(address):
                return _Found(Function(name, True))
        for table in filter(None, self._symbol_tables()):
            if found := table.covering(address) or table.unsized(self._start_of(address), address):
                return self._one_or_folded(found)
        return _Found(self.unnamed(self._start_of(address)))

    def _one_or_folded(self, found: list[Symbol]) -> _Found:
        folds_c = len(found) > 1 and self._part(self._folds_c) is not False
        symbols = distinct_functions(found, self._label, folds_c)
        names = [self._named(symbol).function.name for symbol in symbols]
        start = found[0].start
        if (
            len(found) == 1
            and is_static(symbols[0])
            and start in (self._part(folded_by_gold) or ())
        ):
            other = next((p.symbol for p in self._places(start, False)), "")
            other = other and self._named(other).function.name
            is_same = other in ("", names[0]) or f"::{other}(" in f"::{names[0]}"
            names.append(UNKNOWN if is_same else other)
        if len(names) == 1:
            return self._named(symbols[0])
        return _Found(Function(sys.intern(either(names)), True))

    def _named(self, symbol: str) -> _Found:
        if symbol not in self._by_symbol:
            name, role = display_name(symbol), None
            if name.startswith("__pyx_"):
                cython = CythonNames(self._path, self._has_text, self._symbols_like)
                name, role = cython.name(name) or (name, None)
            self._by_symbol[symbol] = _Found(Function(name, True), symbol, role)
        return self._by_symbol[symbol]

    def _folds_c(self, elf: Elf) -> bool | None:
        return folds_c_functions(elf) if self.copies.is_original(elf) else None

    def _has_text(self, text: bytes) -> bool:
        constants = self._part(_constants)
        return bool(constants and any(constants.search(re.compile(re.escape(text)))))

    def _symbols_like(self, start: bytes) -> set[str]:
        table = self._part(full_table) or self._debug_part(full_table)
        return set(map(display_name, table.starting_with(start))) if table else set()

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


def _constants(elf: Elf) -> Region | None:
    section = elf.section(b".rodata")
    return section and Region(elf, section.offset, section.size)
