"""The container of a `.profcore` file: a signature, a version, and compressed sections."""

from __future__ import annotations

import json
import struct
import sys
import zlib
from array import array
from typing import IO, Any

from profcore.errors import FormatError, ProfcoreError
from profcore.formats.profcore.records import Damaged

SIGNATURE = b"\x89PROFCORE\r\n\n"
VERSION = 1
MAX_JSON_BYTES = 256 << 20
"""For each JSON section, decompressed."""
MAX_TOTAL_BYTES = 2 << 30
"""For all sections together, decompressed."""

_VERSION = struct.Struct("<I")
_SIZES = struct.Struct("<QQ")
_BEST_DEFLATE_RATIO = 1032
_READ_BYTES = 1 << 20


def _excess(size: int, limit: int, total: int) -> str | None:
    if size > limit:
        return f"a section of {size:,} bytes, over the format's limit of {limit:,}"
    if total > MAX_TOTAL_BYTES:
        return f"{total:,} bytes, over the format's limit of {MAX_TOTAL_BYTES:,}"
    return None


class SectionWriter:
    def __init__(self) -> None:
        self.chunks = [SIGNATURE, _VERSION.pack(VERSION)]
        self._total = 0

    def json(self, value: dict[str, Any]) -> None:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        self._section(text.encode(errors="surrogatepass"), MAX_JSON_BYTES)

    def column(self, values: array[int]) -> None:
        """Stores all lowest bytes, then all second bytes, and so on: the high ones are alike."""
        raw, width = values.tobytes(), values.itemsize
        self._section(b"".join(raw[byte::width] for byte in _byte_order(width)), MAX_TOTAL_BYTES)

    def _section(self, data: bytes, limit: int) -> None:
        self._total += len(data)
        if excess := _excess(len(data), limit, self._total):
            raise ProfcoreError(f"the profile needs {excess}: save parts of it with filter()")
        stored = zlib.compress(data, 4)
        self.chunks += [_SIZES.pack(len(stored), len(data)), stored]


class SectionReader:
    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream = stream
        self._name = name
        self._total = 0
        signature = stream.read(len(SIGNATURE))
        if not signature:
            raise FormatError(f"{name} is empty, not a profile")
        if not SIGNATURE.startswith(signature):
            raise FormatError(f"{name} is not a profile: only the .profcore format can be read")
        (version,) = _VERSION.unpack(self._read(_VERSION.size))
        if version > VERSION:
            raise FormatError(
                f"{name} has the newer format version {version}, and this profcore reads up to "
                f"{VERSION}: upgrade profcore"
            )
        if version < 1:
            raise Damaged("its format version is 0")

    def json(self) -> dict[str, Any]:
        try:
            value = json.loads(self._section(MAX_JSON_BYTES).decode(errors="surrogatepass"))
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict):
            raise Damaged("a section is not a JSON object")
        return value

    def column(self, typecode: str) -> array[int]:
        values = array(typecode)
        planes = self._section(MAX_TOTAL_BYTES)
        width = values.itemsize
        count, rest = divmod(len(planes), width)
        if rest:
            raise Damaged("a column ends in the middle of a number")
        raw = bytearray(len(planes))
        for plane, byte in enumerate(_byte_order(width)):
            raw[byte::width] = planes[plane * count : (plane + 1) * count]
        values.frombytes(raw)
        return values

    def expect_end(self) -> None:
        if self._stream.read(1):
            raise Damaged("there is data after its end")

    def _section(self, limit: int) -> bytes:
        stored, size = _SIZES.unpack(self._read(_SIZES.size))
        self._total += size
        if excess := _excess(size, limit, self._total):
            raise FormatError(f"{self._name} is damaged or too large: it declares {excess}")
        if size > stored * _BEST_DEFLATE_RATIO or stored > 2 * size + 64:
            raise Damaged("a section declares an impossible size")
        inflater = zlib.decompressobj()
        try:
            data = inflater.decompress(self._read(stored), size + 1)
        except zlib.error:
            raise Damaged("a section fails its checksum") from None
        if len(data) != size or not inflater.eof or inflater.unused_data:
            raise Damaged("a section does not have the size that it declares")
        return data

    def _read(self, size: int) -> bytes:
        """Reads in pieces, so that a false size allocates no more than the file holds."""
        pieces = []
        while size:
            piece = self._stream.read(min(size, _READ_BYTES))
            if not piece:
                raise Damaged("it is cut short")
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)


def _byte_order(width: int) -> range:
    return range(width) if sys.byteorder == "little" else range(width - 1, -1, -1)
