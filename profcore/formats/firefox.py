"""The processed format of the Firefox Profiler, at version 55, which later readers upgrade."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from profcore.model.series import Unit
from profcore.model.tables import ROOT
from profcore.model.values import Frame, FrameKind, Library, Process, State, Window
from profcore.views.functions import Function
from profcore.views.stacks import NO_SAMPLES, STATE_NOTES, Stacks
from profcore.views.text import printable

_CATEGORIES: dict[FrameKind | State, tuple[str, str]] = {
    FrameKind.NOTE: ("Other", "grey"),
    FrameKind.PYTHON: ("Python", "yellow"),
    FrameKind.NATIVE: ("Native", "blue"),
    FrameKind.KERNEL: ("Kernel", "orange"),
    State.WAITING: ("Waiting", "lightblue"),
    State.GIL: ("GIL", "red"),
}
_CATEGORY_NUMBERS = {key: number for number, key in enumerate(_CATEGORIES)}
_NOTE_STATES = {name: state for state, name in STATE_NOTES.items()}
_WINDOW_SCHEMA = {
    "name": "Window",
    "display": ["marker-chart", "marker-table", "timeline-overview"],
    "fields": [{"key": "mode", "label": "Mode", "format": "string"}],
}
_LIBRARY_RESOURCE = 1
_INTERVAL_PHASE = 1

_Json = dict[str, Any]


def render(stacks: Stacks) -> Iterator[bytes]:
    tables = stacks.tables
    starts = [window.start_ns for window in tables.windows]
    start_ns = min([*starts, *tables.samples.time_ns[:1]], default=0)
    libraries = {library.path: library for library in tables.libraries}
    for frame in stacks.frames:
        if frame.library and frame.library not in libraries:
            libraries[frame.library] = Library(frame.library, None, ())
    head = {"meta": _meta(stacks, start_ns), "libs": list(map(_library, libraries.values()))}
    yield f'{_dumps(head)[:-1]},"threads":['.encode()

    rows: dict[tuple[Process, int], Sequence[int]] = dict(stacks.rows_by_thread())
    windows = defaultdict(list)
    for window in tables.windows:
        windows[window.process, window.tid or window.process.pid].append(window)
    threads = list({**rows, **windows}) or [(Process(0, 0, None, "", NO_SAMPLES), 0)]
    pids = Counter(process.pid for process in {process for process, _ in threads})
    tids = Counter(tid for _, tid in threads)
    library_numbers = {path: number for number, path in enumerate(libraries)}
    for count, key in enumerate(threads):
        process, tid = key
        own_rows = rows.get(key, ())
        unsampled = f"Thread {tid}" if rows else NO_SAMPLES
        thread = {
            "name": stacks.thread_name(own_rows) if own_rows else unsampled,
            "isMainThread": tid == process.pid,
            # The viewer tells threads and processes apart by these alone.
            "pid": str(process.pid) if pids[process.pid] == 1 else f"{process.pid}.{process.id}",
            "tid": tid if tids[tid] == 1 else f"{tid}.{process.id}",
            "processName": printable(process.worker or process.command, 200),
            "processType": "default",
            "processStartupTime": 0,
            "processShutdownTime": None,
            "registerTime": 0,
            "unregisterTime": None,
            "pausedRanges": [],
            **_ThreadTables(stacks, library_numbers, start_ns).build(own_rows, windows[key]),
        }
        yield b"," * (count > 0) + _dumps(thread).encode()
    yield b"]}\n"


def _dumps(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _meta(stacks: Stacks, start_ns: int) -> _Json:
    return {
        "version": 31,
        "preprocessedProfileVersion": 55,
        "product": f"profcore: {stacks.title}",
        "interval": 1000 / (stacks.tables.rate or 1000),
        "startTime": start_ns / 1e6,
        "processType": 0,
        "stackwalk": 1,
        # Otherwise the viewer would ask Mozilla's symbol server about the libraries.
        "symbolicated": True,
        "sourceCodeIsNotOnSearchfox": True,
        "categories": [
            {"name": name, "color": color, "subcategories": ["Other"]}
            for name, color in _CATEGORIES.values()
        ],
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "\N{MICRO SIGN}s"},
        "markerSchema": [_WINDOW_SCHEMA],
    }


def _library(library: Library) -> _Json:
    path = printable(library.path)
    name = path.rpartition("/")[2]
    names = {"name": name, "debugName": name, "path": path, "debugPath": path}
    return {**names, "arch": "", "breakpadId": "", "codeId": library.build_id}


def _table(rows: Sequence[Sequence[object]], columns: str, **constants: object) -> _Json:
    """The format keeps a list for each column."""
    table: _Json = {name: [row[n] for row in rows] for n, name in enumerate(columns.split())}
    return (
        table | {k: [value] * len(rows) for k, value in constants.items()} | {"length": len(rows)}
    )


class _ThreadTables:
    def __init__(self, stacks: Stacks, library_numbers: Mapping[str, int], start_ns: int) -> None:
        self.stacks, self.library_numbers, self.start_ns = stacks, library_numbers, start_ns
        self.strings: dict[str, int] = defaultdict(lambda: len(self.strings))
        self.frames: dict[tuple[int, int], int] = defaultdict(lambda: len(self.frames))
        """By their index, and how deep they are inlined."""
        self.functions: dict[Function, int] = defaultdict(lambda: len(self.functions))
        self.resources: dict[str, int] = defaultdict(lambda: len(self.resources))
        self.files: dict[Function, str | None] = {}

    def build(self, rows: Sequence[int], windows: list[Window]) -> _Json:
        """Each table fills those after it."""
        stacks = self.stacks
        leaves = stacks.leaves(rows)
        nodes = stacks.tree.nodes_under(set(leaves))
        numbers: dict[int, int | None] = {node: number for number, node in enumerate(nodes)}
        numbers[ROOT] = None
        depths = {ROOT: -1}
        for node in nodes:
            is_inlined = stacks.frames[stacks.node_frame[node]].inlined
            depths[node] = depths[stacks.node_parent[node]] + 1 if is_inlined else 0
        return {
            "samples": self._samples(rows) | {"stack": [numbers[leaf] for leaf in leaves]},
            "stackTable": {
                "prefix": [numbers[stacks.node_parent[node]] for node in nodes],
                "frame": [self.frames[stacks.node_frame[node], depths[node]] for node in nodes],
                "length": len(nodes),
            },
            "frameTable": _table(
                [(*self._frame(stacks.frames[index]), depth) for index, depth in self.frames],
                "func category line inlineDepth",
                address=-1,
                subcategory=0,
                nativeSymbol=None,
                innerWindowID=0,
                column=None,
            ),
            "funcTable": _table(
                list(map(self._function, self.functions)),
                "name isJS resource fileName lineNumber",
                relevantForJS=False,
                columnNumber=None,
            ),
            "resourceTable": _table(
                list(map(self._resource, self.resources)),
                "lib name",
                host=None,
                type=_LIBRARY_RESOURCE,
            ),
            "nativeSymbols": _table([], "libIndex address name functionSize"),
            "markers": _table(
                list(map(self._marker, windows)),
                "name startTime endTime data",
                phase=_INTERVAL_PHASE,
                category=0,
            ),
            "stringArray": list(map(printable, self.strings)),
        }

    def _samples(self, rows: Sequence[int]) -> _Json:
        """The viewer draws time from a sample onwards, so a sample of time is put at its start."""
        samples, contexts = self.stacks.samples, self.stacks.tables.contexts
        ends, weights = samples.time_ns, samples.weight
        if samples.unit is not Unit.SECONDS:
            return {
                "time": [(ends[row] - self.start_ns) / 1e6 for row in rows],
                "weight": [weights[row] for row in rows],
                "weightType": "bytes" if samples.unit is Unit.BYTES else "samples",
                "length": len(rows),
            }
        running = State.RUNNING
        cpu = [weights[r] // 1000 * (contexts[samples.context[r]].state is running) for r in rows]
        times = []
        previous_end = start_ns = self.start_ns
        for row in rows:
            start = ends[row] - weights[row]
            times.append(((start if start > previous_end else previous_end) - start_ns) / 1e6)
            previous_end = ends[row]
        return {
            "time": times,
            "weight": [weights[row] / 1e6 for row in rows],
            "threadCPUDelta": [0, *cpu][:-1],
            "weightType": "tracing-ms",
            "length": len(rows),
        }

    def _frame(self, frame: Frame) -> tuple[object, ...]:
        function = Function.of(frame)
        state = _NOTE_STATES.get(frame.name) if frame.kind is FrameKind.NOTE else None
        # A function has one file here, but its code may include another.
        line = frame.line if self.files.setdefault(function, frame.file) == frame.file else None
        return self.functions[function], _CATEGORY_NUMBERS[state or frame.kind], line

    def _function(self, function: Function) -> tuple[object, ...]:
        is_python = function.kind is FrameKind.PYTHON
        resource = self.resources[function.path] if function.path and not is_python else -1
        file = self.files[function]
        name = self.strings[function.name]
        return name, is_python, resource, self.strings[file] if file else None, function.line

    def _resource(self, path: str) -> tuple[object, ...]:
        return self.library_numbers[path], self.strings[path.rpartition("/")[2]]

    def _marker(self, window: Window) -> tuple[object, ...]:
        start, end = ((time - self.start_ns) / 1e6 for time in (window.start_ns, window.end_ns))
        data = {"type": "Window", "mode": window.mode}
        return self.strings[window.name or "Window"], start, end, data
