"""One ELF file: its headers, and the bytes of its sections and segments on demand."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import BinaryIO, NamedTuple

from profcore.symbols.cursor import Cursor, string_at
from profcore.symbols.files import Identity, UnusableFile, identity_of, open_regular
from profcore.symbols.late_pdb import late_pdb

with late_pdb():
    from elftools.elf.structs import ELFStructs

PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 4, 0x6474E550
SHT_SYMTAB, SHT_RELA, SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 2, 4, 6, 7, 8, 11
PF_X, SHF_EXECINSTR, SHF_COMPRESSED = 1, 4, 0x800

_SEGMENT = struct.Struct("<IIQQ8xQQ8x")
_SECTION = struct.Struct("<IIQQQQI12xQ")
_HEADER_SIZE, _NOTE_HEADER_SIZE = 64, 12
_SHN_XINDEX = 0xFFFF
_NOTES_LIMIT = 1 << 16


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
        self._content = content
        with self.open() as stream:
            start = stream.read(_HEADER_SIZE)
            self.size = stream.seek(0, os.SEEK_END)
        if not start.startswith(b"\x7fELF\x02\x01"):
            raise UnusableFile("is not a 64-bit little-endian ELF file")
        header = _structs().Elf_Ehdr.parse(start)
        self.machine = str(header.e_machine)
        table = self.read(header.e_phoff, header.e_phnum * _SEGMENT.size)
        self.segments = [Segment(*fields) for fields in _SEGMENT.iter_unpack(table)]
        self.loads = [segment for segment in self.segments if segment.type == PT_LOAD]
        self.sections = self._read_sections(header.e_shoff, header.e_shnum, header.e_shstrndx)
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

    def read(self, offset: int, size: int) -> bytes:
        if not 0 <= offset <= offset + size <= self.size:
            raise UnusableFile("is truncated")
        with self.open() as stream:
            stream.seek(offset)
            return stream.read(size)

    def read_loaded(self, address: int, size: int | None = None) -> bytes:
        """The bytes at an ELF address; without a size, all up to the end of their segment."""
        for segment in self.loads:
            skipped = address - segment.address
            if 0 <= skipped < segment.file_size:
                wanted = segment.file_size - skipped if size is None else size
                return self.read(segment.offset + skipped, wanted)
        raise UnusableFile("is damaged")

    def content(self, section: Section) -> bytes:
        return self.read(section.offset, section.size)

    def section(self, name: bytes) -> Section | None:
        return next((s for s in self.sections if s.name == name and s.type != SHT_NOBITS), None)

    def section_of_type(self, kind: int) -> Section | None:
        return next((s for s in self.sections if s.type == kind), None)

    def segment(self, kind: int) -> Segment | None:
        return next((s for s in self.segments if s.type == kind), None)

    @cached_property
    def dynamic(self) -> dict[int, int]:
        """The dynamic segment's values, by tag."""
        segment = self.segment(PT_DYNAMIC)
        if segment is None:
            return {}
        entries = self.read(segment.offset, segment.file_size // 16 * 16)
        return dict(struct.iter_unpack("<QQ", entries))

    def _read_sections(self, offset: int, count: int, names_index: int) -> list[Section]:
        if not offset:
            return []
        try:
            # Numbers too large for the file's header stand in the first section's.
            first = Section(*_SECTION.unpack(self.read(offset, _SECTION.size)))
            table = self.read(offset, (count or first.size) * _SECTION.size)
            rows = list(_SECTION.iter_unpack(table))
            names_index = first.link if names_index == _SHN_XINDEX else names_index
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
                    note = _structs().Elf_Nhdr.parse(notes.take(_NOTE_HEADER_SIZE))
                    owner = notes.take(note.n_namesz)
                    notes.take(-notes.position % 4)
                    value = notes.take(note.n_descsz)
                    if note.n_type == "NT_GNU_BUILD_ID" and owner == b"GNU\0":
                        return value.hex()
                    notes.take(-notes.position % 4)
        return None


@cache
def _structs() -> ELFStructs:
    """Shared by all files: `ELFFile` builds its parsers anew, and imports all of DWARF."""
    structs = ELFStructs(little_endian=True, elfclass=64)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    return structs
