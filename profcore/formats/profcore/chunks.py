"""Writes a `.profcore` file a chunk at a time: HEADER, the chunks of one or more writers, END."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from profcore.errors import FormatError
from profcore.formats.profcore.content import StoredContext, StoredSeries, StoredSource
from profcore.formats.profcore.framing import END, HEADER, Chunks, framed
from profcore.formats.profcore.records import Damaged, encode
from profcore.formats.profcore.sections import (
    Allowance,
    SectionReader,
    SectionWriter,
    TooLarge,
    read_up_to,
)
from profcore.formats.profcore.stacks import StackWriter
from profcore.model.columns import is_sorted
from profcore.model.context import Context
from profcore.model.tables import Tables, TablesBuilder
from profcore.model.trim import Copier, lines_of
from profcore.model.values import Diagnostic, Frame, Library, Process, RssTrack, Window

__all__ = ["END", "HEADER", "ChunkWriter", "scan"]


class ChunkWriter:
    """Its first chunk stands alone, and each later one holds only what is new.

    So if a chunk does not reach the file, or `chunk` raises, go on with a new writer.
    """

    def __init__(self, spare_lines: Mapping[str, Iterable[int]] = {}) -> None:
        """`spare_lines` are written with the first frame of their file, though none needs them."""
        self._spare_lines = dict(spare_lines)
        self._number = self._link = 0
        self._allowance = Allowance()
        self._written = TablesBuilder()
        self._copier = Copier(self._written)
        self._stacks = StackWriter(self._written)
        self._processes: dict[int, Process] = {}
        self._libraries: set[Library] = set()
        self._sources: dict[str, _SourceFile] = defaultdict(_SourceFile)

    def chunk(
        self,
        tables: Tables,
        note: dict[str, Any] | None = None,
        unproved: Mapping[str, Iterable[int]] = {},
        *,
        until_ns: int | None = None,
    ) -> bytes:
        """The frames, nodes and contexts of `tables` must begin with those of the last call.

        `scan` finds `note` again. The whole file loses the text of the `unproved` lines.
        `until_ns` is how far the recording has got: by default, to its last sample or window's end.
        """
        number, self._number = self._number, self._number + 1
        written = self._written
        had = len(written.frames), len(written.contexts)
        copies = [
            s if is_sorted(s.time_ns) else s.in_time_order() for s in self._copier.copy(tables)
        ]
        frames, contexts = written.frames[had[0] :], written.contexts[had[1] :]
        if until_ns is None:
            ends = [window.end_ns for window in tables.windows]
            until_ns = max(ends + [series.time_ns[-1] for series in copies if series], default=None)
        libraries = [library for library in tables.libraries if library not in self._libraries]
        self._libraries.update(libraries)

        writer = SectionWriter(self._allowance)
        writer.json({} if note is None else {"note": note})
        writer.json(
            {
                "processes": encode(Process, self._new_processes(tables, contexts)),
                "libraries": encode(Library, libraries),
                "windows": encode(Window, tables.windows),
                "diagnostics": encode(Diagnostic, tables.diagnostics),
                "rate": tables.rate,
                "until_ns": until_ns,
            }
        )
        writer.json(
            {
                "frames": encode(Frame, frames),
                "contexts": encode(StoredContext, list(map(StoredContext.of, contexts))),
                "series": encode(StoredSeries, list(map(StoredSeries.of, copies))),
                "sources": encode(StoredSource, list(self._new_text(tables, frames, unproved))),
                "rss": encode(RssTrack, tables.rss),
            }
        )
        self._stacks.write(writer, copies)
        for s in copies:
            for column in (s.time_ns, s.weight, self._stacks.numbers(s.stack), s.context, *s.extra):
                writer.column(column)
        data, self._link = framed(number, self._link, b"".join(writer.pieces))
        return data

    def _new_processes(self, tables: Tables, contexts: list[Context]) -> list[Process]:
        known = self._processes
        new = {p.id: p for p in tables.processes if known.get(p.id) != p}
        records = *contexts, *tables.windows, *tables.diagnostics, *tables.rss
        for process in (record.process for record in records):  # type: ignore[attr-defined]
            if process and process.id not in known:
                new.setdefault(process.id, process)
        known.update(new)
        return list(new.values())

    def _new_text(
        self, tables: Tables, frames: list[Frame], unproved: Mapping[str, Iterable[int]]
    ) -> Iterator[StoredSource]:
        for frame in frames:
            if frame.file:
                self._sources[frame.file].add(frame, self._spare_lines.pop(frame.file, ()))
        for name in dict.fromkeys((*tables.sources, *unproved)):
            file = self._sources[name]
            texts = file.new_texts(tables.sources.get(name, {}))
            doubted = sorted(set(unproved.get(name, ())) - file.unproved)
            file.unproved.update(doubted)
            is_private = name in tables.private_sources and bool(file.texts)
            if texts or doubted or is_private > file.is_private:
                file.is_private |= is_private
                yield StoredSource(name, (*texts,), (*texts.values(),), is_private, (*doubted,))


class _SourceFile:
    """What a writer has written of one."""

    def __init__(self) -> None:
        self.texts: dict[int, str] = {}
        self.unproved: set[int] = set()
        self.is_private = False
        self._needed: set[int | None] = set()
        self._without_def: dict[tuple[str, int | None], Frame] = {}
        self._functions: set[tuple[str, int | None]] = set()

    def add(self, frame: Frame, more_lines: Iterable[int]) -> None:
        self._needed.update((frame.line,), more_lines)
        if (function := (frame.name, frame.first_line)) not in self._functions:
            self._functions.add(function)
            self._without_def[function] = Frame(frame.kind, frame.name, first_line=frame.first_line)

    def new_texts(self, texts: Mapping[int, str]) -> dict[int, str]:
        """Those that its frames need, and that differ from what was written."""
        changed = {number for number, _ in texts.items() - self.texts.items()}
        if not changed <= self._needed:
            for function, frame in list(self._without_def.items()):
                for number in lines_of(frame, texts):
                    self._needed.add(number)
                    del self._without_def[function]
        new = {number: texts[number] for number in sorted(changed) if number in self._needed}
        self.texts.update(new)
        return new


def scan(file: IO[bytes]) -> tuple[int, dict[str, Any] | None]:
    """The offset after the last whole chunk, at which a new writer may go on, and the last note.

    The offset is 0 if even HEADER is not whole. Any other kind of file raises FormatError.
    """
    file.seek(0)
    header = read_up_to(file, len(HEADER))
    if not HEADER.startswith(header):
        raise FormatError("the file is not a profile that chunks can be added to")
    end, note = len(HEADER) if header == HEADER else 0, None
    try:
        for chunk in Chunks(file):
            end = chunk.end
            note = SectionReader(io.BytesIO(chunk.body), Allowance()).json().get("note", note)
    except (Damaged, TooLarge) as damage:
        raise FormatError(f"the file is damaged: {damage}") from None
    return end, note
