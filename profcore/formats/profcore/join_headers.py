"""Joins the processes, libraries, windows and diagnostics of a file's chunks."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterable

from attrs import evolve

from profcore.model.tables import Tables
from profcore.model.values import Diagnostic, Library, Process, Window


class Headers:
    def __init__(self) -> None:
        self.processes: dict[int, Process] = {}
        self._libraries: dict[tuple[str, str | None], Library] = {}
        self._windows: dict[Hashable, Window] = {}
        self._diagnostics: list[tuple[Diagnostic, ...]] = []
        self._rate = 0

    def add(self, header: Tables) -> None:
        for process in header.processes:
            if process.parent_id is None and (earlier := self.processes.get(process.id)):
                process = evolve(process, parent_id=earlier.parent_id)
            self.processes[process.id] = process
        for library in header.libraries:
            known = self._libraries.setdefault(key := (library.path, library.build_id), library)
            if known != library:
                self._libraries[key] = evolve(known, pids=(*sorted({*known.pids, *library.pids}),))
        self._add_windows(header.windows)
        self._diagnostics.append(header.diagnostics)
        self._rate = max(self._rate, header.rate or 0)

    def _add_windows(self, windows: tuple[Window, ...]) -> None:
        """Twins count from the one that ends last, which is the one that a later chunk repeats."""
        rows = sorted(range(len(windows)), key=lambda row: -windows[row].end_ns)
        by_end = map(windows.__getitem__, rows)
        keys = _numbered((w.process.id, w.start_ns, w.name, w.tid, w.task_scope) for w in by_end)
        for row, key in sorted(zip(rows, keys, strict=True)):
            self._windows[key] = windows[row]

    def onto(self, tables: Tables) -> Tables:
        """`tables` with all that was added, and each process as it was last recorded."""
        windows = sorted(self._windows.values(), key=lambda window: window.start_ns)
        tables = evolve(
            tables,
            processes=tuple(self.processes.values()),
            libraries=tuple(self._libraries.values()),
            windows=tuple(windows),
            diagnostics=self._summed([window.start_ns for window in windows]),
            rate=self._rate or None,
        )
        return tables.map_processes(lambda process: self.processes[process.id])

    def _summed(self, starts: list[int]) -> tuple[Diagnostic, ...]:
        """Losses stay apart by window, so that a filter can tell whose they are."""

        def kind(d: Diagnostic) -> Hashable:
            window = None if d.start_ns is None else bisect_right(starts, d.start_ns)
            return d.code, d.stage, d.message, d.process and d.process.id, d.library, window

        sums: dict[Hashable, Diagnostic] = {}
        for diagnostics in self._diagnostics:
            for key, new in zip(_numbered(map(kind, diagnostics)), diagnostics, strict=True):
                sums[key] = _sum(sums[key], new) if key in sums else new
        return tuple(sums.values())


def _numbered(keys: Iterable[Hashable]) -> list[tuple[Hashable, int]]:
    """Keeps the equal keys of one chunk apart."""
    seen: Counter[Hashable] = Counter()
    numbered = []
    for key in keys:
        seen[key] += 1
        numbered.append((key, seen[key]))
    return numbered


def _sum(a: Diagnostic, b: Diagnostic) -> Diagnostic:
    def known(*values: int | None) -> list[int]:
        return [value for value in values if value is not None]

    weights = known(a.weight_ns, b.weight_ns)
    return evolve(
        a,
        count=a.count + b.count,
        weight_ns=sum(weights) if weights else None,
        start_ns=min(known(a.start_ns, b.start_ns), default=None),
        end_ns=max(known(a.end_ns, b.end_ns), default=None),
    )
