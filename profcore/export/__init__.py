"""Saves a profile in each format."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator
from importlib import import_module

from attrs import evolve

from profcore.export.stacks import Stacks
from profcore.formats import format_of
from profcore.storage.atomic import write_file
from profcore.storage.profile_file import to_bytes
from profcore.tables import Tables


def save(
    tables: Tables,
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    plumbing: bool = False,
    source: bool = True,
    replace: bool = True,
) -> None:
    """Writes the file atomically. Without `replace`, one that exists is a FileExistsError."""
    format = format_of(path, format)
    if not source:
        tables = evolve(tables, sources={})
    chunks = _render(tables, format, plumbing)
    if format == "pprof" or (format != "profcore" and os.fsdecode(path).lower().endswith(".gz")):
        chunks = _gzipped(chunks)
    write_file(path, chunks, replace=replace)


def _gzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    deflater = zlib.compressobj(3, wbits=16 + zlib.MAX_WBITS)
    yield from map(deflater.compress, chunks)
    yield deflater.flush()


def _render(tables: Tables, format: str, plumbing: bool) -> Iterable[bytes]:
    if format == "profcore":
        return [to_bytes(tables)]
    if format == "txt":
        from profcore.export.report import report

        return [report(tables, plumbing=plumbing).encode(), b"\n"]
    render = import_module(f"profcore.export.{format}").render
    if format == "html":
        return [render(tables.located()).encode(errors="backslashreplace")]
    chunks: Iterable[bytes] = render(Stacks(tables.located(), plumbing=plumbing))
    return chunks
