"""The forms in which the page holds columns, records and users' text."""

from __future__ import annotations

import base64
import zlib
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from profcore.model.columns import plane_of
from profcore.views.text import printable

Data = dict[str, Any]

_LONGEST_TEXT = 300
_LONG_COLUMN = 1 << 20


class Packed:
    """A column, which becomes text only while the page is written."""

    def __init__(self, column: array[int], origin: int | None = None) -> None:
        """With `origin`, the page gets distances from it: its numbers cannot hold a date."""
        self._column, self._origin = column, origin

    def data(self) -> Data:
        """The lowest byte of each number, then the next, until the rest are as in `base`."""
        column = self._column
        first = column[0] if column and self._origin is not None else 0
        base = first.to_bytes(8, "little", signed=True)
        count = column.itemsize
        # Times are in order, so their high bytes differ at the two ends if they differ at all.
        telling = column if self._origin is None else column[:1] + column[-1:]
        while count and _is_all(plane_of(telling, count - 1), base[count - 1]):
            count -= 1
        # In a long column, the search for repeats takes most of the time and finds little.
        strategy = zlib.Z_RLE if len(column) > _LONG_COLUMN else zlib.Z_DEFAULT_STRATEGY
        deflater, packed = zlib.compressobj(1, strategy=strategy), bytearray()
        for plane in range(count):
            for piece in plane_of(column, plane):
                packed += deflater.compress(piece)
        packed += deflater.flush()
        return {
            "length": len(column),
            "base": list(base),
            "offset": first - (self._origin or 0),
            "planes": base64.b64encode(packed).decode(),
        }


def _is_all(pieces: Iterable[bytes], byte: int) -> bool:
    return all(piece == bytes([byte]) * len(piece) for piece in pieces)


def records(fields: str, rows: Iterable[Sequence[object]]) -> Data:
    return {"fields": fields.split(), "rows": list(rows)}


def shown(text: str) -> str:
    return printable(text, _LONGEST_TEXT)


def shown_if_any(text: str | None) -> str | None:
    return None if text is None else shown(text)
