"""The `.profcore` format, which docs/format.md describes."""

from __future__ import annotations

import io
import os
from array import array
from collections.abc import Callable
from itertools import accumulate, chain, islice
from operator import lt, sub
from typing import IO, Any, TypeVar

from attrs import evolve, frozen

from profcore.errors import FormatError
from profcore.formats.profcore.records import Damaged, decode, encode
from profcore.formats.profcore.sections import SectionReader, SectionWriter
from profcore.model.context import GIL_HOLDER, TASK, Context, as_pairs
from profcore.model.series import TASK_TIME, THREAD_TIME, Series, Unit
from profcore.model.tables import ROOT, Tables
from profcore.model.trim import trimmed
from profcore.model.values import Diagnostic, Frame, Library, Process, State, Window

_T = TypeVar("_T")

_UNIT_NAMES = {Unit.SECONDS: "nanoseconds", Unit.BYTES: "bytes", Unit.COUNT: "count"}
_UNITS = {name: unit for unit, name in _UNIT_NAMES.items()}


@frozen
class _Event:
    name: str
    unit: str
    """Any word that is not in `_UNITS`, such as `faults`, is a count."""


@frozen
class _Context:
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

    @classmethod
    def of(cls, c: Context) -> _Context:
        labels = dict(c.pairs)
        task, holder = labels.pop(TASK, None), labels.pop(GIL_HOLDER, None)
        where = c.process, c.tid, c.thread_name, c.state, c.complete
        return cls(*where, task, c.task_scopes, holder, tuple(labels.items()))

    def context(self) -> Context:
        if any(len(pair) != 2 for pair in self.labels):
            raise Damaged("a label is not a name and a value")
        labels = {pair[0]: pair[1] for pair in self.labels}
        pairs = as_pairs({**labels, TASK: self.task, GIL_HOLDER: self.gil_holder})
        where = self.process, self.tid, self.thread_name, self.state, self.complete
        return Context(*where, pairs, self.task_scopes)


@frozen
class _Source:
    file: str
    lines: tuple[int, ...]
    texts: tuple[str, ...]
    owner_only: bool = False


def to_bytes(tables: Tables) -> bytes:
    tables = trimmed(tables)
    writer = SectionWriter()
    writer.json(
        {
            "processes": encode(Process, tables.processes),
            "libraries": encode(Library, tables.libraries),
            "windows": encode(Window, tables.windows),
            "diagnostics": encode(Diagnostic, tables.diagnostics),
            "rate": tables.rate,
        }
    )
    sources = [
        _Source(file, tuple(lines), tuple(lines.values()), file in tables.private_sources)
        for file, lines in tables.sources.items()
    ]
    events = [series for series in tables.series if series.is_event]
    writer.json(
        {
            "frames": encode(Frame, tables.frames),
            "contexts": encode(_Context, list(map(_Context.of, tables.contexts))),
            "events": encode(_Event, [_Event(e.name, _UNIT_NAMES[e.unit]) for e in events]),
            "first": tables.samples.name,
            "sources": encode(_Source, sources),
        }
    )
    writer.column(tables.node_parent)
    writer.column(tables.node_frame)
    times = [tables.find(name) or Series() for name in (THREAD_TIME, TASK_TIME)]
    for series in (*times, *events):
        steps = array("q", map(sub, series.time_ns, chain((0,), series.time_ns)))
        for column in (steps, series.weight, series.stack, series.context):
            writer.column(column)
    return b"".join(writer.chunks)


def from_bytes(data: bytes, name: str = "the data") -> Tables:
    """The profile in `data`. A FormatError calls it `name`."""
    return _guarded(_read_all, lambda: io.BytesIO(data), name)


def read_file(path: str | os.PathLike[str]) -> Tables:
    return _guarded(_read_all, lambda: open(path, "rb"), repr(os.fsdecode(path)))


def read_header(path: str | os.PathLike[str]) -> Tables:
    """The processes, libraries, windows and diagnostics of a file. The rest is not read."""
    return _guarded(_read_header, lambda: open(path, "rb"), repr(os.fsdecode(path)))


def _guarded(read: Callable[[SectionReader], _T], opener: Callable[[], IO[bytes]], name: str) -> _T:
    try:
        with opener() as stream:
            return read(SectionReader(stream, name))
    except Damaged as damage:
        raise FormatError(f"{name} is damaged: {damage}") from None
    except OSError as error:
        raise FormatError(f"cannot read {name}: {error.strerror}") from error
    except MemoryError:
        raise FormatError(f"{name} is too large for the memory that is available") from None


def _read_header(reader: SectionReader) -> Tables:
    header = reader.json()
    processes = decode(Process, header.get("processes"), {})
    by_id = {process.id: process for process in processes}
    if len(by_id) != len(processes):
        raise Damaged("two processes have the same id")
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


def _read_all(reader: SectionReader) -> Tables:
    tables = _read_header(reader)
    body = reader.json()
    contexts = decode(_Context, body.get("contexts"), {p.id: p for p in tables.processes})
    tables = evolve(
        _with_sources(tables, body.get("sources")),
        frames=decode(Frame, body.get("frames"), {}),
        contexts=[stored.context() for stored in contexts],
        node_parent=reader.column("i"),
        node_frame=reader.column("i"),
    )
    parents = tables.node_parent
    if len(parents) != len(tables.node_frame):
        raise Damaged("the columns of its stacks differ in length")
    if min(parents, default=ROOT) < ROOT or not all(map(lt, parents, range(len(parents)))):
        raise Damaged("a stack node does not come after its parent")
    _check_indexes(tables.node_frame, len(tables.frames), "frame")
    events = decode(_Event, body.get("events"), {})
    kinds = [(THREAD_TIME, Unit.SECONDS), (TASK_TIME, Unit.SECONDS)]
    kinds += ((event.name, _UNITS.get(event.unit, Unit.COUNT)) for event in events)
    stored = [_read_series(reader, tables, *kind) for kind in kinds]
    reader.expect_end()
    # The two series of time are always stored, even where the profile does not have them.
    first = next((s for s in stored if s.name == body.get("first", THREAD_TIME)), None)
    if first is None:
        raise Damaged("it names a series that it does not hold")
    others = [s for s in stored if s is not first and (s or s.is_event)]
    return evolve(tables, series=(first, *others))


def _with_sources(tables: Tables, table: Any) -> Tables:
    sources = decode(_Source, table, {})
    if any(len(source.lines) != len(source.texts) for source in sources):
        raise Damaged("a source file's lines and texts differ in number")
    return evolve(
        tables,
        sources={s.file: dict(zip(s.lines, s.texts, strict=True)) for s in sources},
        private_sources=frozenset(source.file for source in sources if source.owner_only),
    )


def _read_series(reader: SectionReader, tables: Tables, name: str, unit: Unit) -> Series:
    steps, weight, stack, context = map(reader.column, "qqii")
    if not len(steps) == len(weight) == len(stack) == len(context):
        raise Damaged("the columns of its samples differ in length")
    if min(islice(steps, 1, None), default=0) < 0:
        raise Damaged("its samples are not in order of time")
    if min(weight, default=0) < 0:
        raise Damaged("a sample has a negative weight")
    _check_indexes(stack, len(tables.node_frame), "stack")
    _check_indexes(context, len(tables.contexts), "context")
    try:
        return Series(name, unit, array("q", accumulate(steps)), weight, stack, context)
    except OverflowError:
        raise Damaged("a sample's time is out of range") from None


def _check_indexes(indexes: array[int], count: int, what: str) -> None:
    if indexes and not 0 <= min(indexes) <= max(indexes) < count:
        raise Damaged(f"it refers to a {what} that it does not hold")
