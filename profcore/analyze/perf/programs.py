"""Which program a pid was running at a given time, with its mappings and thread names."""

from __future__ import annotations

import os
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeVar

from profcore.analyze.perf.records import Comm, Exit, Fork, Mapping, SideBand

_time = attrgetter("time_ns")
_Timed = TypeVar("_Timed", bound=SideBand)
_MAX_ANCESTORS = 256
_NAME_LIMIT = 15


class Program(NamedTuple):
    """A process from its fork or exec to the next exec."""

    pid: int
    start_ns: int


class Programs:
    """Records may be added in any order: every answer is worked out from their times."""

    def __init__(self) -> None:
        self._starts: dict[int, list[Fork | Comm]] = defaultdict(list)
        self._mappings: dict[int, list[Mapping]] = defaultdict(list)
        self._names: dict[int, list[Fork | Comm]] = defaultdict(list)
        self._exits: dict[int, list[Exit]] = defaultdict(list)
        self._collectors: list[Comm] = []

    def add(self, records: Iterable[SideBand]) -> None:
        for record in records:
            if isinstance(record, Mapping):
                insort(self._mappings[record.pid], record, key=_time)
                continue
            if isinstance(record, Exit):
                insort(self._exits[record.pid], record, key=_time)
                continue
            insort(self._names[record.tid], record, key=_time)
            if isinstance(record, Comm) and record.name == "profcore" and record.tid != record.pid:
                self._collectors.append(record)
            if record.is_exec if isinstance(record, Comm) else record.pid != record.parent_pid:
                insort(self._starts[record.pid], record, key=_time)

    def at(self, pid: int, time_ns: int) -> Program:
        start = _latest(self._starts.get(pid, ()), time_ns)
        return Program(pid, start.time_ns if start else 0)

    def end_ns(self, program: Program) -> int | None:
        """When its last thread ended, or its pid went to another program. None if unseen."""
        later = [
            s.time_ns for s in self._starts.get(program.pid, ()) if s.time_ns > program.start_ns
        ]
        exits = [
            exit
            for exit in self._exits.get(program.pid, ())
            if exit.time_ns > program.start_ns and not (later and exit.time_ns > later[0])
        ]
        if any(exit.tid == exit.pid for exit in exits):
            return exits[-1].time_ns
        return later[0] if later else None

    def with_collector(self) -> set[Program]:
        return {self.at(comm.pid, comm.time_ns) for comm in self._collectors}

    def fork(self, program: Program) -> Fork | None:
        """The fork that made its process."""
        starts = self._starts.get(program.pid, [])
        index = bisect_right(starts, program.start_ns, key=_time)
        earlier = reversed(starts[max(index - _MAX_ANCESTORS, 0) : index])
        return next((start for start in earlier if isinstance(start, Fork)), None)

    def ancestry(self, program: Program) -> list[Program]:
        """`program` and all that it came from by exec or fork, nearest first."""
        ancestry = [program]
        while len(ancestry) < _MAX_ANCESTORS:
            start = _latest(self._starts.get(ancestry[-1].pid, ()), ancestry[-1].start_ns)
            if start is None:
                break
            pid = start.parent_pid if isinstance(start, Fork) else start.pid
            ancestry.append(self.at(pid, max(start.time_ns - 1, 0)))
        return ancestry

    def mapping_count(self, pid: int, time_ns: int) -> int:
        """A number that changes whenever a program maps more code."""
        return bisect_right(self._mappings.get(pid, ()), time_ns, key=_time)

    def mappings(self, pid: int, time_ns: int) -> list[Mapping]:
        """All code that the program had mapped by then, latest first."""
        mappings: list[Mapping] = []
        for _ in range(_MAX_ANCESTORS):
            start = _latest(self._starts.get(pid, ()), time_ns)
            own = self._mappings.get(pid, [])
            first = bisect_left(own, start.time_ns if start else 0, key=_time)
            mappings += reversed(own[first : self.mapping_count(pid, time_ns)])
            if not isinstance(start, Fork):
                break
            pid, time_ns = start.parent_pid, start.time_ns - 1
        return mappings

    def thread_name(self, tid: int, time_ns: int) -> str:
        for _ in range(_MAX_ANCESTORS):
            record = _latest(self._names.get(tid, ()), time_ns)
            if isinstance(record, Comm):
                return record.name
            if record is None:
                break
            tid, time_ns = record.parent_tid, record.time_ns - 1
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


def _latest(records: Sequence[_Timed], time_ns: int) -> _Timed | None:
    index = bisect_right(records, time_ns, key=_time)
    return records[index - 1] if index else None
