"""Finds the Python callers of a counter's samples, which perf cannot see.

The in-process samples next to one in time prove nothing: a short function may run between any two
of them, and make all of the events. So the evidence is those samples that were taken at the same
place, its *witnesses*. For an event in the kernel, such as a page fault, they are the ticks that
entered the kernel from the same instruction; those fall on each caller as often as it makes the
event. For an event in user code they are the samples in the same native function.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from attrs import evolve

from profcore.model.tables import ROOT, TablesBuilder
from profcore.model.values import Frame, FrameKind

_WITNESSES = 12
"""A caller that none of so many shows makes about 3% of a place's events, at the worst."""
_FEW_WITNESSES = 2
_STEADY_SAMPLES = 8
"""A few witnesses do where so many samples in a row around the event agree with them."""
_NEAR_NS = 250_000_000
_time = attrgetter("time_ns")


class Witness(NamedTuple):
    time_ns: int
    place: Hashable
    stack: int
    window: int
    """Samples with different numbers have unrecorded time between them."""


class Caller(NamedTuple):
    stack: int = ROOT
    """It ends in a Python frame, or is empty."""
    is_innermost: bool = False
    """Whether no other Python function stood between it and the event."""


class Callers:
    """For one thread, whose samples come in order of time."""

    def __init__(self, samples: Sequence[Witness], builder: TablesBuilder) -> None:
        self._samples = samples
        self._builder = builder
        self._by_place: dict[Hashable, list[Witness]] = defaultdict(list)
        for sample in samples:
            self._by_place[sample.place].append(sample)
        self._paths: dict[int, list[int]] = {}
        self._shared: dict[frozenset[int], Caller] = {}

    def of(self, time_ns: int, place: Hashable) -> Caller:
        alike = self._by_place.get(place, [])
        at = bisect_left(alike, time_ns, key=_time)
        near = alike[max(at - _WITNESSES, 0) : at + _WITNESSES]
        near = [witness for witness in near if abs(witness.time_ns - time_ns) < _NEAR_NS]
        near = sorted(near, key=lambda witness: abs(witness.time_ns - time_ns))[:_WITNESSES]
        after = bisect_left(self._samples, time_ns, key=_time)
        found = [self._running_module(self._stretch(after - 1, after + 1))]
        if len(near) == _WITNESSES and min(map(_time, near)) < time_ns <= max(map(_time, near)):
            found.append(self._common(near))
        for first in (
            range(after + 1 - _STEADY_SAMPLES, after) if len(near) >= _FEW_WITNESSES else ()
        ):
            if stretch := self._stretch(first, first + _STEADY_SAMPLES):
                found.append(self._common([*stretch, *near[: 2 * _FEW_WITNESSES]]))
        return max(found, key=lambda caller: (len(self._path(caller.stack)), caller.is_innermost))

    def _stretch(self, first: int, end: int) -> Sequence[Witness]:
        stretch = self._samples[first:end] if first >= 0 and end <= len(self._samples) else ()
        return stretch if stretch and stretch[0].window == stretch[-1].window else ()

    def _frame(self, node: int) -> Frame:
        return self._builder.frames[self._builder.node_frame[node]]

    def _path(self, leaf: int) -> list[int]:
        if leaf not in self._paths:
            path, node = [], leaf
            while node != ROOT:
                path.append(node)
                node = self._builder.node_parent[node]
            self._paths[leaf] = path[::-1]
        return self._paths[leaf]

    def _running_module(self, around: Sequence[Witness]) -> Caller:
        """A module's code runs once, so it cannot have returned between two of its samples."""
        for node in reversed(self._path(self._common(around).stack)):
            frame = self._frame(node)
            if frame.name == "<module>" and not (frame.file or "<").startswith("<"):
                parent = self._builder.node_parent[node]
                return Caller(self._builder.stack([evolve(frame, line=None)], parent))
        return Caller()

    def _common(self, samples: Iterable[Witness]) -> Caller:
        stacks = frozenset(sample.stack for sample in samples)
        if stacks not in self._shared:
            self._shared[stacks] = self._common_python([self._path(stack) for stack in stacks])
        return self._shared[stacks]

    def _common_python(self, paths: list[list[int]]) -> Caller:
        """What the stacks share, down to its last Python frame, whose line may differ."""
        shared, depth = ROOT, 0
        for level, nodes in enumerate(zip(*paths, strict=False), 1):
            functions = {evolve(self._frame(node), line=None) for node in set(nodes)}
            function = functions.pop()
            is_python = not functions and function.kind is FrameKind.PYTHON
            if len(set(nodes)) > 1:
                if is_python:
                    parent = self._builder.node_parent[nodes[0]]
                    shared, depth = self._builder.stack([function], parent), level
                break
            if is_python:
                shared, depth = nodes[0], level
        below = (self._frame(node) for path in paths for node in path[depth:])
        return Caller(shared, bool(paths) and all(f.kind is not FrameKind.PYTHON for f in below))
