"""Which Python threads were inside a call to a library, at the moments of workers' samples."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from profcore.analyze.workers.pools import Shapes
from profcore.model.context import Pairs
from profcore.model.tables import ROOT, TablesBuilder


class Place(NamedTuple):
    """Where a Python thread is, until its next place."""

    time_ns: int
    tid: int
    node: int
    """ROOT if that is unknown."""
    is_whole: bool
    """Whether it waits, and its native frames were read. Otherwise it has only Python frames."""
    pairs: Pairs
    task_scopes: tuple[int, ...]


class Call(NamedTuple):
    place: Place
    python: int
    """The node of the line that has called the library."""
    is_beside: bool = False
    """The thread runs code of a library that merely uses the pool's, so is the least likely."""


class Sites:
    """The libraries that each Python line was seen to call."""

    def __init__(self, builder: TablesBuilder, shapes: Shapes) -> None:
        self._builder, self._shapes = builder, shapes
        self._called: dict[int, set[str]] = defaultdict(set)
        self._awaited: dict[int, set[str]] = defaultdict(set)
        self._calling_back: dict[tuple[int, str], set[str]] = defaultdict(set)
        """By the line, and the Python function that those libraries call in turn."""
        self._seen = {ROOT}

    def learn(self, stack: int, *, waits: bool) -> None:
        builder, (node, _, called, *_) = self._builder, self._shapes[stack]
        if node != ROOT:
            self._called[builder.node_frame[node]] |= called
            if waits:
                self._awaited[builder.node_frame[node]] |= called
        while node not in self._seen:
            self._seen.add(node)
            callee, (node, _, called, *_) = node, self._shapes[builder.node_parent[node]]
            if called and node != ROOT:
                self._calling_back[self._edge(node, callee)] |= called

    def _edge(self, caller: int, callee: int) -> tuple[int, str]:
        indexes = self._builder.node_frame
        return indexes[caller], self._builder.frames[indexes[callee]].name

    def call(self, place: Place, pool: str, uses_pool: Callable[[str], bool]) -> Call | None:
        node, _, called, *_ = self._shapes[place.node]
        if node == ROOT:
            return None
        awaited: Iterable[str] = called
        if not place.is_whole:
            line = self._builder.node_frame[node]
            called, awaited = frozenset(self._called[line]), self._awaited[line]
        if pool in called or any(map(uses_pool, awaited)):
            return Call(place, node)
        beside = Call(place, node, True) if any(map(uses_pool, called)) else None
        while (outer := self._shapes[self._builder.node_parent[node]].python) != ROOT:
            if pool in self._calling_back.get(self._edge(outer, node), ()):
                return Call(place, outer)
            node = outer
        return beside


class Timeline:
    """The calls of one pool's library in one process."""

    def __init__(self, places: Iterable[Place], call_at: Callable[[Place], Call | None]) -> None:
        """`places` are in order of time."""
        self._times: list[int] = []
        self._calls: list[Sequence[Call]] = [()]
        current: dict[int, Call] = {}
        for place in places:
            if call := call_at(place):
                current[place.tid] = call
            elif not current.pop(place.tid, None):
                continue
            calls = tuple(current.values())
            self._times.append(place.time_ns)
            self._calls.append(tuple(call for call in calls if not call.is_beside) or calls)

    def at(self, time_ns: int) -> Sequence[Call]:
        return self._calls[bisect_right(self._times, time_ns)]
