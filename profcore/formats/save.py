"""Saves a profile in each format."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator
from importlib import import_module

from attrs import evolve

from profcore.formats.destination import Destination, is_plain, name_of, write
from profcore.formats.profcore import file
from profcore.model.tables import Tables
from profcore.model.trim import sampled_frames
from profcore.options.format_names import format_of
from profcore.options.masking import masked_text
from profcore.views.stacks import Stacks

_WITH_SOURCE = ("profcore", "html", "txt")


def save(
    tables: Tables,
    path: Destination,
    format: str | None = None,
    *,
    plumbing: bool = False,
    source: bool = True,
) -> None:
    """Writes a file atomically, or into one that is open."""
    name = name_of(path, format)
    format = format_of(name, format)
    if not source:
        tables = evolve(tables, sources={}, private_sources=frozenset())
    chunks = render(tables, name if is_plain(path) else "", format, plumbing=plumbing)
    write(path, chunks, private=format in _WITH_SOURCE and _has_private_text(tables))


def render(
    tables: Tables, path: str | os.PathLike[str], format: str, *, plumbing: bool = False
) -> Iterable[bytes]:
    """The bytes of the file, in pieces."""
    chunks = _render(with_masked_commands(tables), format, plumbing)
    if format == "pprof" or (format != "profcore" and os.fsdecode(path).lower().endswith(".gz")):
        return _gzipped(chunks)
    return chunks


def _has_private_text(tables: Tables) -> bool:
    return bool(tables.private_sources) and any(
        tables.frames[index].file in tables.private_sources for index in sampled_frames(tables)
    )


def with_masked_commands(tables: Tables) -> Tables:
    """Recording masks a command, but a file that profcore 0.1.0 saved holds it as it was."""
    masked = {p: evolve(p, command=masked_text(p.command)) for p in tables.processes}
    if all(process == twin for process, twin in masked.items()):
        return tables
    return tables.map_processes(lambda process: masked.get(process, process))


def _gzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    deflater = zlib.compressobj(3, wbits=16 + zlib.MAX_WBITS)
    yield from map(deflater.compress, chunks)
    yield deflater.flush()


def _render(tables: Tables, format: str, plumbing: bool) -> Iterable[bytes]:
    if format == "profcore":
        return file.render(tables)
    if format == "txt":
        from profcore.formats.report import Options, Style, report

        return [report(tables, Options(plumbing=plumbing), Style(color=False)).encode(), b"\n"]
    if format == "html":
        from profcore.formats.html.page import render_in_pieces

        return map(str.encode, render_in_pieces(tables))
    module = import_module(f"profcore.formats.{format}")
    chunks: Iterable[bytes] = module.render(Stacks(tables, plumbing=plumbing))
    return chunks
