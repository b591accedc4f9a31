"""Which moments of a process the chosen windows cover."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable

from profcore.storage import spool_layout as layout
from profcore.storage.spool import SpooledWindow
from profcore.tables import union

_MAJOR_NS = 20_000_000
"""Weights are settled at the edges of longer windows only: at all edges, short ones would gain."""
_MARGIN_NS = 60_000_000


class Coverage:
    def __init__(self, windows: Iterable[SpooledWindow]) -> None:
        windows = list(windows)
        self.spans = union((w.start_ns, w.end_ns) for w in windows)
        self.wall_spans = union((w.start_ns, w.end_ns) for w in windows if w.flags & layout.WALL)
        self.edges = sorted({edge for w in windows for edge in (w.start_ns, w.end_ns)})
        major = (w for w in windows if w.end_ns - w.start_ns >= _MAJOR_NS)
        self.major_edges = sorted({edge for w in major for edge in (w.start_ns, w.end_ns)})

    def holds(self, time_ns: int, waiting: bool = False) -> bool:
        spans = self.wall_spans if waiting else self.spans
        started = bisect_left(spans, (time_ns,))
        return started > 0 and time_ns <= spans[started - 1][1]

    def overlaps(self, start_ns: int, end_ns: int) -> bool:
        started = bisect_left(self.spans, (end_ns,))
        return started > 0 and start_ns <= self.spans[started - 1][1]

    def extent(self) -> tuple[int, int]:
        """What to read: weights need the records on either side."""
        return self.spans[0][0] - _MARGIN_NS, self.spans[-1][1] + _MARGIN_NS
