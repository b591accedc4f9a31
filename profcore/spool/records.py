"""The records of a segment: finding them among damage, and what they hold."""

from __future__ import annotations

import struct
import zlib
from array import array
from collections.abc import Iterator
from operator import sub
from typing import NamedTuple

from profcore.options import real
from profcore.spool import layout

RawSample = tuple[int, int, int, int, int, int, int, int, int, int]
"""The fields of `layout.SAMPLE`."""
RawBlock = tuple[int, int, int, int, int, int, int, int, int, int]
"""The fields of `layout.BLOCK`."""
DAMAGE = -1
"""The kind of bytes that are no record."""
NONSENSE = (
    ValueError,
    KeyError,
    TypeError,
    OverflowError,
    RecursionError,
    struct.error,
    layout.StructError,
)
"""What parsing raises for a record that is wrong despite its checksum."""

_MAGIC = struct.pack("<I", layout.MAGIC)
_LARGEST_RECORD = 64 << 20


class Code(NamedTuple):
    name: str
    file: str
    first_line: int
    is_coroutine: bool


class Bytecode(NamedTuple):
    digest: int
    """Of all else in the code object, or 0. See `_native/cpython/code_digest.h`."""
    is_rewritten: bool
    instructions: bytes


class Labels(NamedTuple):
    """See `_native/capture/labels.h`."""

    text: bytes
    is_folded: bool
    request: int
    """The serial of a request that had no route yet, or 0."""


class Module(NamedTuple):
    path: str
    build_id: str | None
    identity: tuple[int, int, int] | None
    copy_name: str | None
    """Of the copy of its symbols, which a large library gets only once it is deleted."""
    flags: int
    descriptor: int


class Thread(NamedTuple):
    tid: int
    since_ns: int
    name: str


class Notice(NamedTuple):
    since_ns: int
    time_ns: int
    kind: int
    value: int
    library: str | None = None


class Eviction(NamedTuple):
    """Samples that were deleted before they could be read."""

    since_ns: int
    until_ns: int
    samples: int
    segment: int
    """The last of the segments that held them, or 0 if it is not known who deleted them."""


class SpooledWindow(NamedTuple):
    serial: int
    start_ns: int
    end_ns: int
    flags: int
    rate: int
    tid: int
    task_scope: int
    group: int
    """The same for the calls of decorated functions that have one `output`, else 0."""
    calls: int
    folded_ns: int
    child_cpu_ns: int
    """What the process's descendants used meanwhile, by the kernel's count."""
    name: str | None


def parse_window(payload: bytes) -> SpooledWindow:
    window = SpooledWindow._make((*layout.WINDOW_HEAD.unpack_from(payload), None))
    name = text(payload[layout.WINDOW_HEAD.size :])
    return window._replace(name=name) if window.flags & layout.NAMED else window


def text(data: bytes) -> str:
    try:
        return data.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return data.decode(errors="surrogateescape")


def parse_module(payload: bytes) -> tuple[int, Module]:
    """The id is 0 for a library that is only listed."""
    id, flags, id_size, id_bytes, inode, size, mtime, fd = layout.MODULE_HEAD.unpack_from(payload)
    path = real.fsdecode(payload[layout.MODULE_HEAD.size :])
    build_id, identity = id_bytes[:id_size].hex(), (inode, size, mtime) if inode else None
    copy = f"{build_id}-{inode}-{size}-{mtime}.elf" if build_id or inode else None
    return id, Module(path, build_id or None, identity, copy, flags, fd)


ROWS = {layout.SAMPLES: layout.SAMPLE, layout.BLOCKS: layout.BLOCK, layout.FREES: layout.FREE}
"""The kinds of records that hold many rows, each of which begins with its time."""


def span_of_rows(kind: int, payload: bytes) -> tuple[int, int]:
    """A wait reaches back from its time by its amount."""
    size = ROWS[kind].size
    if len(payload) % size:
        raise ValueError("a partial sample")
    words = array("q", payload)
    times = words[:: size // 8]
    starts = map(sub, times, words[2 :: size // 8]) if kind == layout.SAMPLES else times
    return min(starts), max(times)


def split(data: bytes, is_final: bool) -> Iterator[tuple[int, bytes, int]]:
    """The kind, payload and end of each record. Unless `is_final`, the last may be unfinished."""
    offset, header_size, unpack = 0, layout.HEADER.size, layout.HEADER.unpack_from
    while offset + header_size <= len(data):
        magic, kind, size, checksum = unpack(data, offset)
        end = offset + header_size + size
        if magic == layout.MAGIC and size <= _LARGEST_RECORD:
            if end > len(data) and not is_final:
                return
            payload = data[offset + header_size : end]
            if len(payload) == size and zlib.crc32(payload, kind) == checksum:
                yield kind, payload, end
                offset = end
                continue
        following = data.find(_MAGIC, offset + 1)
        offset = following if following >= 0 else len(data)
        yield DAMAGE, b"", offset
