"""A file's DWARF as an ELF file of its own, which is all that the DWARF readers get to see.

They then cannot follow a link to a file that nobody has checked, nor put a symbol's name in the
place of an inlined function's, and nothing can change under them.
"""

from __future__ import annotations

import io
import struct
import sys
import zlib
from collections.abc import Mapping

from profcore.symbols.elf import SHF_COMPRESSED, SHF_EXECINSTR, SHT_NOBITS, SHT_SYMTAB, Elf, Section

_PARTS = b"info abbrev line line_str str str_offsets addr aranges ranges rnglists".split()
_NAMES = {prefix + part for prefix in (b".debug_", b".zdebug_") for part in _PARTS}
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_COMPRESSION, _ZLIB = struct.Struct("<I4xQ8x"), 1
_SET_ADDRESS, _NOWHERE = b"\x00\x09\x02", (1 << 62).to_bytes(8, "little")
_ET_DYN, _SHT_PROGBITS, _SHT_STRTAB = 3, 1, 3
_GLOBAL_OBJECT, _ABSOLUTE = 0x11, 0xFFF1
_SYMBOLS = struct.pack("<24xIBxH16x", 1, _GLOBAL_OBJECT, _ABSOLUTE)
_PLAIN = Section(b"", 0, 0, 0, 0, 0, 0, 0)


def debug_section(elf: Elf, name: bytes) -> Section | None:
    return elf.section(b".debug_" + name) or elf.section(b".zdebug_" + name)


def _sections(elf: Elf) -> list[Section]:
    return [s for name in sorted(_NAMES) if (s := elf.section(name))]


def unpacked_size(elf: Elf) -> int:
    total = 0
    for section in _sections(elf):
        elf.check_range(section.offset, section.size)
        total += section.size
        if section.flags & SHF_COMPRESSED:
            total += int.from_bytes(elf.read(section.offset + 8, 8), "little")
        elif section.name.startswith(b".z"):
            total += int.from_bytes(elf.read(section.offset + 4, 8), "big")
    return total


def _unpacked(section: Section, content: bytes) -> bytes:
    """No more than the size that it states, which `unpacked_size` has counted."""
    if section.flags & SHF_COMPRESSED:
        (method, size), body = _COMPRESSION.unpack_from(content), content[_COMPRESSION.size :]
    elif section.name.startswith(b".z"):
        (method, size), body = (_ZLIB, int.from_bytes(content[4:12], "big")), content[12:]
    else:
        return content
    if method == _ZLIB:
        return zlib.decompressobj().decompress(body, size + 1)
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    with zstd.ZstdFile(io.BytesIO(body)) as stream:
        return stream.read(size + 1)


def _without_discarded_code(section: Section, content: bytes) -> tuple[Section, bytes]:
    """Linkers move its rows to address 0, from where a long function's reach into live code."""
    moved = _unpacked(section, content).replace(_SET_ADDRESS + bytes(8), _SET_ADDRESS + _NOWHERE)
    return section._replace(name=b".debug_line", flags=section.flags & ~SHF_COMPRESSED), moved


def debug_image(elf: Elf, more: Mapping[bytes, bytes] = {}) -> bytes:
    """`more` has further sections, by their names."""
    pieces, names, rows, size = [b""], bytearray(1), [bytes(_SECTION.size)], _HEADER.size

    def add(name: bytes, kind: int, content: bytes, like: Section = _PLAIN) -> None:
        nonlocal size
        place = like.address, size, len(content) or like.size
        link = like.link if kind == SHT_SYMTAB else 0
        rows.append(
            _SECTION.pack(len(names), kind, like.flags, *place, link, 0, 1, like.entry_size)
        )
        names.extend(name + b"\0")
        pieces.extend((content, padding := bytes(-len(content) % 8)))
        size += len(content) + len(padding)

    # Without a symbol, binutils reads no compressed section. This one is no function.
    add(b".strtab", _SHT_STRTAB, b"\0x\0")
    add(b".symtab", SHT_SYMTAB, _SYMBOLS, _PLAIN._replace(link=1, entry_size=len(_SYMBOLS) // 2))
    for section in elf.sections:
        if section.flags & SHF_EXECINSTR:
            add(section.name, SHT_NOBITS, b"", section)
    with elf.open() as stream:
        for section in _sections(elf):
            stream.seek(section.offset)
            content = stream.read(section.size)
            if section.name.endswith(b"debug_line"):
                section, content = _without_discarded_code(section, content)
            add(section.name, _SHT_PROGBITS, content, section)
    for name, content in more.items():
        add(name, _SHT_PROGBITS, content)
    add(b".shstrtab", _SHT_STRTAB, bytes(names) + b".shstrtab\0")
    table = _SECTION.size, len(rows), len(rows) - 1
    pieces[0] = _HEADER.pack(
        b"\x7fELF\x02\x01\x01", _ET_DYN, elf.machine, 1, 0, 0, size, 0, _HEADER.size, 0, 0, *table
    )
    return b"".join(pieces + rows)
