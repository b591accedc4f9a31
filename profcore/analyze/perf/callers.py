"""Finds the Python callers of a counter's samples, which perf cannot see.

profcore's own samples next to one in time prove nothing: a short function may run between any two
of them, and make all of the events. So the evidence is those taken at the same *site*. For an event
in the kernel, such as a page fault, they are the ticks that entered the kernel from the same
instruction, which fall on each caller as often as it makes the event; or, where the kernel
has no ticks, the looks among perf's samples of that instruction. For an event in user code
they are the samples in the same native function.

Invariant: the answer is a prefix of every stack in its evidence, but for the line of its last
frame. So little evidence makes it shorter, and it never picks one of several callers.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from attrs import evolve

from profcore.model.tables import ROOT, TablesBuilder
from profcore.model.values import Frame, FrameKind

_ENOUGH = 12
"""A caller that none of so many shows makes about 3% of a site's events, at the worst."""
_FEW = 2
_STREAK = 8
"""A few at the site do where so many samples in a row around the event agree with them."""
_NEAR_NS = 250_000_000
_time = attrgetter("time_ns")


class OwnSample(NamedTuple):
    time_ns: int
    site: Hashable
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

    def __init__(self, samples: Sequence[OwnSample], builder: TablesBuilder) -> None:
        self._samples = samples
        self._builder = builder
        self._by_site: dict[Hashable, list[OwnSample]] = defaultdict(list)
        for sample in samples:
            self._by_site[sample.site].append(sample)
        self._path = cache(self._nodes_from_root)
        self._shared = cache(self._shared_python)

    def of(self, time_ns: int, site: Hashable) -> Caller:
        """The deepest caller that the module, the site's samples or a streak around it proves."""
        at_site = self._by_site.get(site, [])
        at = bisect_left(at_site, time_ns, key=_time)
        near = at_site[max(at - _ENOUGH, 0) : at + _ENOUGH]
        near = [sample for sample in near if abs(sample.time_ns - time_ns) < _NEAR_NS]
        near = sorted(near, key=lambda sample: abs(sample.time_ns - time_ns))[:_ENOUGH]
        after = bisect_left(self._samples, time_ns, key=_time)
        candidates = [self._running_module(self._streak(after - 1, after + 1))]
        if len(near) == _ENOUGH and min(map(_time, near)) < time_ns <= max(map(_time, near)):
            candidates.append(self._common(near))
        for first in range(after + 1 - _STREAK, after) if len(near) >= _FEW else ():
            if streak := self._streak(first, first + _STREAK):
                candidates.append(self._common([*streak, *near[: 2 * _FEW]]))
        return max(candidates, key=lambda c: (len(self._path(c.stack)), c.is_innermost))

    def _streak(self, first: int, end: int) -> Sequence[OwnSample]:
        streak = self._samples[first:end] if first >= 0 and end <= len(self._samples) else ()
        return streak if streak and streak[0].window == streak[-1].window else ()

    def _frame(self, node: int) -> Frame:
        return self._builder.frames[self._builder.node_frame[node]]

    def _nodes_from_root(self, node: int) -> list[int]:
        path = []
        while node != ROOT:
            path.append(node)
            node = self._builder.node_parent[node]
        return path[::-1]

    def _running_module(self, around: Sequence[OwnSample]) -> Caller:
        """A module's code runs once, so it cannot have returned between two of its samples."""
        for node in reversed(self._path(self._common(around).stack)):
            frame = self._frame(node)
            if frame.name == "<module>" and not (frame.file or "<").startswith("<"):
                parent = self._builder.node_parent[node]
                return Caller(self._builder.stack([evolve(frame, line=None)], parent))
        return Caller()

    def _common(self, samples: Iterable[OwnSample]) -> Caller:
        return self._shared(frozenset(sample.stack for sample in samples))

    def _shared_python(self, stacks: frozenset[int]) -> Caller:
        """What the stacks share, down to its last Python frame, whose line may differ."""
        paths = list(map(self._path, stacks))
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
