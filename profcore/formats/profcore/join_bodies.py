"""Joins the stacks, contexts, samples and source text of a file's chunks."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Mapping

from attrs import evolve

from profcore.formats.profcore import content
from profcore.formats.profcore.records import decode
from profcore.formats.profcore.sections import SectionReader
from profcore.model.series import Series, SeriesJoiner, Unit
from profcore.model.sources import SourceJoiner
from profcore.model.tables import ROOT, Tables, TablesBuilder
from profcore.model.values import Frame, Process


class Bodies:
    def __init__(self) -> None:
        self._builder = TablesBuilder()
        self._series: dict[tuple[str, Unit], SeriesJoiner] = defaultdict(SeriesJoiner)
        self._sources = SourceJoiner()
        self.start_again()

    def start_again(self) -> None:
        """At a key chunk. These lists turn its writer's indexes into the builder's."""
        self._frames: list[int] = []
        self._nodes: list[int] = []
        self._contexts: list[int] = []

    def add(self, reader: SectionReader, processes: Mapping[int, Process]) -> None:
        """Adds nothing if it raises Damaged."""
        body = reader.json()
        frames = decode(Frame, body.get("frames"), {})
        contexts = content.decode_contexts(body.get("contexts"), processes)
        sources = content.decode_sources(body.get("sources"))
        kinds = decode(content.StoredSeries, body.get("series"), {})
        nodes = self._nodes
        parents, indexes = content.read_nodes(reader, len(nodes), len(self._frames) + len(frames))
        sizes = len(nodes) + len(parents), len(self._contexts) + len(contexts)
        stored = [content.read_series(reader, kind.empty(), *sizes) for kind in kinds]
        reader.expect_end()

        builder = self._builder
        self._frames += map(builder.frame, frames)
        self._contexts += map(builder.context, contexts)
        for parent, index in zip(parents, indexes, strict=True):
            nodes.append(builder.node(ROOT if parent < 0 else nodes[parent], self._frames[index]))
        for series in stored:
            series.stack = array("i", map(nodes.__getitem__, series.stack))
            series.context = array("i", map(self._contexts.__getitem__, series.context))
            self._series[series.name, series.unit].add(series)
        for source in sources:
            texts = zip(source.lines, source.texts, strict=True)
            self._sources.add(source.file, texts, private=source.owner_only)
            self._sources.doubt(source.file, source.unproved)

    def tables(self) -> Tables:
        first, *others = [joiner.finish() for joiner in self._series.values()] or [Series()]
        series = first, *(other for other in others if other or other.is_event)
        return self._sources.onto(evolve(self._builder.tables(), series=series))
