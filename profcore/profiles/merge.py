"""Joins the profiles of different runs and hosts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from attrs import evolve

from profcore.model.context import Context
from profcore.model.series import THREAD_TIME, Series, SeriesJoiner, Unit
from profcore.model.sources import SourceJoiner
from profcore.model.tables import Tables, TablesBuilder
from profcore.model.trim import copy_series, sampled_frames
from profcore.model.values import Diagnostic, Library, Process, RssTrack, Window, joined_libraries


def merge_tables(parts: Iterable[Tables]) -> Tables:
    """One profile in which the processes and task scopes of each part get new numbers."""
    merger = _Merger()
    for part in parts:
        merger.add(part)
    return merger.finish()


class _Merger:
    def __init__(self) -> None:
        self.builder = TablesBuilder()
        self.series: dict[tuple[str, Unit, int], SeriesJoiner] = defaultdict(SeriesJoiner)
        self.processes: list[Process] = []
        self.libraries: list[Library] = []
        self.windows: list[Window] = []
        self.diagnostics: list[Diagnostic] = []
        self.rss: list[RssTrack] = []
        self.rates: set[int | None] = set()
        self.sources = SourceJoiner()
        self.next_scope = count(1).__next__

    def add(self, part: Tables) -> None:
        ids: dict[int | None, int] = {
            p.id: n for n, p in enumerate(part.processes, len(self.processes))
        }
        renamed = {
            p.id: evolve(p, id=ids[p.id], parent_id=ids.get(p.parent_id)) for p in part.processes
        }
        part = part.map_processes(lambda process: renamed[process.id])
        scopes: dict[int, int] = defaultdict(self.next_scope)

        def convert(context: Context) -> Context:
            return evolve(
                context, task_scopes=tuple(scopes[token] for token in context.task_scopes)
            )

        for series in copy_series(part, self.builder, convert):
            # A copy, as the joiner changes it.
            self.series[series.kind].add(series.part(0))
        for window in part.windows:
            scope = None if window.task_scope is None else scopes[window.task_scope]
            self.windows.append(evolve(window, task_scope=scope))
        self.processes += part.processes
        self.libraries += part.libraries
        self.diagnostics += part.diagnostics
        self.rss += part.rss
        self.rates.add(part.rate)
        self._add_sources(part)

    def _add_sources(self, part: Tables) -> None:
        for file, lines in part.sources.items():
            self.sources.add(file, lines.items(), private=file in part.private_sources)
        for frame in map(part.frames.__getitem__, sampled_frames(part)):
            if frame.file and frame.line and frame.line not in part.sources.get(frame.file, ()):
                self.sources.doubt(frame.file, [frame.line])

    def finish(self) -> Tables:
        joined = (joiner.finish() for joiner in self.series.values())
        series = sorted(joined, key=lambda s: s.name != THREAD_TIME)
        return evolve(
            self.sources.onto(self.builder.tables()),
            series=tuple(series) or (Series(),),
            processes=tuple(self.processes),
            libraries=joined_libraries(self.libraries),
            windows=tuple(sorted(self.windows, key=lambda window: window.start_ns)),
            diagnostics=tuple(self.diagnostics),
            rss=tuple(self.rss),
            rate=next(iter(self.rates)) if len(self.rates) == 1 else None,
        )
