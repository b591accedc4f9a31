"""Reads the files of profcore 0.1.0, which hold one run of sections and no chunks."""

from __future__ import annotations

from typing import IO

from attrs import evolve

from profcore.formats.profcore import content
from profcore.formats.profcore.records import Damaged, decode
from profcore.formats.profcore.sections import Allowance, SectionReader
from profcore.model.series import TASK_TIME, THREAD_TIME, Series
from profcore.model.tables import Tables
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
    node_parent, node_frame = content.read_nodes(reader, 0, len(frames))
    events = decode(content.StoredSeries, body.get("events"), {})
    # The two series of time are always stored, even where the profile does not have them.
    kinds = Series(THREAD_TIME), Series(TASK_TIME), *(event.empty() for event in events)
    stored = [content.read_series(reader, kind, len(node_frame), len(contexts)) for kind in kinds]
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
