"""What the sections of a `.profcore` file hold, and the checks on it, in either version."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from attrs import frozen

from profcore.formats.profcore.records import Damaged, decode
from profcore.model.columns import has_negative, is_sorted
from profcore.model.context import GIL_HOLDER, TASK, Context, as_pairs
from profcore.model.series import TASK_TIME, THREAD_TIME, Series, Unit
from profcore.model.tables import Tables
from profcore.model.values import Diagnostic, Library, Process, RssTrack, State, Window

_UNIT_NAMES = {Unit.SECONDS: "nanoseconds", Unit.BYTES: "bytes", Unit.COUNT: "count"}
_UNITS = {name: unit for unit, name in _UNIT_NAMES.items()}


@frozen
class StoredSeries:
    name: str
    unit: str
    """Any word that is not in `_UNITS`, such as `faults`, is a count."""
    extra_columns: int = 0

    @classmethod
    def of(cls, series: Series) -> StoredSeries:
        return cls(series.name, _UNIT_NAMES[series.unit], len(series.extra))

    @property
    def key(self) -> tuple[str, Unit]:
        is_time = self.name in (THREAD_TIME, TASK_TIME)
        return self.name, Unit.SECONDS if is_time else _UNITS.get(self.unit, Unit.COUNT)


@frozen
class StoredContext:
    """Two labels have columns of their own."""

    process: Process
    tid: int
    thread_name: str
    state: State = State.RUNNING
    complete: bool = True
    task: str | None = None
    task_scopes: tuple[int, ...] = ()
    gil_holder: str | None = None
    labels: tuple[tuple[str, ...], ...] = ()
    caller_tid: int | None = None

    @classmethod
    def of(cls, c: Context) -> StoredContext:
        labels = dict(c.pairs)
        task, holder = labels.pop(TASK, None), labels.pop(GIL_HOLDER, None)
        where = c.process, c.tid, c.thread_name, c.state, c.complete
        return cls(*where, task, c.task_scopes, holder, tuple(labels.items()), c.caller_tid)

    def context(self) -> Context:
        if any(len(pair) != 2 for pair in self.labels):
            raise Damaged("a label is not a name and a value")
        labels = {pair[0]: pair[1] for pair in self.labels}
        pairs = as_pairs({**labels, TASK: self.task, GIL_HOLDER: self.gil_holder})
        where = self.process, self.tid, self.thread_name, self.state, self.complete
        return Context(*where, pairs, self.task_scopes, self.caller_tid)


@frozen
class StoredSource:
    file: str
    lines: tuple[int, ...]
    texts: tuple[str, ...]
    owner_only: bool = False
    unproved: tuple[int, ...] = ()
    """Lines whose text, wherever else it stands, may not be what ran."""


def decode_header(header: dict[str, Any], known: Mapping[int, Process]) -> Tables:
    """Its windows and diagnostics may refer to the `known` processes."""
    processes = decode(Process, header.get("processes"), {})
    new = {process.id: process for process in processes}
    if len(new) != len(processes):
        raise Damaged("two processes have the same id")
    by_id = ChainMap(new, known)  # type: ignore[arg-type]
    windows = decode(Window, header.get("windows"), by_id)
    if any(w.mode not in ("cpu", "wall") or w.end_ns < w.start_ns for w in windows):
        raise Damaged("a window has an unknown mode or ends before it starts")
    rate = header.get("rate")
    if rate is not None and (type(rate) is not int or not 0 < rate < 2**32):
        raise Damaged("its rate is not a positive number")
    return Tables(
        processes=processes,
        libraries=decode(Library, header.get("libraries"), by_id),
        windows=windows,
        diagnostics=decode(Diagnostic, header.get("diagnostics"), by_id),
        rate=rate,
    )


def decode_contexts(table: object, processes: Mapping[int, Process]) -> list[Context]:
    return [stored.context() for stored in decode(StoredContext, table, processes)]


def decode_sources(table: object) -> tuple[StoredSource, ...]:
    sources = decode(StoredSource, table, {})
    if any(len(source.lines) != len(source.texts) for source in sources):
        raise Damaged("a source file's lines and texts differ in number")
    return sources


def decode_rss(table: object, processes: Mapping[int, Process]) -> tuple[RssTrack, ...]:
    tracks = decode(RssTrack, table or {}, processes)
    if any(not 0 < len(track.time_ns) == len(track.size) for track in tracks):
        raise Damaged("the times and sizes of a resident set differ in number")
    return tracks


def check_series(series: Series) -> None:
    if len(set(map(len, series.columns))) > 1:
        raise Damaged("the columns of its samples differ in length")
    if not is_sorted(series.time_ns):
        raise Damaged("its samples are not in order of time")
    if any(map(has_negative, (series.weight, *series.extra))):
        raise Damaged("a sample has a negative weight")
