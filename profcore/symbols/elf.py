"""One ELF file: its headers, and the bytes of its sections and segments on demand."""

from __future__ import annotations

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import BinaryIO, NamedTuple

# Its parsers import pdb, and so readline, which would take over the program's terminal.
from elftools.elf.constants import P_FLAGS, SH_FLAGS, SHN_INDICES

from profcore.symbols.cursor import Cursor, string_at
from profcore.symbols.files import Identity, UnusableFile, identity_of, open_regular, read_unchanged

PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 4, 0x6474E550
SHT_SYMTAB, SHT_RELA, SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 2, 4, 6, 7, 8, 11
PF_X, SHF_EXECINSTR, SHF_COMPRESSED = P_FLAGS.PF_X, SH_FLAGS.SHF_EXECINSTR, SH_FLAGS.SHF_COMPRESSED
EM_X86_64, EM_AARCH64 = 62, 183

_SEGMENT = struct.Struct("<IIQQ8xQQ8x")
_SECTION = struct.Struct("<IIQQQQI12xQ")
_HEADER = struct.Struct("<18xH12xQQ8xH2xHH")
_NT_GNU_BUILD_ID = 3
_NOTES_LIMIT = 1 << 16
_READ_AT_ONCE = 2 << 20
_LONGEST_MATCH = 1 << 12


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int


class Section(NamedTuple):
    name: bytes
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    entry_size: int


class Elf:
    """Raises on a bad file. It holds no descriptor: each read opens the file again."""

    def __init__(self, path: str, content: bytes | None = None) -> None:
        self.path = path
        self.identity: Identity | None = None
        self.has_lost_sections = False
        self.bytes_read = 0
        """A measure of the memory that was parsed from it."""
        self._content = content
        with self.open() as stream:
            start = stream.read(_HEADER.size)
            self.size = stream.seek(0, os.SEEK_END)
        if not start.startswith(b"\x7fELF\x02\x01"):
            raise UnusableFile("is not a 64-bit little-endian ELF file")
        if len(start) < _HEADER.size:
            raise UnusableFile("is truncated")
        self.machine, segments_at, sections_at, segments, sections, names = _HEADER.unpack(start)
        table = self.read(segments_at, segments * _SEGMENT.size)
        self.segments = [Segment(*fields) for fields in _SEGMENT.iter_unpack(table)]
        self.loads = [segment for segment in self.segments if segment.type == PT_LOAD]
        self.sections = self._read_sections(sections_at, sections, names)
        self.build_id = self._read_build_id()

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if self._content is not None:
            yield io.BytesIO(self._content)
            return
        with open_regular(self.path) as stream:
            self.identity = self.identity or identity_of(os.fstat(stream.fileno()))
            yield stream
            if identity_of(os.fstat(stream.fileno())) != self.identity:
                raise UnusableFile("changed while it was being read")

    def is_unchanged(self) -> bool:
        try:
            return self._content is not None or identity_of(os.stat(self.path)) == self.identity
        except OSError:
            return False

    def check_range(self, offset: int, size: int) -> None:
        if not 0 <= offset <= offset + size <= self.size:
            raise UnusableFile("is truncated")

    def read(self, offset: int, size: int) -> bytes:
        self.check_range(offset, size)
        self.bytes_read += size
        if self._content is not None:
            return self._content[offset : offset + size]
        return read_unchanged(self.path, self.identity, offset, size)

    def place_of(self, address: int, size: int | None = None) -> tuple[int, int]:
        """The offset and size of the bytes at an ELF address, by default to their segment's end."""
        for segment in self.loads:
            skipped = address - segment.address
            if 0 <= skipped < segment.file_size:
                wanted = segment.file_size - skipped if size is None else size
                return segment.offset + skipped, wanted
        raise UnusableFile("is damaged")

    def read_loaded(self, address: int, size: int | None = None) -> bytes:
        return self.read(*self.place_of(address, size))

    def content(self, section: Section) -> bytes:
        return self.read(section.offset, section.size)

    def section(self, name: bytes) -> Section | None:
        return next((s for s in self.sections if s.name == name and s.type != SHT_NOBITS), None)

    def section_of_type(self, kind: int) -> Section | None:
        return next((s for s in self.sections if s.type == kind), None)

    def segment(self, kind: int) -> Segment | None:
        return next((s for s in self.segments if s.type == kind), None)

    @cached_property
    def dynamic_entries(self) -> list[tuple[int, int]]:
        """The dynamic segment's tags and values."""
        segment = self.segment(PT_DYNAMIC)
        entries = self.read(segment.offset, segment.file_size // 16 * 16) if segment else b""
        return list(struct.iter_unpack("<QQ", entries))

    @cached_property
    def dynamic(self) -> dict[int, int]:
        return dict(self.dynamic_entries)

    def _read_sections(self, offset: int, count: int, names_index: int) -> list[Section]:
        if not offset:
            return []
        try:
            # Numbers too large for the file's header stand in the first section's.
            first = Section(*_SECTION.unpack(self.read(offset, _SECTION.size)))
            table = self.read(offset, (count or first.size) * _SECTION.size)
            rows = list(_SECTION.iter_unpack(table))
            names_index = first.link if names_index == SHN_INDICES.SHN_XINDEX else names_index
            names = self.content(Section(*rows[names_index]))
            return [Section(string_at(names, row[0]), *row[1:]) for row in rows]
        except (UnusableFile, ValueError, IndexError):
            self.has_lost_sections = True
            return []  # A library loads without them, and its segments still say much.

    def _read_build_id(self) -> str | None:
        places = [(s.offset, s.size) for s in self.sections if s.type == SHT_NOTE]
        places += [(s.offset, s.file_size) for s in self.segments if s.type == PT_NOTE]
        for offset, size in places:
            with suppress(UnusableFile, ValueError):  # Another note may be sound.
                notes = Cursor(self.read(offset, min(size, _NOTES_LIMIT)))
                while notes.position < len(notes.data):
                    owner_size, value_size, kind = (notes.number(4) for _ in range(3))
                    owner = notes.take(owner_size)
                    notes.take(-notes.position % 4)
                    value = notes.take(value_size)
                    if kind == _NT_GNU_BUILD_ID and owner == b"GNU\0":
                        return value.hex()
                    notes.take(-notes.position % 4)
        return None


class Region:
    """Bytes of a file. Many are left there and read in pieces, which raises once it has changed."""

    def __init__(self, elf: Elf, offset: int, size: int) -> None:
        elf.check_range(offset, size)
        self._elf, self._offset, self.size = elf, offset, size
        self._whole = elf.read(offset, size) if size <= _READ_AT_ONCE else None

    def read(self, position: int, most: int) -> bytes:
        if not 0 <= position < self.size:
            return b""
        if self._whole is not None:
            return self._whole[position : position + most]
        return self._elf.read(self._offset + position, min(most, self.size - position))

    def string(self, position: int) -> bytes:
        """Empty unless one ends there."""
        for most in (1 << 10, 1 << 16):
            text, end, _ = self.read(position, most).partition(b"\0")
            if end:
                return text
        return b""

    def search(self, pattern: re.Pattern[bytes]) -> Iterator[bytes]:
        """The matches, which must be short."""
        for position in range(0, self.size, _READ_AT_ONCE):
            piece = self.read(position, _READ_AT_ONCE + _LONGEST_MATCH)
            yield from (m[0] for m in pattern.finditer(piece) if m.start() < _READ_AT_ONCE)

    def pieces(self, row_size: int) -> Iterator[bytes]:
        """All of it, in pieces of whole rows."""
        step = _READ_AT_ONCE // row_size * row_size
        return (self.read(position, step) for position in range(0, self.size, step))
