"""Where functions start and end, as the FDEs of `.eh_frame` tell even in a stripped library."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress

from profcore.symbols.cursor import Cursor
from profcore.symbols.elf import PT_GNU_EH_FRAME, Elf, Region

_POINTER_SIZES = {0: 8, 2: 2, 3: 4, 4: 8}
_ULEB, _SIGNED, _PC_RELATIVE = 0x01, 0x08, 0x10
# Version 1, then the encodings that every linker uses for .eh_frame_hdr.
_USUAL_INDEX = b"\x01\x1b\x03\x3b"
_LONGEST_HEAD = 256  # of a record, before its instructions


class FdeRanges:
    def __init__(self, frames: Region, address: int, index: tuple[bytes, int] | None) -> None:
        self._frames = frames
        self._address = address
        self._encodings: dict[int, int] = {}
        # Both lists count from _base, as .eh_frame_hdr does.
        self._starts: Sequence[int]
        self._records: Sequence[int]
        if index:
            table = array("i", index[0])
            self._base, self._starts, self._records = index[1], table[::2], table[1::2]
        else:
            records = sorted(self._scan())
            self._base = 0
            self._starts = [start for start, _ in records]
            self._records = [address + position for _, position in records]

    def start_of(self, address: int) -> int | None:
        index = bisect_right(self._starts, address - self._base) - 1
        if index >= 0:
            with suppress(ValueError, LookupError):
                start, size = self._range(self._base + self._records[index] - self._address)
                if start == self._base + self._starts[index] and address < start + size:
                    return start
        return None

    def _scan(self) -> list[tuple[int, int]]:
        records = []
        cursor = Cursor(self._frames.read(0, self._frames.size))
        with suppress(ValueError, LookupError):
            while True:
                position = cursor.position
                end, _ = cursor.record()
                if end > cursor.position and cursor.number(4):
                    start, size = self._range(position, cursor.data[position:end])
                    if size:
                        records.append((start, position))
                cursor.position = end
        return records

    def _range(self, position: int, data: bytes | None = None) -> tuple[int, int]:
        cursor = Cursor(data or self._frames.read(position, _LONGEST_HEAD))
        cursor.record()
        common = position + cursor.position - cursor.number(4)
        if common not in self._encodings:
            cie = Cursor(self._frames.read(common, _LONGEST_HEAD))
            self._encodings[common] = _address_encoding(cie)
        encoding = self._encodings[common]
        origin = self._address + position + cursor.position if encoding & _PC_RELATIVE else 0
        return origin + _pointer(cursor, encoding), _pointer(cursor, encoding)


def _pointer(cursor: Cursor, encoding: int) -> int:
    if encoding & 7 == _ULEB:
        return cursor.sleb() if encoding & _SIGNED else cursor.uleb()
    return cursor.number(_POINTER_SIZES[encoding & 7], signed=bool(encoding & _SIGNED))


def _address_encoding(cie: Cursor) -> int:
    cie.record()
    if cie.number(4):
        raise ValueError("not a CIE")
    version, augmentation = cie.number(1), cie.string()
    if not augmentation.startswith(b"z"):
        return 0
    cie.take(2 if version >= 4 else 0)
    cie.uleb()  # code alignment
    cie.sleb()  # data alignment
    _return_register = cie.number(1) if version == 1 else cie.uleb()
    cie.uleb()  # size of the augmentation's data
    for letter in augmentation[1:].decode("latin-1"):
        if letter == "R":
            return cie.number(1)
        if letter == "P":
            _pointer(cie, cie.number(1))
        elif letter == "L":
            cie.take(1)
    return 0


def read_fde_ranges(elf: Elf) -> FdeRanges | None:
    section = elf.section(b".eh_frame")
    if segment := elf.segment(PT_GNU_EH_FRAME):
        header = Cursor(elf.read(segment.offset, segment.file_size))
        if header.data.startswith(_USUAL_INDEX):
            header.take(4)
            address = segment.address + 4 + header.number(4, signed=True)
            index = header.take(8 * header.number(4))
            size = section.size if section and section.address == address else None
            frames = Region(elf, *elf.place_of(address, size))
            return FdeRanges(frames, address, (index, segment.address))
    return section and FdeRanges(Region(elf, section.offset, section.size), section.address, None)
