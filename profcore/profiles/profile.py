"""A finished profile, and the questions that it answers."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

from attrs import evolve, frozen

from profcore.errors import ConfigError
from profcore.formats.destination import Destination
from profcore.formats.profcore.file import from_bytes, to_bytes
from profcore.formats.report import Options, Style, report
from profcore.formats.report.style import checked_width
from profcore.formats.save import save, with_masked_commands
from profcore.model.context import GIL_HOLDER, TASK
from profcore.model.heap import EVENTS, heap_of, without_heap
from profcore.model.recount import recounted
from profcore.model.select import select_contexts, select_processes, select_windows
from profcore.model.series import TASK_TIME, Series, Unit
from profcore.model.tables import Tables
from profcore.model.times import end_of, select_span
from profcore.model.values import Diagnostic, Frame, Library, Process, Sample, State, Window
from profcore.options.own_imports import own_imports
from profcore.options.times import Duration, Moment, TimeFilter
from profcore.profiles.merge import merge_tables
from profcore.profiles.once import Once
from profcore.profiles.rows import as_columns, rows
from profcore.profiles.samples import Samples
from profcore.views.calltree import own_by_frame
from profcore.views.hotspots import Hotspot
from profcore.views.own import Names
from profcore.views.python_only import without_native
from profcore.views.units import check_seconds


@frozen(eq=False, repr=False)
class Profile:
    """Get one from a window, from `load` or from `merge`: the constructor is private."""

    _get_tables: Callable[[], Tables]
    _whole: Profile | None = None
    """For an event of the heap, what it was taken from: other windows have another peak."""

    @classmethod
    def _deferred(cls, build: Callable[[], Tables]) -> Profile:
        return cls(Once(build))

    @classmethod
    def _of(cls, tables: Tables) -> Profile:
        return cls._deferred(lambda: tables)

    @classmethod
    def _from_bytes(cls, data: bytes) -> Profile:
        """Pickles that users have stored name this."""
        return cls._of(from_bytes(data, "the pickled profile"))

    @property
    def _tables(self) -> Tables:
        return self._get_tables()

    @cached_property
    def samples(self) -> Sequence[Sample]:
        """In order of time."""
        return Samples(self._tables)

    @property
    def processes(self) -> tuple[Process, ...]:
        return self._tables.processes

    @property
    def libraries(self) -> tuple[Library, ...]:
        return self._tables.libraries

    @property
    def windows(self) -> tuple[Window, ...]:
        return self._tables.windows

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self._tables.diagnostics

    @property
    def events(self) -> tuple[str, ...]:
        """The names of all that was measured besides time, for `event`."""
        return tuple(series.name for series in self._tables.series if series.is_event)

    @property
    def unit(self) -> str:
        """That of weights and totals: `seconds`, `bytes` or `count`."""
        return self._tables.samples.unit.value

    @property
    def mode(self) -> str:
        """`cpu`, `wall` or `mixed`. A mixed profile counts running time alone."""
        return self._tables.mode

    @property
    def duration_seconds(self) -> float:
        """The elapsed time during which a window was open."""
        return self._tables.duration_ns / 1e9

    @property
    def peak_rss(self) -> int | None:
        """In bytes, the largest resident set that any of its processes had, if that is known."""
        return self._tables.peak_rss

    def total(self, name: str | None = None, *, file: str | None = None) -> float:
        """The weight of all samples, or of those with a frame of that name, each counted once.

        `file` is the end of the path of the frame's source file or library.
        """
        tables, matches = self._tables, self._matcher(name, file)
        amount = tables.samples.unit.amount
        if name is None and file is None:
            return amount(sum(self._weights.values()))
        inside = set()
        for node in self._nodes:
            if tables.node_parent[node] in inside or matches(tables.node_frame[node]):
                inside.add(node)
        return amount(sum(weight for node, weight in self._weights.items() if node in inside))

    def self_total(self, name: str, *, file: str | None = None) -> float:
        """The weight of samples where it is the innermost Python frame, or else the leaf."""
        tables, matches = self._tables, self._matcher(name, file)
        own = own_by_frame(tables, self._weights)
        return tables.samples.unit.amount(sum(w for index, w in own.items() if matches(index)))

    def total_seconds(self, name: str | None = None, *, file: str | None = None) -> float:
        """As `total`, for a profile of time."""
        check_seconds(self.unit, "total_seconds()", "total()")
        return self.total(name, file=file)

    def self_seconds(self, name: str, *, file: str | None = None) -> float:
        """As `self_total`, for a profile of time."""
        check_seconds(self.unit, "self_seconds()", "self_total()")
        return self.self_total(name, file=file)

    def functions(self, *, plumbing: bool = False) -> list[Hotspot]:
        """A row for each function, by its own weight. Frames are folded away as in the report."""
        return rows(self._tables, self._weights, by_line=False, plumbing=plumbing)

    def lines(self, *, plumbing: bool = False) -> list[Hotspot]:
        """As `functions`, for each line of Python, and of native code that has line tables."""
        return rows(self._tables, self._weights, by_line=True, plumbing=plumbing)

    def to_dict(self) -> dict[str, list[Any]]:
        """Columns with a row for each sample, for `pandas.DataFrame` or `polars.DataFrame`."""
        return as_columns(self._tables)

    def filter(
        self,
        *,
        process: Process | int | None = None,
        pid: int | None = None,
        tid: int | None = None,
        window: Window | str | None = None,
        state: State | str | None = None,
        task: str | None = None,
        host: str | None = None,
        worker: str | None = None,
        labels: Mapping[str, str] | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        last: Duration | None = None,
        python_only: bool = False,
    ) -> Profile:
        """The samples that match every argument.

        `process` is a `Process` or its id. `window` is a `Window`, or a name for all of that name.
        `since` and `until` are times, or lengths of time before the profile's end, such as "10m".
        `last` is a length of time up to that end, or up to `until`. `python_only` keeps
        every sample, and drops the native and kernel frames from its stack.
        """
        if self._whole:
            whole = self._whole.filter(
                process=process, pid=pid, tid=tid, window=window, state=state, task=task,
                host=host, worker=worker, labels=labels, since=since, until=until, last=last,
                python_only=python_only,
            )  # fmt: skip
            return whole.event(self._tables.samples.name)
        if state is not None and state not in list(State):
            raise ConfigError(f"state must be one of {', '.join(State)}, not {state!r}")
        _check_type("process", process, Process | int, "a Process or its id")
        _check_type("window", window, Window | str, "a Window or a name")
        _check_type("pid", pid, int, "an int")
        _check_type("tid", tid, int, "an int")
        _check_type("labels", labels, Mapping, "a mapping of text to text")
        wanted = list((labels or {}).items())
        if not all(isinstance(text, str) for pair in wanted for text in pair):
            raise ConfigError(f"labels must be a mapping of text to text, not {labels!r}")
        named = {"tid": tid, "state": state, TASK: task}
        wanted += ((name, str(value)) for name, value in named.items() if value is not None)
        tables = self._tables
        if window is not None:
            tables = select_windows(tables, self._find_windows(window))
        if (times := TimeFilter(since, until, last)).is_given:
            tables = select_span(tables, *times.span(end_of(self._tables)))
        if any(value is not None for value in (process, pid, host, worker)):
            tables = select_processes(
                tables,
                lambda p: (
                    process in (None, p, p.id)
                    and pid in (None, p.pid)
                    and host in (None, p.host)
                    and worker in (None, p.worker)
                ),
            )
        if wanted:
            tables = select_contexts(
                without_heap(tables), lambda c: c.labels.items() >= set(wanted)
            )
        if dict(wanted).get("state", State.RUNNING) != State.RUNNING or GIL_HOLDER in dict(wanted):
            tables = _wall_only(tables)
        if python_only:
            tables = without_native(tables)
        return Profile._of(tables if tables is self._tables else recounted(tables))

    def tasks(self) -> Profile:
        """The wall time of asyncio tasks, each along its chain of awaits. It needs wall mode."""
        series = self._tables.find(TASK_TIME) or Series(TASK_TIME)
        return Profile._of(recounted(_wall_only(self._tables).only(series)))

    def event(self, name: str) -> Profile:
        """The samples of one of `events`, in its own unit."""
        series = self._tables.find(name)
        if series is None or not series.is_event:
            known = ", ".join(map(repr, self.events))
            remedy = f"it has {known}" if known else "record with perf=True, perf_flags='-e NAME'"
            if name in EVENTS and set(EVENTS).isdisjoint(self.events):
                remedy = "record with memory=True, or --memory"
            raise ConfigError(f"the profile has no event {name!r}: {remedy}")
        tables = recounted(self._tables.only(series))
        is_made = series.extra and heap_of(self._tables) is not None
        return evolve(Profile._of(tables), whole=self if is_made else None)

    def report(
        self,
        *,
        group_by: str | None = None,
        event: str | None = None,
        min_percent: float | None = None,
        limit: int = 10,
        own: Names = (),
        not_own: Names = (),
        python_only: bool = False,
        libraries: bool = False,
        plumbing: bool = False,
        full_names: bool = False,
        width: int | None = None,
        color: bool = False,
    ) -> str:
        """Your own lines, a call tree, the hottest functions, and the profile's quality.

        `group_by` gives a tree to each `process` or `window`, or to each value of a label such as
        `thread`. `event` shows one of `events` in place of time. The tree has all calls from
        `min_percent` on or, without that, those from 1% on that fit a screen. Tables end after
        `limit` rows. `own` and `not_own` name packages or paths that are yours, or not.
        `python_only` counts native time as its Python caller's.

        `libraries` shows the calls inside libraries, and `plumbing` also the interpreter's call
        machinery and idle threads. Lines fit `width`, or the terminal, unless `full_names` is set.
        """
        options = Options(group_by, min_percent, limit, own, not_own, libraries, plumbing)
        style = Style(color, width=checked_width(width), full_names=full_names)
        profile = self if event is None else self.event(event)
        if python_only:
            profile = profile.filter(python_only=True)
        with own_imports():
            return report(with_masked_commands(profile._tables), options, style)

    def save(
        self,
        path: Destination,
        format: str | None = None,
        *,
        plumbing: bool = False,
        source: bool = True,
    ) -> None:
        """Writes a file in `format`, or in the one that its suffix names, atomically.

        `path` may be an open binary file. `.profcore` and `.html` always hold the plumbing, and
        other formats if `plumbing` is set. `source=False` leaves out the text of source lines.
        """
        with own_imports():
            save(self._tables, path, format, plumbing=plumbing, source=source)

    def _repr_html_(self) -> str:
        """Notebooks show the viewer."""
        with own_imports():
            from profcore.formats.html.page import render_embedded

            return render_embedded(with_masked_commands(self._tables))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        with own_imports():
            return Profile._from_bytes, (to_bytes(self._tables),)

    def __repr__(self) -> str:
        series = self._tables.samples
        total = f"{self.total():.3f} s" if series.unit is Unit.SECONDS else f"{self.total():,}"
        what = series.name if series.is_event else self.mode
        return f"<Profile: {len(series):,} samples, {total}, {what}>"

    @cached_property
    def _weights(self) -> dict[int, int]:
        """By stack."""
        samples = self._tables.counted().samples
        weights: dict[int, int] = defaultdict(int)
        for stack, weight in zip(samples.stack, samples.weight, strict=True):
            weights[stack] += weight
        return weights

    @cached_property
    def _nodes(self) -> Sequence[int]:
        return self._tables.nodes_under(self._weights)

    @cached_property
    def _names(self) -> set[str]:
        tables = self._tables
        return {tables.frames[tables.node_frame[node]].name for node in self._nodes}

    def _matcher(self, name: str | None, file: str | None) -> Callable[[int], bool]:
        frames = self._tables.frames
        ending = None if file is None else os.fsdecode(file)
        return cache(lambda i: name in (None, frames[i].name) and _is_in(frames[i], ending))

    @cached_property
    def _window_index(self) -> dict[object, list[Window]]:
        index: dict[object, list[Window]] = defaultdict(list)
        for window in self.windows:
            index[window.name].append(window)
            index[_identity(window)].append(window)
        return index

    def _find_windows(self, window: Window | str) -> list[Window]:
        if isinstance(window, str):
            return self._window_index.get(window, [])
        twins = self._window_index.get(_identity(window), [])
        if window in twins:
            return [window]
        return twins or [window] * (window.process in self.processes)


def merge(profiles: Iterable[Profile]) -> Profile:
    """One profile from many. Processes of different profiles stay apart, whatever their pids."""
    return Profile._of(merge_tables(map(tables_of, profiles)))


def tables_of(profile: object) -> Tables:
    if not isinstance(profile, Profile):
        raise ConfigError(f"expected a Profile, not {profile!r}: profcore.load() reads a file")
    return profile._tables


def _check_type(name: str, value: object, expected: Any, wording: str) -> None:
    if value is not None and not isinstance(value, expected):
        raise ConfigError(f"{name} must be {wording}, not {value!r}")


def _is_in(frame: Frame, ending: str | None) -> bool:
    if ending is None:
        return True
    tail = "/" + ending.removeprefix("/")
    return any(path and f"/{path}".endswith(tail) for path in (frame.file, frame.library))


def _identity(window: Window) -> tuple[object, ...]:
    """What stays the same when a merge renumbers processes."""
    process = window.process
    return window.name, process.host, process.pid, window.start_ns, window.end_ns, window.tid


def _wall_only(tables: Tables) -> Tables:
    """Drops the CPU windows of a mixed profile, so that its waiting is counted."""
    if tables.mode != "mixed":
        return tables
    return evolve(tables, windows=tuple(w for w in tables.windows if w.mode == "wall"))
