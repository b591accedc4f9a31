"""Joins the profiles of different runs and hosts."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from attrs import evolve

from profcore.model.context import Context
from profcore.model.series import THREAD_TIME, Series, Unit
from profcore.model.tables import Tables, TablesBuilder
from profcore.model.trim import copy_series, sampled_frames
from profcore.model.values import Diagnostic, Library, Process, Window, joined_libraries

_STRIDE = 256
_STRIDES_IN_A_SLAB = 512


def merge_tables(parts: Iterable[Tables]) -> Tables:
    """One profile in which the processes and task scopes of each part get new numbers."""
    merger = _Merger()
    for part in parts:
        merger.add(part.located())
    return merger.finish()


def _interleave(parts: list[Series]) -> Series:
    """The samples of all parts in order of time, sorted a slab at a time to bound memory."""
    marks = sorted(time for part in parts for time in part.time_ns[::_STRIDE])
    merged = parts[0].take([])
    done = [0] * len(parts)
    for limit in [*marks[::_STRIDES_IN_A_SLAB], 2**63]:
        slab = Series()
        for index, part in enumerate(parts):
            end = bisect_right(part.time_ns, limit)
            _extend(slab, part, slice(done[index], end))
            done[index] = end
        _extend(merged, slab.in_time_order(), slice(None))
    return merged


def _extend(series: Series, source: Series, rows: slice) -> None:
    for column, more in zip(series.columns, source.columns, strict=True):
        column += more[rows]


class _Merger:
    def __init__(self) -> None:
        self.builder = TablesBuilder()
        self.series: dict[tuple[str, Unit], list[Series]] = defaultdict(list)
        self.processes: list[Process] = []
        self.libraries: list[Library] = []
        self.windows: list[Window] = []
        self.diagnostics: list[Diagnostic] = []
        self.rates: set[int | None] = set()
        self.sources: dict[str, dict[int, str | None]] = defaultdict(dict)
        self.private_sources: frozenset[str] = frozenset()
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
            self.series[series.name, series.unit].append(series)
        for window in part.windows:
            scope = None if window.task_scope is None else scopes[window.task_scope]
            self.windows.append(evolve(window, task_scope=scope))
        self.processes += part.processes
        self.libraries += part.libraries
        self.diagnostics += part.diagnostics
        self.rates.add(part.rate)
        self._add_sources(part)

    def _add_sources(self, part: Tables) -> None:
        """The file may have changed between runs, so a line's text must be that of every part."""
        self.private_sources |= part.private_sources
        for file, lines in part.sources.items():
            known = self.sources[file]
            for number, text in lines.items():
                if known.setdefault(number, text) != text:
                    known[number] = None
        for frame in map(part.frames.__getitem__, sampled_frames(part)):
            if frame.file and frame.line and frame.line not in part.sources.get(frame.file, ()):
                self.sources[frame.file][frame.line] = None

    def finish(self) -> Tables:
        series = sorted(map(_interleave, self.series.values()), key=lambda s: s.name != THREAD_TIME)
        return evolve(
            self.builder.tables(),
            series=tuple(series) or (Series(),),
            processes=tuple(self.processes),
            libraries=joined_libraries(self.libraries),
            windows=tuple(sorted(self.windows, key=lambda window: window.start_ns)),
            diagnostics=tuple(self.diagnostics),
            rate=next(iter(self.rates)) if len(self.rates) == 1 else None,
            sources={
                file: texts
                for file, lines in self.sources.items()
                if (texts := {number: text for number, text in lines.items() if text is not None})
            },
            private_sources=self.private_sources,
        )
