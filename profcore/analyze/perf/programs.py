"""Which program a pid was running at a given time, with its mappings and thread names."""

from __future__ import annotations

import os
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeVar

from profcore.analyze.perf.records import Birth, Change, Mapping, Naming

_time = attrgetter("time_ns")
_Timed = TypeVar("_Timed", bound=Change)
_MAX_ANCESTORS = 256
_NAME_LIMIT = 15


class Program(NamedTuple):
    """A process from its fork or exec to the next exec."""

    pid: int
    start_ns: int


class Programs:
    """Changes may be added in any order: every answer is worked out from their times."""

    def __init__(self) -> None:
        self._starts: dict[int, list[Birth | Naming]] = defaultdict(list)
        self._mappings: dict[int, list[Mapping]] = defaultdict(list)
        self._names: dict[int, list[Birth | Naming]] = defaultdict(list)

    def add(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if isinstance(change, Mapping):
                insort(self._mappings[change.pid], change, key=_time)
                continue
            insort(self._names[change.tid], change, key=_time)
            if change.is_exec if isinstance(change, Naming) else change.pid != change.parent_pid:
                insort(self._starts[change.pid], change, key=_time)

    def at(self, pid: int, time_ns: int) -> Program:
        start = _latest(self._starts.get(pid, ()), time_ns)
        return Program(pid, start.time_ns if start else 0)

    def birth(self, program: Program) -> Birth | None:
        """The fork that made its process."""
        starts = self._starts.get(program.pid, [])
        index = bisect_right(starts, program.start_ns, key=_time)
        earlier = reversed(starts[max(index - _MAX_ANCESTORS, 0) : index])
        return next((start for start in earlier if isinstance(start, Birth)), None)

    def lineage(self, program: Program) -> list[Program]:
        """`program` and all that it came from by exec or fork, nearest first."""
        line = [program]
        while len(line) < _MAX_ANCESTORS:
            start = _latest(self._starts.get(line[-1].pid, ()), line[-1].start_ns)
            if start is None:
                break
            pid = start.parent_pid if isinstance(start, Birth) else start.pid
            line.append(self.at(pid, max(start.time_ns - 1, 0)))
        return line

    def mapping_count(self, pid: int, time_ns: int) -> int:
        """A number that changes whenever a program maps more code."""
        return bisect_right(self._mappings.get(pid, ()), time_ns, key=_time)

    def mappings(self, pid: int, time_ns: int) -> list[Mapping]:
        """All code that the program had mapped by then, latest first."""
        found: list[Mapping] = []
        for _ in range(_MAX_ANCESTORS):
            start = _latest(self._starts.get(pid, ()), time_ns)
            own = self._mappings.get(pid, [])
            first = bisect_left(own, start.time_ns if start else 0, key=_time)
            found += reversed(own[first : self.mapping_count(pid, time_ns)])
            if not isinstance(start, Birth):
                break
            pid, time_ns = start.parent_pid, start.time_ns - 1
        return found

    def thread_name(self, tid: int, time_ns: int) -> str:
        for _ in range(_MAX_ANCESTORS):
            change = _latest(self._names.get(tid, ()), time_ns)
            if isinstance(change, Naming):
                return change.name
            if change is None:
                break
            tid, time_ns = change.parent_tid, change.time_ns - 1
        return "[unknown]"

    def command(self, program: Program) -> str:
        """The kernel's name for it, completed from its executable's where that was cut short."""
        name = self.thread_name(program.pid, program.start_ns)
        own = self._mappings.get(program.pid, [])
        first = bisect_left(own, program.start_ns, key=_time)
        if len(name) == _NAME_LIMIT and first < len(own):
            executable = os.path.basename(own[first].path)
            if executable.startswith(name):
                return executable
        return name


def _latest(changes: Sequence[_Timed], time_ns: int) -> _Timed | None:
    index = bisect_right(changes, time_ns, key=_time)
    return changes[index - 1] if index else None
