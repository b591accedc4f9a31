"""Whole `.profcore` files, which docs/format.md describes."""

from __future__ import annotations

import io
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from attrs import evolve

from profcore.errors import FormatError
from profcore.formats.profcore import version1, version2
from profcore.formats.profcore.chunks import ChunkWriter
from profcore.formats.profcore.framing import END, HEADER, read_version
from profcore.formats.profcore.records import Damaged
from profcore.formats.profcore.sections import TooLarge
from profcore.model.heap import without_heap_events
from profcore.model.tables import Tables
from profcore.model.trim import spare_lines
from profcore.model.values import Diagnostic, Stage

CHUNK_SAMPLES = 1 << 16
"""About how many of each series go into a chunk of a saved profile."""


def render(tables: Tables) -> Iterator[bytes]:
    """The file in pieces. Its first chunk has all windows and diagnostics."""
    tables = without_heap_events(tables)
    writer, whole = ChunkWriter(spare_lines(tables)), tables.series
    limits = sorted({time for s in whole for time in s.time_ns[CHUNK_SAMPLES::CHUNK_SAMPLES]})
    done = [0] * len(whole)
    yield HEADER
    for limit in (*limits, None):
        ends = [len(s) if limit is None else bisect_right(s.time_ns, limit) for s in whole]
        parts = tuple(s.part(start, end) for s, start, end in zip(whole, done, ends, strict=True))
        yield writer.chunk(evolve(tables, series=parts), until_ns=limit)
        tables, done = evolve(tables, windows=(), diagnostics=(), rss=()), ends
    yield END


def to_bytes(tables: Tables) -> bytes:
    return b"".join(render(tables))


def from_bytes(data: bytes, name: str = "the data") -> Tables:
    """The profile in `data`. A FormatError calls it `name`."""
    return _read(lambda: io.BytesIO(data), name, samples=True)


def read_file(path: str | os.PathLike[str]) -> Tables:
    return _read(lambda: open(path, "rb"), repr(os.fsdecode(path)), samples=True)


def read_header(path: str | os.PathLike[str]) -> Tables:
    """The processes, libraries, windows and diagnostics of a file. The rest is not decoded."""
    return _read(lambda: open(path, "rb"), repr(os.fsdecode(path)), samples=False)


def read_files(paths: Iterable[str], *, samples: bool) -> Tables:
    """Those of one continuous recording. One that is bad, or was just rotated out, is counted."""
    loader = version2.Loader(samples=samples)
    for path in paths:
        try:
            with _explaining(name := repr(path)), open(path, "rb") as stream:
                read_version(stream, name)
                loader.add_file(stream)
        except FormatError as error:
            if isinstance(error.__context__, MemoryError):
                raise
            message = f"An interval is missing, as {error}."
            loader.losses.append(Diagnostic("file-damaged", Stage.CAPTURE, 1, message))
    return loader.tables()


def _read(opener: Callable[[], IO[bytes]], name: str, *, samples: bool) -> Tables:
    with _explaining(name), opener() as stream:
        read = version1.read if read_version(stream, name) == 1 else version2.read
        return read(stream, samples=samples)


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except Damaged as damage:
        raise FormatError(f"{name} is damaged: {damage}") from None
    except TooLarge as excess:
        raise FormatError(f"{name} is damaged or too large: it declares {excess}") from None
    except OSError as error:
        raise FormatError(f"cannot read {name}: {error.strerror}") from error
    except MemoryError:
        raise FormatError(f"{name} is too large for the memory that is available") from None
