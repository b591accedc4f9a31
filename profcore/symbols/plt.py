"""Names for PLT stubs: decode the slot that a stub jumps through, and find its relocation."""

from __future__ import annotations

import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

from profcore.symbols.demangle import display_name
from profcore.symbols.elf import SHT_NOBITS, SHT_RELA, Elf, Section
from profcore.symbols.symtab import SymbolTable

_SECTIONS = (b".plt", b".plt.sec", b".plt.got", b".plt.bnd", b".iplt")
# By machine: JUMP_SLOT, GLOB_DAT and IRELATIVE.
_RELOCATIONS = {"EM_X86_64": (7, 6, 37), "EM_AARCH64": (1026, 1025, 1032)}
# An optional endbr64, mold's `mov $index, %r11d` and bnd; then `jmp *slot(%rip)`.
_X86_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb....)?\xf2?\xff\x25(....)", re.DOTALL)
_BTI_C, _BR_X17 = 0xD503245F, 0xD61F0220

_Stub = tuple[int, int, int]  # start, end, slot


def stub_sections(elf: Elf) -> list[Section] | None:
    return [s for s in elf.sections if s.name in _SECTIONS and s.type != SHT_NOBITS] or None


class Stubs:
    def __init__(self, elf: Elf, symbols: SymbolTable) -> None:
        self._symbols = symbols
        decode = _x86_stubs if elf.machine == "EM_X86_64" else _aarch64_stubs
        self._stubs = sorted(
            stub
            for section in stub_sections(elf) or ()
            for stub in decode(elf.content(section), section.address)
        )
        kinds = _RELOCATIONS[elf.machine]
        slots = {slot for _, _, slot in self._stubs}
        self._targets: dict[int, tuple[int, int]] = {}
        for table in (section for section in elf.sections if section.type == SHT_RELA):
            for slot, kind, symbol, addend in struct.iter_unpack("<QIIQ", elf.content(table)):
                if slot in slots and kind in kinds:
                    self._targets[slot] = symbol, addend

    def name(self, address: int) -> str | None:
        index = bisect_right(self._stubs, address, key=lambda stub: stub[0]) - 1
        if index < 0:
            return None
        _, end, slot = self._stubs[index]
        if address >= end or slot not in self._targets:
            return None
        symbol, resolver = self._targets[slot]
        try:
            target = self._symbols.name_of(symbol) if symbol else self._symbols.covering(resolver)
        except (ValueError, struct.error):
            return None
        return f"{display_name(target)}@plt" if target else None


def _x86_stubs(code: bytes, address: int) -> Iterator[_Stub]:
    position = 0
    while position < len(code):
        size = 16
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
