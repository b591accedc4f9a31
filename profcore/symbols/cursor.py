"""The numbers and strings that DWARF and unwind tables are made of."""

from __future__ import annotations


def uleb(data: bytes, position: int) -> tuple[int, int]:
    """An unsigned LEB128 number, and the position after it."""
    value = 0
    for shift in range(0, 140, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise ValueError("endless number")


def sleb(data: bytes, position: int) -> tuple[int, int]:
    """A signed LEB128 number, and the position after it."""
    value, end = uleb(data, position)
    if data[end - 1] & 0x40:
        value -= 1 << 7 * (end - position)
    return value, end


def string_at(data: bytes, position: int) -> bytes:
    return data[position : data.index(0, position)]


class Cursor:
    """Reads little-endian data in order, and raises at its end."""

    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data = data
        self.position = position

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if not 0 <= start <= self.position <= len(self.data):
            raise ValueError("data ends early")
        return self.data[start : self.position]

    def number(self, size: int, *, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def uleb(self) -> int:
        value, self.position = uleb(self.data, self.position)
        return value

    def sleb(self) -> int:
        value, self.position = sleb(self.data, self.position)
        return value

    def string(self) -> bytes:
        text = string_at(self.data, self.position)
        self.position += len(text) + 1
        return text

    def record(self) -> tuple[int, int]:
        """Reads a record's length. Returns where it ends, and the size of the offsets in it."""
        length, offset_size = self.number(4), 4
        if length == 0xFFFFFFFF:
            length, offset_size = self.number(8), 8
        return self.position + length, offset_size
