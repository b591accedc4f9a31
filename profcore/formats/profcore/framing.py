"""The outside of a `.profcore` file: its header, the frame around each chunk, and the end mark."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from profcore.errors import FormatError
from profcore.formats.profcore.records import Damaged
from profcore.formats.profcore.sections import read_up_to

SIGNATURE = b"\x89PROFCORE\r\n\n"
VERSION = 2
HEADER = SIGNATURE + VERSION.to_bytes(4, "little")

_MARK = b"\x89PCHUNK\n"
_FIELDS = struct.Struct("<8sIIQI")
"""The mark, the number, the link, the size of the body and its checksum."""
_FRAME_BYTES = _FIELDS.size + 4
_SEARCH_BYTES = 1 << 16
_MAX_REREAD_BYTES = 2 << 30


def framed(number: int, link: int, body: bytes) -> tuple[bytes, int]:
    """A chunk, and the `link` of the one that builds on it."""
    fields = _FIELDS.pack(_MARK, number, link, len(body), zlib.crc32(body))
    checksum = zlib.crc32(fields)
    return fields + checksum.to_bytes(4, "little") + body, checksum


END, _ = framed(0, 0, b"")


def read_version(stream: IO[bytes], name: str) -> int:
    header = read_up_to(stream, len(HEADER))
    if not header:
        raise FormatError(f"{name} is empty, not a profile")
    if not SIGNATURE.startswith(header[: len(SIGNATURE)]):
        raise FormatError(f"{name} is not a profile: only the .profcore format can be read")
    if len(header) < len(HEADER):
        raise Damaged("it is cut short")
    version = int.from_bytes(header[len(SIGNATURE) :], "little")
    if version > VERSION:
        raise FormatError(
            f"{name} has the newer format version {version}, and this profcore reads up to "
            f"{VERSION}: upgrade profcore"
        )
    if version < 1:
        raise Damaged("its format version is 0")
    return version


class Chunk(NamedTuple):
    number: int
    """How many its writer made before it. Number 0, a key chunk, builds on no other."""
    link: int
    """The `checksum` of the chunk that it builds on."""
    checksum: int
    body: bytes
    end: int
    """The offset in the file after it."""


class Chunks:
    """Finds the whole chunks after a file's header. It never seeks, so a pipe will do."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.is_finished = False
        """Whether the end mark was met."""
        self.stray_bytes = 0
        """Those that belong to no whole chunk, apart from one that the file's end cut off."""
        self._stream = stream
        self._ahead = bytearray()
        self._offset = len(HEADER)
        self._reread = 0

    def __iter__(self) -> Iterator[Chunk]:
        settled = self._offset
        cut_at = None
        while frame := self._peek(_FRAME_BYTES):
            try:
                chunk = self._chunk(frame)
            except EOFError:
                # Or bytes are missing in its middle, and there is more to be found.
                chunk, cut_at = None, self._offset if cut_at is None else cut_at
            if chunk is None:
                self._skip_to_mark()
                continue
            self.stray_bytes += self._offset - settled
            self._skip(chunk.end - self._offset)
            settled, cut_at = chunk.end, None
            if not chunk.body:
                self.is_finished = True
                self.stray_bytes += len(self._peek(_SEARCH_BYTES))
                return
            yield chunk
        self.stray_bytes += (self._offset if cut_at is None else cut_at) - settled

    def _chunk(self, frame: bytes) -> Chunk | None:
        if not _MARK.startswith(frame[: len(_MARK)]):
            return None
        if len(frame) < _FRAME_BYTES:
            raise EOFError
        _, number, link, size, body_checksum = _FIELDS.unpack_from(frame)
        checksum = zlib.crc32(frame[: _FIELDS.size])
        if checksum != int.from_bytes(frame[_FIELDS.size :], "little"):
            return None
        body = self._peek(_FRAME_BYTES + size)[_FRAME_BYTES:]
        if len(body) == size and zlib.crc32(body) == body_checksum:
            return Chunk(number, link, checksum, body, self._offset + _FRAME_BYTES + size)
        # Forged frames that each claim the rest of the file would take quadratic time.
        self._reread += len(body)
        if self._reread > _MAX_REREAD_BYTES:
            raise Damaged("too many of its chunks fail their checksums")
        if len(body) < size:
            raise EOFError
        return None

    def _peek(self, size: int) -> bytes:
        self._ahead += read_up_to(self._stream, size - len(self._ahead))
        return bytes(self._ahead[:size])

    def _skip(self, size: int) -> None:
        del self._ahead[:size]
        self._offset += size

    def _skip_to_mark(self) -> None:
        self._skip(1)
        while (at := self._ahead.find(_MARK)) < 0:
            more = self._stream.read(_SEARCH_BYTES)
            self._skip(max(len(self._ahead) - len(_MARK) * bool(more), 0))
            if not more:
                return
            self._ahead += more
        self._skip(at)
