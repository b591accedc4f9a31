"""Which moments of a process the chosen windows cover."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import pairwise

from profcore.model.spans import holds, overlaps, union
from profcore.spool import layout
from profcore.spool.file import SpooledWindow

_MAJOR_NS = 20_000_000
"""Weights are settled at the edges of longer windows only: at all edges, short ones would gain."""
_MARGIN_NS = 100_000_000
"""Enough for the last record of a thread, once its timers have lingered."""


class Coverage:
    def __init__(self, windows: Iterable[SpooledWindow]) -> None:
        windows = list(windows)
        self.spans = union((w.start_ns, w.end_ns) for w in windows)
        self.wall_spans = union((w.start_ns, w.end_ns) for w in windows if w.flags & layout.WALL)
        self.memory_spans = union(
            (w.start_ns, w.end_ns) for w in windows if w.flags & layout.MEMORY
        )
        self.edges = sorted({edge for w in windows for edge in (w.start_ns, w.end_ns)})
        major = (w for w in windows if w.end_ns - w.start_ns >= _MAJOR_NS)
        self.major_edges = sorted({edge for w in major for edge in (w.start_ns, w.end_ns)})

    def holds(self, time_ns: int, waiting: bool = False) -> bool:
        return holds(self.wall_spans if waiting else self.spans, time_ns)

    def overlaps(self, start_ns: int, end_ns: int) -> bool:
        return overlaps(self.spans, start_ns, end_ns)

    def extent(self) -> tuple[int, int]:
        """What to read: weights need the records on either side."""
        return self.spans[0][0] - _MARGIN_NS, self.spans[-1][1] + _MARGIN_NS

    def parts(self, cuts_ns: Sequence[int]) -> Iterator[Coverage]:
        """The same moments, in consecutive parts that end at the cuts."""
        for start, end in pairwise([0, *cuts_ns, self.spans[-1][1]]):
            part = copy(self)
            part.spans = _clipped(self.spans, start, end)
            part.wall_spans = _clipped(self.wall_spans, start, end)
            part.memory_spans = _clipped(self.memory_spans, start, end)
            if cuts_ns:
                part.edges = sorted({*self.edges, start, end})
                part.major_edges = sorted({*self.major_edges, start, end})
            if part.spans:
                yield part


def _clipped(spans: list[tuple[int, int]], start: int, end: int) -> list[tuple[int, int]]:
    return [(max(a, start), min(b, end)) for a, b in spans if a < end and b > start]
