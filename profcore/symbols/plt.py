"""Names for PLT stubs: decode the slot that a stub jumps through, and find its relocation."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from itertools import pairwise

from profcore.symbols.demangle import display_name
from profcore.symbols.elf import EM_AARCH64, EM_X86_64, SHT_NOBITS, SHT_RELA, Elf, Region, Section
from profcore.symbols.symtab import SymbolTable

_SECTIONS = (b".plt", b".plt.sec", b".plt.got", b".plt.bnd", b".iplt")
# By machine: JUMP_SLOT, GLOB_DAT and IRELATIVE.
_RELOCATIONS = {EM_X86_64: (7, 6, 37), EM_AARCH64: (1026, 1025, 1032)}
_RELOCATION = struct.Struct("<QIIQ")
_STUB_SIZE, _NEAR = 16, 32
# An optional endbr64, mold's `mov $index, %r11d` and bnd; then `jmp *slot(%rip)`.
_X86_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb....)?\xf2?\xff\x25(....)", re.DOTALL)
_BTI_C, _BR_X17 = 0xD503245F, 0xD61F0220

_Stub = tuple[int, int, int]  # start, end, slot


def stub_sections(elf: Elf) -> list[Section] | None:
    return [s for s in elf.sections if s.name in _SECTIONS and s.type != SHT_NOBITS] or None


class Stubs:
    """There may be tens of thousands, so only those that are asked for are decoded."""

    def __init__(self, elf: Elf, symbols: SymbolTable) -> None:
        self._symbols = symbols
        self._decode = _x86_stubs if elf.machine == EM_X86_64 else _aarch64_stubs
        self._kinds = _RELOCATIONS[elf.machine]
        self._code = [(s.address, Region(elf, s.offset, s.size)) for s in stub_sections(elf) or ()]
        # .rela.plt is the last, and has nearly all.
        tables = (section for section in reversed(elf.sections) if section.type == SHT_RELA)
        self._tables = [Region(elf, table.offset, table.size) for table in tables]

    def _slot(self, address: int) -> int | None:
        for start, code in self._code:
            if 0 <= address - start < code.size:
                first = max(address - start - _NEAR, 0) // _STUB_SIZE * _STUB_SIZE
                stubs = self._decode(code.read(first, 3 * _NEAR), start + first)
                return next((slot for begin, end, slot in stubs if begin <= address < end), None)
        return None

    def _target(self, slot: int) -> tuple[int, int] | None:
        """The index of the symbol, and the addend."""
        wanted = (slot % 2**64).to_bytes(8, "little")
        for rows in (piece for table in self._tables for piece in table.pieces(_RELOCATION.size)):
            position = -1
            while (
                0 <= (position := rows.find(wanted, position + 1)) <= len(rows) - _RELOCATION.size
            ):
                _, kind, symbol, addend = _RELOCATION.unpack_from(rows, position)
                if not position % _RELOCATION.size and kind in self._kinds:
                    return symbol, addend
        return None

    def name(self, address: int) -> str | None:
        slot = self._slot(address)
        if slot is None or not (found := self._target(slot)):
            return None
        symbol, resolver = found
        try:
            if symbol:
                target = self._symbols.name_of(symbol)
            else:
                target = next((each.name for each in self._symbols.covering(resolver)), "")
        except (ValueError, struct.error):
            return None
        return f"{display_name(target)}@plt" if target else None


def _x86_stubs(code: bytes, address: int) -> Iterator[_Stub]:
    position = 0
    while position < len(code):
        size = _STUB_SIZE
        if jump := _X86_JUMP.match(code, position):
            # A bare jump with two bytes of padding, unless it goes on to push for lazy binding.
            if jump.end() - position < 8 and code.startswith((b"\x66", b"\x90"), jump.end()):
                size = 8
            slot = address + jump.end() + int.from_bytes(jump[1], "little", signed=True)
            yield address + position, address + position + size, slot
        position += size


def _aarch64_stubs(code: bytes, address: int) -> Iterator[_Stub]:
    words = struct.unpack_from(f"<{len(code) // 4}I", code)
    for index, (page, load) in enumerate(pairwise(words)):
        # adrp x16, PAGE; ldr x17, [x16, OFFSET]; up to two more; br x17
        tail = words[index + 2 : index + 5]
        if page & 0x9F00001F != 0x90000010 or load & 0xFFC003FF != 0xF9400211:
            continue
        if _BR_X17 in tail:
            here = address + 4 * index
            pages = (page >> 5 & 0x7FFFF) << 2 | page >> 29 & 3
            pages -= (pages & 1 << 20) << 1
            slot = (here & ~0xFFF) + (pages << 12) + (load >> 10 & 0xFFF) * 8
            start = here - 4 if index and words[index - 1] == _BTI_C else here
            yield start, here + 4 * (3 + tail.index(_BR_X17)), slot
