"""DWARF's sections, compressed or not, and the few values that line tables need from them."""

from __future__ import annotations

import sys
import zlib
from contextlib import suppress
from functools import cached_property

from profcore.symbols.cursor import Cursor, string_at
from profcore.symbols.elf import SHF_COMPRESSED, Elf, Region, Section
from profcore.symbols.files import UnusableFile

_ZLIB, _ZSTD = 1, 2
_LONGEST_PATH = 4096
_LONGEST_UNIT_ENTRY = 1 << 14
_LONGEST_ABBREVIATIONS = 1 << 16

_AT_STMT_LIST, _AT_COMP_DIR = 0x10, 0x1B
_FORM_STRING, _FORM_BLOCK, _FORM_SDATA, _FORM_UDATA = 0x08, 0x09, 0x0D, 0x0F
_STRING_SECTIONS = {0x0E: b"str", 0x1F: b"line_str"}
# By form: addr, data2, data4, data8, data1, flag, flag_present and data16.
_FIXED_SIZES = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x19: 0, 0x1E: 16}
# sec_offset, and strings in the file that dwz shares among libraries.
_OFFSET_FORMS = (0x17, 0x1D, 0x1F21)


def debug_section(elf: Elf, name: bytes) -> Section | None:
    return elf.section(b".debug_" + name) or elf.section(b".zdebug_" + name)


class Dwarf:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._unpacked: dict[bytes, bytes] = {}
        self._regions: dict[bytes, Region] = {}
        self._directories: dict[int, bytes] = {}  # by the offset of the unit's line table
        self._visited_units: set[int] = set()

    def read(self, name: bytes, offset: int = 0, limit: int = sys.maxsize) -> bytes:
        """Up to `limit` bytes of the section `.debug_NAME`."""
        if name in self._regions:
            return self._regions[name].read(offset, limit)
        section = debug_section(self._elf, name)
        if section is None:
            raise UnusableFile("lacks a DWARF section")
        if not (section.flags & SHF_COMPRESSED or section.name.startswith(b".z")):
            self._regions[name] = Region(self._elf, section.offset, section.size)
            return self._regions[name].read(offset, limit)
        if name not in self._unpacked:
            self._unpacked[name] = b""  # A failure is not worth repeating.
            self._unpacked[name] = _unpack(section, self._elf.content(section))
            self._elf.bytes_read += len(self._unpacked[name])
        return self._unpacked[name][offset : offset + limit]

    def value(self, cursor: Cursor, form: int, offset_size: int) -> int | bytes:
        if form == _FORM_STRING:
            return cursor.string()
        if form in _STRING_SECTIONS:
            offset = cursor.number(offset_size)
            return string_at(self.read(_STRING_SECTIONS[form], offset, _LONGEST_PATH), 0)
        if form == _FORM_BLOCK:
            return cursor.take(cursor.uleb())
        if form in (_FORM_UDATA, _FORM_SDATA):
            return cursor.uleb()
        return cursor.number(offset_size if form in _OFFSET_FORMS else _FIXED_SIZES[form])

    def compile_directory(self, table_offset: int, table_number: int) -> bytes:
        """Before DWARF 5, only the unit in `.debug_info` says where the compiler ran."""
        # Units and line tables mostly come in the same order.
        units = self._unit_offsets
        for offset in units[table_number:] + units[:table_number]:
            if table_offset in self._directories:
                break
            if offset not in self._visited_units:
                self._visited_units.add(offset)
                with suppress(ValueError, LookupError, UnusableFile):
                    self._visit_unit(offset)
        return self._directories.get(table_offset, b"")

    @cached_property
    def _unit_offsets(self) -> list[int]:
        offsets = []
        offset = 0
        with suppress(ValueError, UnusableFile):
            while length := Cursor(self.read(b"info", offset, 12)).record()[0]:
                offsets.append(offset)
                offset += length
                if length <= 4:
                    break
        return offsets

    def _visit_unit(self, offset: int) -> None:
        unit = Cursor(self.read(b"info", offset, _LONGEST_UNIT_ENTRY))
        _, offset_size = unit.record()
        if unit.number(2) > 4:
            return
        abbreviations = self.read(b"abbrev", unit.number(offset_size), _LONGEST_ABBREVIATIONS)
        unit.take(1)  # the size of an address
        values: dict[int, int | bytes] = {}
        for attribute, form in _attributes(Cursor(abbreviations), unit.uleb()):
            values[attribute] = self.value(unit, form, offset_size)
            table, directory = values.get(_AT_STMT_LIST), values.get(_AT_COMP_DIR)
            if isinstance(table, int) and isinstance(directory, bytes):
                self._directories[table] = directory
                return


def _attributes(abbreviations: Cursor, wanted: int) -> list[tuple[int, int]]:
    while code := abbreviations.uleb():
        abbreviations.uleb()  # tag
        abbreviations.take(1)  # whether it has children
        attributes = list(iter(lambda: (abbreviations.uleb(), abbreviations.uleb()), (0, 0)))
        if code == wanted:
            return attributes
    return []


def _unpack(section: Section, packed: bytes) -> bytes:
    header = Cursor(packed)
    if section.flags & SHF_COMPRESSED:
        method, _, size, _ = (header.number(width) for width in (4, 4, 8, 8))
    else:
        method = _ZLIB if header.take(4) == b"ZLIB" else 0
        size = int.from_bytes(header.take(8), "big")
    body = packed[header.position :]
    try:
        # One byte more than promised, so that a checksum at the end is reached.
        data = {_ZLIB: _inflate, _ZSTD: _unzstd}[method](body, size + 1)
    except Exception as error:
        raise UnusableFile("has a section that cannot be decompressed") from error
    if len(data) != size:
        raise UnusableFile("has a section that cannot be decompressed")
    return data


def _inflate(body: bytes, limit: int) -> bytes:
    return zlib.decompressobj().decompress(body, limit)


def _unzstd(body: bytes, limit: int) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    # Linkers that compress in parallel write several frames.
    frames = []
    while body and limit > 0:
        unpacker = zstd.ZstdDecompressor()
        frames.append(unpacker.decompress(body, limit))
        limit -= len(frames[-1])
        body = unpacker.unused_data
    return b"".join(frames)
