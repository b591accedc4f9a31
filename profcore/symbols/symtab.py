"""Symbol tables, searched by address."""

from __future__ import annotations

import os
import re
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, compress
from operator import add

from profcore.symbols.elf import SHF_EXECINSTR, SHT_DYNSYM, SHT_SYMTAB, Elf, Region, Section
from profcore.symbols.folding import Symbol

_SYMBOL = struct.Struct("<IBxHQQ")
_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC = 0, 2, 10
_STB_LOCAL, _STB_WEAK = 0, 2
_DT_NEEDED = 1
_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_GNU_HASH = 4, 5, 6, 10, 0x6FFFFEF5
# aarch64's mapping symbols, and an assembler's or annobin's labels.
_NOT_FUNCTIONS = (b"$", b".L", b".annobin")

_BLOCK = 16
_MAY_BE_CODE = bytes(info & 15 in (_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC) for info in range(256))

_Entry = tuple[int, int, int, int]  # address, size, offset of the name, binding and type


class SymbolTable:
    """There may be half a million symbols, so each stays bytes until an address is near it."""

    def __init__(self, entries: bytes, strings: Region, sections: list[Section]) -> None:
        self._raw = raw = entries[: len(entries) // _SYMBOL.size * _SYMBOL.size]
        self._strings = strings
        self._code = {i for i, section in enumerate(sections) if section.flags & SHF_EXECINSTR}
        words = memoryview(raw).cast("Q")
        self._start_of, self._size_of = words[1::3].__getitem__, words[2::3].__getitem__
        infos = raw[4 :: _SYMBOL.size]
        chosen = compress(range(len(infos)), infos.translate(_MAY_BE_CODE))
        self._order = array("I", sorted(chosen, key=self._start_of))

    @cached_property
    def _furthest_ends(self) -> list[int]:
        """For each block of the order, of all symbols up to its end. Most addresses need none."""
        blocks = (self._order[i : i + _BLOCK] for i in range(0, len(self._order), _BLOCK))
        ends = (max(map(add, map(self._start_of, b), map(self._size_of, b))) for b in blocks)
        return list(accumulate(ends, max))

    def _before(self, address: int) -> int:
        return bisect_left(self._order, address, key=self._start_of)

    def _after(self, address: int) -> int:
        return bisect_right(self._order, address, key=self._start_of)

    def _entries(self, first: int, after: int) -> Iterator[_Entry]:
        for index in self._order[first:after]:
            name, info, section, start, size = _SYMBOL.unpack_from(self._raw, index * _SYMBOL.size)
            if section and (info & 15 != _STT_NOTYPE or section in self._code):
                yield start, size, name, info

    def covering(self, address: int) -> list[Symbol]:
        """The innermost symbols whose size proves that they hold `address`, the best first."""
        after = self._after(address)
        while after:
            first = self._before(self._start_of(self._order[after - 1]))
            aliases = self._entries(first, after)
            if found := self._ranked(entry for entry in aliases if entry[0] + entry[1] > address):
                return found
            after = first if first and self._furthest_ends[(first - 1) // _BLOCK] > address else 0
        return []

    def unsized(self, start: int, address: int) -> list[Symbol]:
        """A symbol without a size, as assembly leaves them, at the `start` of the address's FDE."""
        first, after = self._before(start), self._after(start)
        if any(info & 15 == _STT_FUNC for *_, info in self._entries(after, self._after(address))):
            return []  # One FDE can span several functions.
        return self._ranked(entry for entry in self._entries(first, after) if entry[1] == 0)[:1]

    def name_of(self, index: int) -> str:
        """The name of any symbol, by the index that relocations use."""
        offset = _SYMBOL.unpack_from(self._raw, index * _SYMBOL.size)[0]
        return self._strings.string(offset).decode(errors="backslashreplace")

    def starting_with(self, start: bytes) -> set[str]:
        """The names that do, also after the prefix of C++. It reads all of them."""
        pattern = re.compile(rb"\0(?:_ZL\d+)?" + re.escape(start) + rb"[^\0]*")
        return {name[1:].decode(errors="replace") for name in self._strings.search(pattern)}

    def _ranked(self, aliases: Iterable[_Entry]) -> list[Symbol]:
        """The best, and the other functions of its size."""
        ranked = sorted(
            (_alias_rank(name, info), name, start, size, info)
            for start, size, offset, info in aliases
            if (name := self._strings.string(offset)) and not name.startswith(_NOT_FUNCTIONS)
        )
        return [
            Symbol(name.decode(errors="backslashreplace"), start, info >> 4 == _STB_WEAK)
            for place, (_, name, start, size, info) in enumerate(ranked)
            if not place or (size == ranked[0][3] and info & 15 == _STT_FUNC)
        ]


def _alias_rank(name: bytes, info: int) -> tuple[int, ...]:
    """Lowest for the name that a programmer would call."""
    plain, at, version = name.partition(b"@")
    return (
        info & 15 != _STT_FUNC,
        info >> 4 == _STB_LOCAL,
        bool(at) and not version.startswith(b"@"),  # kept only for old programs
        plain.startswith(b"__GI_"),
        len(plain) - len(plain.lstrip(b"_")),
        len(plain),
    )


def full_table(elf: Elf) -> SymbolTable | None:
    return _from_section(elf, SHT_SYMTAB)


def dynamic_table(elf: Elf) -> SymbolTable | None:
    return _from_section(elf, SHT_DYNSYM) or _from_dynamic_segment(elf)


def needed_libraries(elf: Elf) -> list[str]:
    """The names of those that it is linked to."""
    if not (offsets := [value for tag, value in elf.dynamic_entries if tag == _DT_NEEDED]):
        return []
    names = Region(elf, *elf.place_of(elf.dynamic[_DT_STRTAB], elf.dynamic[_DT_STRSZ]))
    return [os.fsdecode(names.string(offset)) for offset in offsets]


def _from_section(elf: Elf, kind: int) -> SymbolTable | None:
    section = elf.section_of_type(kind)
    if section is None:
        return None
    strings = elf.sections[section.link]
    return SymbolTable(
        elf.content(section), Region(elf, strings.offset, strings.size), elf.sections
    )


def _from_dynamic_segment(elf: Elf) -> SymbolTable | None:
    tags = elf.dynamic
    if _DT_SYMTAB not in tags:
        return None
    entries = elf.read_loaded(tags[_DT_SYMTAB], _count_dynamic_symbols(elf) * _SYMBOL.size)
    return SymbolTable(entries, Region(elf, *elf.place_of(tags[_DT_STRTAB], tags[_DT_STRSZ])), [])


def _count_dynamic_symbols(elf: Elf) -> int:
    """Only the hash tables tell where the dynamic symbols end."""
    if _DT_HASH in elf.dynamic:
        return int.from_bytes(elf.read_loaded(elf.dynamic[_DT_HASH] + 4, 4), "little")
    table = elf.read_loaded(elf.dynamic[_DT_GNU_HASH])
    words = memoryview(table)[: len(table) // 4 * 4].cast("I")
    bucket_count, first_hashed, bloom_size = words[:3]
    chains = 4 + 2 * bloom_size + bucket_count
    last = max(words[chains - bucket_count : chains])
    if last < first_hashed:
        return first_hashed
    while not words[chains + last - first_hashed] & 1:
        last += 1
    return last + 1
