"""Symbol tables, searched by address."""

from __future__ import annotations

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate
from operator import add, itemgetter

from profcore.symbols.cursor import string_at
from profcore.symbols.elf import SHF_EXECINSTR, SHT_DYNSYM, SHT_SYMTAB, Elf, Section

_SYMBOL = struct.Struct("<IBxHQQ")
_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC = 0, 2, 10
_STB_LOCAL = 0
_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_GNU_HASH = 4, 5, 6, 10, 0x6FFFFEF5
# aarch64's mapping symbols, and an assembler's or annobin's labels.
_NOT_FUNCTIONS = (b"$", b".L", b".annobin")

_Entry = tuple[int, int, int, int]  # address, size, offset of the name, binding and type


class SymbolTable:
    """Names stay bytes in their string table until an address asks for one."""

    def __init__(self, entries: bytes, strings: bytes, sections: list[Section]) -> None:
        self._raw = entries[: len(entries) // _SYMBOL.size * _SYMBOL.size]
        self._strings = strings
        code = {index for index, section in enumerate(sections) if section.flags & SHF_EXECINSTR}
        self._entries: list[_Entry] = [
            (address, size, name, info)
            for name, info, section, address, size in _SYMBOL.iter_unpack(self._raw)
            if section
            and (
                (kind := info & 15) in (_STT_FUNC, _STT_GNU_IFUNC)
                or (kind == _STT_NOTYPE and section in code)
            )
        ]
        self._entries.sort(key=itemgetter(0))
        self._starts = [entry[0] for entry in self._entries]
        ends = map(add, self._starts, map(itemgetter(1), self._entries))
        self._furthest_ends: list[int] = list(accumulate(ends, max))

    def covering(self, address: int) -> str | None:
        """The innermost symbol whose size proves that it holds `address`."""
        index = bisect_right(self._starts, address) - 1
        while index >= 0 and self._furthest_ends[index] > address:
            first = bisect_left(self._starts, self._starts[index])
            aliases = self._entries[first : index + 1]
            if name := self._best(entry for entry in aliases if entry[0] + entry[1] > address):
                return name
            index = first - 1
        return None

    def unsized(self, start: int, address: int) -> str | None:
        """A symbol without a size, as assembly leaves them, at the `start` of the address's FDE."""
        first, after = bisect_left(self._starts, start), bisect_right(self._starts, start)
        between = self._entries[after : bisect_right(self._starts, address)]
        if any(info & 15 == _STT_FUNC for *_, info in between):
            return None  # One FDE can span several functions.
        return self._best(entry for entry in self._entries[first:after] if entry[1] == 0)

    def name_of(self, index: int) -> str:
        """The name of any symbol, by the index that relocations use."""
        offset = _SYMBOL.unpack_from(self._raw, index * _SYMBOL.size)[0]
        return string_at(self._strings, offset).decode(errors="backslashreplace")

    def _best(self, aliases: Iterable[_Entry]) -> str | None:
        ranked = []
        for _, _, offset, info in aliases:
            end = self._strings.find(0, offset)
            name = self._strings[offset:end]
            if end > offset and not name.startswith(_NOT_FUNCTIONS):
                ranked.append((_alias_rank(name, info), name))
        return min(ranked)[1].decode(errors="backslashreplace") if ranked else None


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


def _from_section(elf: Elf, kind: int) -> SymbolTable | None:
    section = elf.section_of_type(kind)
    if section is None:
        return None
    return SymbolTable(elf.content(section), elf.content(elf.sections[section.link]), elf.sections)


def _from_dynamic_segment(elf: Elf) -> SymbolTable | None:
    tags = elf.dynamic
    if _DT_SYMTAB not in tags:
        return None
    entries = elf.read_loaded(tags[_DT_SYMTAB], _count_dynamic_symbols(elf) * _SYMBOL.size)
    return SymbolTable(entries, elf.read_loaded(tags[_DT_STRTAB], tags[_DT_STRSZ]), [])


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
