"""Reads the files of profcore 0.1.0, which hold one run of sections and no chunks."""

from __future__ import annotations

from array import array
from itertools import accumulate
from operator import lt
from typing import IO

from attrs import evolve

from profcore.formats.profcore import content
from profcore.formats.profcore.records import Damaged, decode
from profcore.formats.profcore.sections import Allowance, SectionReader
from profcore.model.series import TASK_TIME, THREAD_TIME, Series, Unit
from profcore.model.tables import ROOT, Tables
from profcore.model.values import Frame


def read(stream: IO[bytes], *, samples: bool) -> Tables:
    reader = SectionReader(stream, Allowance())
    tables = content.decode_header(reader.json(), {})
    if not samples:
        return tables
    body = reader.json()
    contexts = content.decode_contexts(body.get("contexts"), {p.id: p for p in tables.processes})
    sources = content.decode_sources(body.get("sources"))
    frames = decode(Frame, body.get("frames"), {})
    node_parent, node_frame = _read_nodes(reader, len(frames))
    events = decode(content.StoredSeries, body.get("events"), {})
    # The two series of time are always stored, even where the profile does not have them.
    kinds = (THREAD_TIME, Unit.SECONDS), (TASK_TIME, Unit.SECONDS), *(e.key for e in events)
    stored = [_read_series(reader, kind, len(node_frame), len(contexts)) for kind in kinds]
    reader.expect_end()
    first = next((s for s in stored if s.name == body.get("first", THREAD_TIME)), None)
    if first is None:
        raise Damaged("it names a series that it does not hold")
    return evolve(
        tables,
        frames=frames,
        node_parent=node_parent,
        node_frame=node_frame,
        contexts=contexts,
        series=(first, *(s for s in stored if s is not first and (s or s.is_event))),
        sources={s.file: dict(zip(s.lines, s.texts, strict=True)) for s in sources},
        private_sources=frozenset(source.file for source in sources if source.owner_only),
    )


def _read_nodes(reader: SectionReader, frames: int) -> tuple[array[int], array[int]]:
    parents, indexes = map(reader.full_column, "ii")
    if len(parents) != len(indexes):
        raise Damaged("the columns of its stacks differ in length")
    if min(parents, default=ROOT) < ROOT or not all(map(lt, parents, range(len(parents)))):
        raise Damaged("a stack node does not come after its parent")
    _check_indexes(indexes, frames, "frame")
    return parents, indexes


def _read_series(
    reader: SectionReader, kind: tuple[str, Unit], nodes: int, contexts: int
) -> Series:
    steps, *others = map(reader.full_column, "qqii")
    try:
        series = Series.of_columns(*kind, (array("q", accumulate(steps)), *others))
    except OverflowError:
        raise Damaged("a sample's time is out of range") from None
    content.check_series(series)
    _check_indexes(series.stack, nodes, "stack")
    _check_indexes(series.context, contexts, "context")
    return series


def _check_indexes(indexes: array[int], count: int, what: str) -> None:
    if indexes and not 0 <= min(indexes) <= max(indexes) < count:
        raise Damaged(f"it refers to a {what} that it does not hold")
