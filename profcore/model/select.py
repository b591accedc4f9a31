"""Narrows a profile to some of its samples. The tables of frames and stacks stay shared."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

from attrs import evolve

from profcore.model.context import Context
from profcore.model.heap import PEAK, with_heap_events
from profcore.model.reach import Reach, ancestors
from profcore.model.rss import clipped
from profcore.model.series import FREES, Series
from profcore.model.spans import Span, holds, overlaps, union
from profcore.model.tables import Tables
from profcore.model.values import Diagnostic, Process, State, Window

_Reach = tuple[int, bool, bool, int | None, int | None]
"""What windows cover: a process's id, its children too, waiting too, a thread, a task scope."""


def select_windows(tables: Tables, windows: Iterable[Window]) -> Tables:
    """The samples that any of `windows` covers, each once, with those windows alone.

    It visits only the samples in the windows' spans, however many windows overlap there.
    """
    windows = tuple(windows)
    by_reach: dict[_Reach, list[Span]] = defaultdict(list)
    for w in windows:
        reach = (w.process.id, w.children, w.mode != "cpu", w.tid, w.task_scope)
        by_reach[reach].append((w.start_ns, w.end_ns))
    by_reach = {reach: union(spans) for reach, spans in by_reach.items()}
    anywhere = union(span for spans in by_reach.values() for span in spans)
    processes = {process.id: process for process in tables.processes}

    @cache
    def spans_of(index: int) -> list[list[Span]]:
        reaches = _reaches(tables.contexts[index], processes)
        return [by_reach[reach] for reach in reaches if reach in by_reach]

    def narrow(series: Series) -> Series:
        if series.name == FREES:  # Any thread may free a block.
            return series
        times, contexts = series.time_ns, series.context
        rows = []
        for start, end in anywhere if series else ():
            for row in range(bisect_right(times, start), bisect_right(times, end)):
                for spans in spans_of(contexts[row]):
                    if len(by_reach) == 1 or holds(spans, times[row]):
                        rows.append(row)
                        break
        return series.take(rows)

    def concerns(loss: Diagnostic) -> bool:
        if loss.start_ns is None or loss.end_ns is None:
            return True
        return overlaps(anywhere, loss.start_ns, loss.end_ns)

    diagnostics = tuple(filter(concerns, tables.diagnostics))
    covered = Reach(tables, windows)
    rss = tuple(part for track in tables.rss for part in clipped(track, covered.of(track.process)))
    tables = evolve(tables.map_series(narrow), windows=windows, diagnostics=diagnostics, rss=rss)
    return tables if tables.find(PEAK) is None else with_heap_events(tables)


def select_contexts(tables: Tables, keep: Callable[[Context], bool]) -> Tables:
    """The samples whose context passes `keep`."""

    def narrow(series: Series) -> Series:
        used = set(series.context)
        kept = {index for index in used if keep(tables.contexts[index])}
        return series if kept == used else series.of_contexts(kept)

    return tables.map_series(narrow)


def select_processes(tables: Tables, keep: Callable[[Process], bool]) -> Tables:
    """The samples, windows and diagnostics that concern the processes that pass `keep`."""
    processes = {process.id: process for process in tables.processes}
    kept = [process for process in tables.processes if keep(process)]
    own = {process.id for process in kept}
    above = {ancestor for process in kept for ancestor in ancestors(process, processes)}
    return evolve(
        select_contexts(tables, lambda context: keep(context.process)),
        windows=tuple(
            w
            for w in tables.windows
            if w.process.id in own or (w.children and w.process.id in above)
        ),
        diagnostics=tuple(d for d in tables.diagnostics if d.process is None or keep(d.process)),
        rss=tuple(track for track in tables.rss if keep(track.process)),
    )


def _reaches(context: Context, processes: Mapping[int, Process]) -> Iterator[_Reach]:
    """Every kind of window that covers `context`."""
    own = context.process.id
    owners = [(own, False), (own, True)]
    owners += [(ancestor, True) for ancestor in ancestors(context.process, processes)]
    for owner, children in owners:
        for waiting in (True, False) if context.state is State.RUNNING else (True,):
            for tid in {None, context.tid, context.caller_tid}:
                for scope in (None, *context.task_scopes):
                    yield owner, children, waiting, tid, scope
