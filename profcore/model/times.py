"""Narrows a profile to a span of time, or moves it in time."""

from __future__ import annotations

from array import array
from bisect import bisect_right

from attrs import evolve

from profcore.model.heap import PEAK, heap_of, held_at, with_heap_events
from profcore.model.rss import clipped
from profcore.model.series import Series
from profcore.model.tables import Tables
from profcore.model.values import Diagnostic, Window


def start_of(tables: Tables) -> int:
    starts = [series.time_ns[0] for series in tables.series if series and not series.is_hidden]
    return min(starts + [window.start_ns for window in tables.windows], default=0)


def end_of(tables: Tables) -> int:
    ends = [series.time_ns[-1] for series in tables.series if series and not series.is_hidden]
    return max(ends + [window.end_ns for window in tables.windows], default=0)


def clipped_windows(tables: Tables, since_ns: int, until_ns: int) -> tuple[Window, ...]:
    """The earlier calls that a window stands for count where it ends."""

    def clip(w: Window) -> Window:
        if w.end_ns > until_ns:
            w = evolve(w, end_ns=until_ns, calls=1, folded_ns=0)
        return evolve(w, start_ns=since_ns) if w.start_ns < since_ns else w

    return tuple(clip(w) for w in tables.windows if w.end_ns > since_ns and w.start_ns < until_ns)


def select_span(tables: Tables, since_ns: int, until_ns: int) -> Tables:
    """The samples with `since_ns < time_ns <= until_ns`, and the blocks that were live at first."""
    heap = heap_of(tables)

    def narrow(series: Series) -> Series:
        times = series.time_ns
        part = series.part(bisect_right(times, since_ns), bisect_right(times, until_ns))
        if series is not heap:
            return part
        held = held_at(tables, since_ns)
        held.extend(part)
        return held

    def concerns(d: Diagnostic) -> bool:
        is_undated = d.start_ns is None or d.end_ns is None
        return is_undated or ((d.end_ns or 0) > since_ns and (d.start_ns or 0) <= until_ns)

    narrowed = evolve(
        tables.map_series(narrow),
        windows=clipped_windows(tables, since_ns, until_ns) if since_ns < until_ns else (),
        diagnostics=tuple(filter(concerns, tables.diagnostics)),
        rss=tuple(part for track in tables.rss for part in clipped(track, [(since_ns, until_ns)])),
    )
    return narrowed if tables.find(PEAK) is None else with_heap_events(narrowed)


def shifted(tables: Tables, shift_ns: int) -> Tables:
    if not shift_ns:
        return tables

    def later(time_ns: int | None) -> int | None:
        return time_ns and time_ns + shift_ns

    return evolve(
        tables.map_series(
            lambda s: evolve(s, time_ns=array("q", (t + shift_ns for t in s.time_ns)))
        ),
        windows=tuple(
            evolve(w, start_ns=w.start_ns + shift_ns, end_ns=w.end_ns + shift_ns)
            for w in tables.windows
        ),
        rss=tuple(evolve(t, time_ns=tuple(n + shift_ns for n in t.time_ns)) for t in tables.rss),
        diagnostics=tuple(
            evolve(d, start_ns=later(d.start_ns), end_ns=later(d.end_ns))
            for d in tables.diagnostics
        ),
    )
