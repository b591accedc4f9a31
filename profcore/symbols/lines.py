"""Source lines from `.debug_line`, versions 2 to 5, decoded only as far as addresses ask."""

from __future__ import annotations

import os
import re
import sys
from bisect import bisect_right, insort
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from profcore.symbols.cursor import Cursor, sleb, uleb
from profcore.symbols.dwarf import Dwarf, debug_section
from profcore.symbols.elf import SHF_EXECINSTR, Elf

_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN, _NEGATE_STMT = range(7)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2
_CONTENT_PATH, _CONTENT_DIRECTORY = 1, 2
_SET_ADDRESS_BYTES = re.compile(rb"\x00\x09\x02(?=(.{8}))", re.DOTALL)
_BYTES_PER_SPAN = 256
_HIGHEST_ADDRESS = 2**64 - 1


class _Row(NamedTuple):
    """The state machine's registers at a row, from which it can resume."""

    address: int
    position: int
    file: int = 1
    line: int = 1
    ends_sequence: bool = False


class _Code:
    """Where the file has code. Linkers move the rows of discarded functions to 0 or -1."""

    def __init__(self, elf: Elf) -> None:
        code = (section for section in elf.sections if section.flags & SHF_EXECINSTR)
        self._ranges = sorted((section.address, section.address + section.size) for section in code)

    def __contains__(self, address: int) -> bool:
        index = bisect_right(self._ranges, (address + 1,))
        return index > 0 and address < self._ranges[index - 1][1]


class LineTables:
    """All line tables of a file. Only the constructor raises."""

    def __init__(self, elf: Elf) -> None:
        self.path = elf.path
        self.damaged = False
        self._dwarf = Dwarf(elf)
        self._data = self._dwarf.read(b"line")
        self._code = _Code(elf)
        self._offsets = self._table_offsets()
        self._tables: dict[int, _Table | None] = {}
        # Every sequence opens with DW_LNE_set_address. A search for its bytes tells which table to
        # decode without .debug_info, which is huge, or .debug_aranges, which clang leaves out.
        # Decoding exposes a chance match.
        self._hints = sorted(
            (start, match.start())
            for match in _SET_ADDRESS_BYTES.finditer(self._data)
            if (start := int.from_bytes(match[1], "little")) in self._code
        )

    def find(self, address: int) -> tuple[str, int] | None:
        if address not in self._code:
            return None
        for index in reversed(range(bisect_right(self._hints, (address + 1,)))):
            start, position = self._hints[index]
            number = bisect_right(self._offsets, position) - 1
            try:
                if table := self._table(number):
                    if row := table.row(address):
                        return (table.file_name(row[0]), row[1]) if row[1] > 0 else None
                    if table.row(start):
                        return None  # The nearest real sequence ends before the address.
            except Exception:
                self.damaged = True
                self._tables[number] = None
        return None

    def _table(self, number: int) -> _Table | None:
        if number not in self._tables:
            cursor = Cursor(self._data, self._offsets[number])
            self._tables[number] = _Table(self._dwarf, cursor, number, self._code)
        return self._tables[number]

    def _table_offsets(self) -> list[int]:
        offsets = []
        cursor = Cursor(self._data)
        while cursor.position + 12 <= len(self._data):
            offsets.append(cursor.position)
            cursor.position, _ = cursor.record()
        self.damaged = cursor.position > len(self._data)
        return offsets


def read_line_tables(elf: Elf) -> LineTables | None:
    return LineTables(elf) if debug_section(elf, b"line") else None


class _Table:
    """The line table of one unit. Raises on damage."""

    def __init__(self, dwarf: Dwarf, cursor: Cursor, number: int, code: _Code) -> None:
        offset = cursor.position
        end, offset_size = cursor.record()
        version = cursor.number(2)
        if not 2 <= version <= 5 or end > len(cursor.data):
            raise ValueError("not a line table")
        cursor.take(2 if version == 5 else 0)  # sizes of an address and a segment
        start = cursor.number(offset_size) + cursor.position
        self._instruction_size = cursor.number(1)
        cursor.take(2 if version >= 4 else 1)  # operations in an instruction, and is_stmt
        line_base, line_range = cursor.number(1, signed=True), cursor.number(1)
        self._operand_counts = b"\0" + cursor.take(cursor.number(1) - 1)
        self._address_steps, self._line_steps = _special_steps(
            len(self._operand_counts), line_base, line_range, self._instruction_size
        )
        if version == 5:
            self._directories = [path for path, _ in _entries(dwarf, cursor, offset_size)]
            self._files = _entries(dwarf, cursor, offset_size)
        else:
            self._directories = [dwarf.compile_directory(offset, number)]
            self._directories += iter(cursor.string, b"")
            self._files = [(b"", 0), *_older_files(cursor)]
        self._program = cursor.data[start:end]
        # Rows are too many to keep. Each span is its first row, and the address at which it ends.
        self._spans: list[tuple[_Row, int]] = []
        self._unscanned = self._scan(code)

    def row(self, address: int) -> tuple[int, int] | None:
        """The file's index and the line."""
        index = bisect_right(self._spans, address, key=lambda span: span[0].address)
        for first, end in chain(self._spans[max(index - 1, 0) : index], self._unscanned):
            if first.address <= address < end:
                return self._execute(first, len(self._program), address)[1]
        return None

    def file_name(self, index: int) -> str:
        name, directory = self._files[index]
        if not name:
            raise ValueError("a row without a file")
        base = self._directories[0] if directory else b""
        path = os.path.normpath(os.path.join(base, self._directories[directory], name))
        return sys.intern(os.fsdecode(path))  # Thousands of addresses keep each.

    def _scan(self, code: _Code) -> Iterator[tuple[_Row, int]]:
        position = 0
        while position < len(self._program):
            row, _ = self._execute(_Row(0, position), 0, _HIGHEST_ADDRESS)
            live = row.address in code
            while not row.ends_sequence:
                first = row
                row, _ = self._execute(first, first.position + _BYTES_PER_SPAN, _HIGHEST_ADDRESS)
                if live and first.address < row.address:
                    insort(self._spans, (first, row.address))
                    yield first, row.address
            position = row.position

    def _execute(self, start: _Row, pause: int, target: int) -> tuple[_Row, tuple[int, int]]:
        """Runs to the first row that is past `pause`, is above `target` or ends the sequence.

        Returns it, with the file and line of the row before. Opcodes go by their frequency.
        """
        program, address_steps, line_steps = self._program, self._address_steps, self._line_steps
        first_special = len(self._operand_counts)
        address, position, file, line, _ = start
        last_file, last_line = file, line
        while True:
            opcode = program[position]
            position += 1
            if opcode == _SET_COLUMN and program[position] < 0x80:
                position += 1
                continue
            if opcode >= first_special:
                address += address_steps[opcode]
                line += line_steps[opcode]
            elif opcode == _NEGATE_STMT:
                continue
            elif opcode != _COPY:
                if opcode == _ADVANCE_LINE:
                    low, high = program[position], program[position + 1]
                    if low < 0x80:
                        line += (low ^ 0x40) - 0x40
                        position += 1
                    elif high < 0x80:
                        line += ((low - 0x80 | high << 7) ^ 0x2000) - 0x2000
                        position += 2
                    else:
                        step, position = sleb(program, position)
                        line += step
                elif opcode == _SET_FILE:
                    file = program[position]
                    position += 1
                    if file >= 0x80:
                        file, position = uleb(program, position - 1)
                elif opcode == _EXTENDED:
                    size, position = uleb(program, position)
                    operation = program[position]
                    if operation == _SET_ADDRESS:
                        address = int.from_bytes(program[position + 1 : position + size], "little")
                    position += size
                    if operation == _END_SEQUENCE:
                        return _Row(address, position, file, line, True), (last_file, last_line)
                elif opcode == _CONST_ADD_PC:
                    address += address_steps[255]
                elif opcode == _ADVANCE_PC:
                    step, position = uleb(program, position)
                    address += step * self._instruction_size
                elif opcode == _FIXED_ADVANCE_PC:
                    address += program[position] | program[position + 1] << 8
                    position += 2
                else:
                    for _operand in range(self._operand_counts[opcode]):
                        position = uleb(program, position)[1]
                continue
            if position >= pause or address > target:
                return _Row(address, position, file, line), (last_file, last_line)
            last_file, last_line = file, line


@lru_cache(16)
def _special_steps(
    first: int, line_base: int, line_range: int, instruction_size: int
) -> tuple[list[int], list[int]]:
    """By opcode: how far it moves the address, and how far the line."""
    specials = range(-first, 256 - first)
    return (
        [special // line_range * instruction_size for special in specials],
        [line_base + special % line_range for special in specials],
    )


def _entries(dwarf: Dwarf, cursor: Cursor, offset_size: int) -> list[tuple[bytes, int]]:
    """DWARF 5's list of directories or files: each path, with the index of its directory."""
    layout = [(cursor.uleb(), cursor.uleb()) for _ in range(cursor.number(1))]
    entries = []
    for _ in range(cursor.uleb()):
        values = {content: dwarf.value(cursor, form, offset_size) for content, form in layout}
        path, directory = values[_CONTENT_PATH], values.get(_CONTENT_DIRECTORY, 0)
        if not isinstance(path, bytes) or not isinstance(directory, int):
            raise ValueError("not a path")
        entries.append((path, directory))
    return entries


def _older_files(cursor: Cursor) -> Iterator[tuple[bytes, int]]:
    while name := cursor.string():
        directory, _time, _size = cursor.uleb(), cursor.uleb(), cursor.uleb()
        yield name, directory
