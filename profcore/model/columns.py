"""Work on whole columns of numbers, with no Python code run for each."""

from __future__ import annotations

import struct
import sys
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter, le

_BLOCK = 1 << 15
_IS_LITTLE = sys.byteorder == "little"


def _place(plane: int, width: int) -> slice:
    return slice(plane if _IS_LITTLE else width - 1 - plane, None, width)


def plane_of(column: array[int], plane: int) -> Iterator[bytes]:
    """In pieces: the lowest byte of each number for plane 0, the next for plane 1, and so on."""
    place = _place(plane, column.itemsize)
    for start in range(0, len(column), _BLOCK):
        yield column[start : start + _BLOCK].tobytes()[place]


def from_planes(typecode: str, planes: Sequence[bytes]) -> array[int]:
    """The planes that are not given are zero."""
    column = array(typecode)
    raw = bytearray(len(planes[0]) * column.itemsize)
    for number, plane in enumerate(planes):
        raw[_place(number, column.itemsize)] = plane
    column.frombytes(raw)
    return column


def has_negative(column: array[int]) -> bool:
    return not all(map(bytes.isascii, plane_of(column, column.itemsize - 1)))


def is_sorted(times: array[int]) -> bool:
    if has_negative(times) or not _IS_LITTLE:
        return all(map(le, times, islice(times, 1, None)))
    # One subtraction of long numbers gives all steps. The first step back sets its highest bit.
    width = times.itemsize
    for start in range(0, len(times), _BLOCK):
        raw = times[start : start + _BLOCK + 1].tobytes()
        steps = int.from_bytes(raw[width:], "little") - int.from_bytes(raw[:-width], "little")
        if not steps.to_bytes(len(raw), "little", signed=True)[width - 1 :: width].isascii():
            return False
    return True


def looked_up(table: Sequence[int], indexes: array[int]) -> array[int]:
    """`table[index]` for each. Raises IndexError for a negative one too."""
    if has_negative(indexes):
        raise IndexError
    if len(table) <= 256 and max(table, default=0) < 256 and min(table, default=0) >= 0:
        lowest = b"".join(plane_of(indexes, 0))
        if from_planes(indexes.typecode, [lowest]).tobytes() != indexes.tobytes():
            raise IndexError
        if lowest.translate(None, bytes(range(len(table)))):
            raise IndexError
        return from_planes("i", [lowest.translate(bytes(iter(table)).ljust(256))])
    found = array("i")
    for start in range(0, len(indexes), _BLOCK):
        block = indexes[start : start + _BLOCK]
        values = itemgetter(*block)(table) if len(block) > 1 else [table[block[0]]]
        found.frombytes(struct.pack(f"{len(block)}i", *values))
    return found
