"""Joins the stacks, contexts, samples and source text of a file's chunks."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence

from attrs import evolve

from profcore.formats.profcore import content
from profcore.formats.profcore.records import Damaged, Repeated, decode
from profcore.formats.profcore.sections import SectionReader
from profcore.formats.profcore.stacks import StackReader
from profcore.model.columns import looked_up
from profcore.model.rss import joined_tracks
from profcore.model.series import TASK_TIME, Series, SeriesJoiner, Unit
from profcore.model.sources import SourceJoiner
from profcore.model.tables import Tables, TablesBuilder
from profcore.model.values import Frame, Process, RssTrack

_MOST_EXTRA_COLUMNS = 16


class Bodies:
    def __init__(self) -> None:
        self._builder = TablesBuilder()
        self._frame_records = Repeated(Frame, self._builder.frame)
        self._stacks = StackReader(self._builder)
        self._series: dict[tuple[str, Unit, int], SeriesJoiner] = defaultdict(SeriesJoiner)
        self._sources = SourceJoiner()
        self._rss: list[RssTrack] = []
        self.start_again()

    def start_again(self) -> None:
        """At a key chunk. These turn its writer's indexes into the builder's."""
        self._frames: list[int] = []
        self._contexts: list[int] = []
        self._stacks.start_again()

    def add(self, reader: SectionReader, processes: Mapping[int, Process]) -> None:
        """If it raises Damaged it has added no sample, and the next chunk must be a key chunk."""
        body = reader.json()
        self._frames += self._frame_records.decode(body.get("frames"))
        contexts = content.decode_contexts(body.get("contexts"), processes)
        self._contexts += map(self._builder.context, contexts)
        self._stacks.read(reader, self._frames)
        kinds = decode(content.StoredSeries, body.get("series"), {})
        if any(not 0 <= kind.extra_columns <= _MOST_EXTRA_COLUMNS for kind in kinds):
            raise Damaged("a series has a wrong number of columns")
        stored = [
            Series.of_columns(*kind.key, map(reader.column, "qqii" + "q" * kind.extra_columns))
            for kind in kinds
        ]
        rss = content.decode_rss(body.get("rss"), processes)
        reader.expect_end()
        for series in stored:
            content.check_series(series)
            series.stack = _translated(self._stacks.leaves, series.stack, "stack")
            series.context = _translated(self._contexts, series.context, "context")
        for source in content.decode_sources(body.get("sources")):
            texts = zip(source.lines, source.texts, strict=True)
            self._sources.add(source.file, texts, private=source.owner_only)
            self._sources.doubt(source.file, source.unproved)
        for series in stored:
            self._series[series.kind].add(series)
        self._rss += rss

    def tables(self) -> Tables:
        del self._stacks  # Putting samples in order may need its memory.
        first, *others = [joiner.finish() for joiner in self._series.values()] or [Series()]
        series = first, *(other for other in others if other or other.name != TASK_TIME)
        tables = evolve(self._builder.tables(), series=series, rss=joined_tracks(self._rss))
        return self._sources.onto(tables)


def _translated(table: Sequence[int], indexes: array[int], what: str) -> array[int]:
    try:
        return looked_up(table, indexes)
    except IndexError:
        raise Damaged(f"it refers to a {what} that it does not hold") from None
