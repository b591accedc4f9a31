"""Compressed sections of JSON and of numbers, and the limits that stop a decompression bomb."""

from __future__ import annotations

import json
import struct
import zlib
from array import array
from typing import IO, Any

from profcore.errors import ProfcoreError
from profcore.formats.profcore.records import Damaged
from profcore.model.columns import from_planes, plane_of

MAX_BYTES = {"JSON": 256 << 20, "numbers": 2 << 30}
"""For each section, decompressed."""
FREE_BYTES = {"JSON": 512 << 20, "numbers": 2 << 30}
"""For all sections of a kind together, however small the file."""
MAX_RATIO = 64
"""Beyond that, for each byte that they take in the file. Real samples reach about 5."""

_SIZES = struct.Struct("<QQ")
_BEST_DEFLATE_RATIO = 1032
_READ_BYTES = 1 << 20


class TooLarge(Exception):
    """The text names a size and the limit that it breaks."""


class Allowance:
    """How much one file may hold."""

    def __init__(self) -> None:
        self._limits = dict(FREE_BYTES)
        self._used = dict.fromkeys(FREE_BYTES, 0)

    def spend(self, kind: str, stored: int, size: int) -> None:
        self._limits[kind] += stored * MAX_RATIO
        self._used[kind] += size
        _check(kind, size, MAX_BYTES[kind])
        _check(kind, self._used[kind], self._limits[kind])


def _check(kind: str, size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"{size:,} bytes of {kind}, over the format's limit of {limit:,}")


class SectionWriter:
    def __init__(self, allowance: Allowance) -> None:
        self.pieces: list[bytes] = []
        self._allowance = allowance

    def json(self, value: dict[str, Any]) -> None:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        self._section("JSON", text.encode(errors="surrogatepass"))

    def column(self, values: array[int]) -> None:
        """Stores all lowest bytes, then all second bytes, and so on: the high ones are alike."""
        planes = [b"".join(plane_of(values, plane)) for plane in range(values.itemsize)]
        while len(planes) > 1 and planes[-1] == bytes(len(values)):
            planes.pop()
        zeros = len(values) * (values.itemsize - len(planes))
        self._section("numbers", b"".join([bytes([len(planes)]), *planes]), zeros)

    def _section(self, kind: str, data: bytes, zeros: int = 0) -> None:
        stored = zlib.compress(data, 4)
        try:
            self._allowance.spend(kind, len(stored), len(data) + zeros)
        except TooLarge as excess:
            message = f"the profile needs {excess}: save parts of it with filter()"
            raise ProfcoreError(message) from None
        self.pieces += [_SIZES.pack(len(stored), len(data)), stored]


class SectionReader:
    def __init__(self, stream: IO[bytes], allowance: Allowance) -> None:
        self._stream = stream
        self._allowance = allowance

    def json(self) -> dict[str, Any]:
        try:
            value = json.loads(self._section("JSON").decode(errors="surrogatepass"))
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict):
            raise Damaged("a section is not a JSON object")
        return value

    def column(self, typecode: str) -> array[int]:
        """It starts with the number of its planes. The others are zero."""
        data, width = self._section("numbers"), array(typecode).itemsize
        if not data or not 0 < data[0] <= width:
            raise Damaged("a column has a wrong number of planes")
        planes = _split(data[1:], data[0])
        self._allowance.spend("numbers", 0, len(planes[0]) * (width - len(planes)))
        return from_planes(typecode, planes)

    def full_column(self, typecode: str) -> array[int]:
        """As version 1 has it: all planes, and nothing else."""
        return from_planes(typecode, _split(self._section("numbers"), array(typecode).itemsize))

    def expect_end(self) -> None:
        if self._stream.read(1):
            raise Damaged("there is data after its end")

    def _section(self, kind: str) -> bytes:
        stored, size = _SIZES.unpack(self._read(_SIZES.size))
        _check(kind, size, MAX_BYTES[kind])
        if size > stored * _BEST_DEFLATE_RATIO or stored > 2 * size + 64:
            raise Damaged("a section declares an impossible size")
        deflated = self._read(stored)
        self._allowance.spend(kind, stored, size)
        inflater = zlib.decompressobj()
        try:
            data = inflater.decompress(deflated, size + 1)
        except zlib.error:
            raise Damaged("a section fails its checksum") from None
        if len(data) != size or not inflater.eof or inflater.unused_data:
            raise Damaged("a section does not have the size that it declares")
        return data

    def _read(self, size: int) -> bytes:
        data = read_up_to(self._stream, size)
        if len(data) < size:
            raise Damaged("it is cut short")
        return data


def read_up_to(stream: IO[bytes], size: int) -> bytes:
    """Reads in pieces, so that a false size allocates no more than the file holds."""
    pieces = []
    while size > 0 and (piece := stream.read(min(size, _READ_BYTES))):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def _split(data: bytes, planes: int) -> list[bytes]:
    count, rest = divmod(len(data), planes)
    if rest:
        raise Damaged("a column ends in the middle of a number")
    return [data[plane * count : (plane + 1) * count] for plane in range(planes)]
