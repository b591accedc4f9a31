"""The wire format of protocol buffers, as far as profiles need it. A field's number is below 16."""

from __future__ import annotations

from collections.abc import Iterator

_NUMBER, _FIXED_64, _BYTES, _FIXED_32 = 0, 1, 2, 5


def varint(value: int) -> bytes:
    value &= 2**64 - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def number(field: int, value: int | None) -> bytes:
    return b"%c%b" % (field << 3, varint(value)) if value else b""


def fixed_number(field: int, value: int) -> bytes:
    return b"%c%b" % (field << 3 | _FIXED_64, (value % 2**64).to_bytes(8, "little"))


def message(field: int, body: bytes) -> bytes:
    """Also for bytes, text and packed numbers."""
    return b"%c%b%b" % (field << 3 | _BYTES, varint(len(body)), body)


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, offset + count + 1
    raise ValueError("a number has no end")


def fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Raises ValueError where `data` is no message."""
    offset = 0
    while offset < len(data):
        key, offset = _read_varint(data, offset)
        if (kind := key & 7) == _NUMBER:
            value, offset = _read_varint(data, offset)
            yield key >> 3, value
            continue
        size = {_FIXED_64: 8, _FIXED_32: 4}.get(kind, len(data))
        if kind == _BYTES:
            size, offset = _read_varint(data, offset)
        if (offset := offset + size) > len(data):
            raise ValueError("a field has no end")
        yield key >> 3, data[offset - size : offset]
