"""Reads the whole chunks of a file, and says what else it had."""

from __future__ import annotations

import io
import time
from collections import ChainMap
from collections.abc import Iterator
from typing import IO

from attrs import evolve

from profcore.formats.profcore.content import decode_header
from profcore.formats.profcore.framing import Chunk, Chunks
from profcore.formats.profcore.join_bodies import Bodies
from profcore.formats.profcore.join_headers import Headers
from profcore.formats.profcore.records import Damaged
from profcore.formats.profcore.sections import Allowance, SectionReader
from profcore.model.heap import completed
from profcore.model.tables import Tables
from profcore.model.values import Diagnostic, Process, Stage
from profcore.views.progress import advance
from profcore.views.text import plural


def read(stream: IO[bytes], *, samples: bool) -> Tables:
    loader = Loader(samples=samples)
    loader.add_file(stream)
    return loader.tables()


class Loader:
    """Joins the chunks of one file, or of several that number their processes alike."""

    def __init__(self, *, samples: bool) -> None:
        self.headers, self.bodies = Headers(), Bodies() if samples else None
        self.losses: list[Diagnostic] = []
        # The first record of each, so that a context stays the same when its process changes.
        self._processes: dict[int, Process] = {}

    def add_file(self, stream: IO[bytes]) -> None:
        """Raises Damaged if none of its chunks can be used."""
        self.loaded = self.skipped = self.until_ns = 0
        self.first_fault: str | None = None
        self._allowance = Allowance()
        self._expected: tuple[int, int] | None = None
        for chunk in (chunks := Chunks(stream)):
            self._offer(chunk)
            advance(len(chunk.body))
        if not self.loaded:
            is_cut = not (chunks.is_finished or chunks.stray_bytes or self.skipped)
            why = (
                "it is cut short before its first chunk ends" if is_cut else "it has no whole chunk"
            )
            raise Damaged(self.first_fault or why)
        self.losses += _losses(chunks, self)

    def tables(self) -> Tables:
        tables = self.headers.onto(self.bodies.tables() if self.bodies else Tables())
        return evolve(completed(tables), diagnostics=(*self.losses, *tables.diagnostics))

    def _offer(self, chunk: Chunk) -> None:
        if chunk.number and (chunk.number, chunk.link) != self._expected:
            self.skipped += 1
            return
        try:
            self._load(chunk)
        except Damaged as damage:
            self.first_fault = self.first_fault or str(damage)
            self.skipped += 1
            self._expected = None
        else:
            self.loaded += 1
            self._expected = chunk.number + 1, chunk.checksum

    def _load(self, chunk: Chunk) -> None:
        reader = SectionReader(io.BytesIO(chunk.body), self._allowance)
        reader.json()  # The writer's note.
        fields = reader.json()
        header = decode_header(fields, self._processes)
        until_ns = fields.get("until_ns") or 0
        if type(until_ns) is not int or abs(until_ns) >= 2**64:
            raise Damaged("a chunk's time is out of range")
        new = {p.id: p for p in header.processes if p.id not in self._processes}
        if self.bodies:
            if not chunk.number:
                self.bodies.start_again()
            self.bodies.add(reader, ChainMap(new, self._processes))
        self._processes |= new
        self.headers.add(header)
        self.until_ns = max(self.until_ns, until_ns)


def _losses(chunks: Chunks, loader: Loader) -> Iterator[Diagnostic]:
    if not chunks.is_finished:
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(loader.until_ns // 10**9))
        reach = f" It reaches up to {when}, and lacks what came later." if loader.until_ns else ""
        message = (
            "The file was cut short: its recording was killed or is still going, or it was "
            f"copied in part.{reach} If the recording goes on, read the file again when it ends."
        )
        yield Diagnostic("file-cut-short", Stage.CAPTURE, 1, message)
    if chunks.stray_bytes or loader.skipped:
        lost = [f"{plural(chunks.stray_bytes, 'byte')} could not be read"] * (
            chunks.stray_bytes > 0
        )
        lost += [f"{plural(loader.skipped, 'chunk')} could not be used"] * (loader.skipped > 0)
        cause = f" ({loader.first_fault})" if loader.first_fault else ""
        message = (
            f"The file is damaged: {' and '.join(lost)}{cause}. Any samples there are missing; "
            "the rest passed their checksums. Copy the file again from where it was recorded."
        )
        count = loader.skipped + (chunks.stray_bytes > 0)
        yield Diagnostic("file-damaged", Stage.CAPTURE, count, message)
