"""Memory in figures: amounts with their sampling errors, and the lines of the user's own code."""

from __future__ import annotations

from collections import Counter
from math import sqrt
from typing import NamedTuple

from profcore.model.heap import PEAK, RESIDENT, variances
from profcore.model.series import Series
from profcore.model.tables import ROOT, Tables
from profcore.model.values import Frame, FrameKind
from profcore.views.own import OwnCode
from profcore.views.units import size_text

_LEAST_UNEXPLAINED = 32 << 20
"""The code of libraries, and what allocators keep in hand, make up this much."""


class Amount(NamedTuple):
    size: int
    error: float
    """One standard error."""

    @classmethod
    def of(cls, series: Series) -> Amount:
        return cls(sum(series.weight), sqrt(sum(variances(series))))

    def __str__(self) -> str:
        return size_text(self.size, self.error)


def _rank(frame: Frame, own: OwnCode) -> int:
    if frame.kind is not FrameKind.PYTHON:
        return 0
    return 2 if frame in own else 1


def own_lines(tables: Tables, series: Series, own: OwnCode) -> list[tuple[Frame, Amount]]:
    """The largest first. Each stack counts for its innermost line of the user's own code, or else
    for its innermost Python line, or else for its leaf."""
    chosen: dict[int, tuple[int, Frame | None]] = {ROOT: (0, None)}
    for node in tables.nodes_under(set(series.stack)):
        frame, above = tables.frames[tables.node_frame[node]], chosen[tables.node_parent[node]]
        rank = _rank(frame, own)
        chosen[node] = (rank, frame) if rank >= above[0] else above
    sizes: Counter[Frame | None] = Counter()
    squares: Counter[Frame | None] = Counter()
    for stack, weight, variance in zip(series.stack, series.weight, variances(series), strict=True):
        sizes[chosen[stack][1]] += weight
        squares[chosen[stack][1]] += variance
    return [(f, Amount(size, sqrt(squares[f]))) for f, size in sizes.most_common() if f and size]


def peak_rss_text(tables: Tables) -> str | None:
    if not tables.rss:
        return None
    largest = max(tables.rss, key=lambda track: max(track.size))
    where = f" in pid {largest.process.pid}, the largest of {len(tables.rss):,} processes"
    return size_text(max(largest.size)) + where * (len(tables.rss) > 1)


def unexplained_growth(tables: Tables) -> str | None:
    """Words for it, if the resident sets grew by much more than the heaps' peaks."""
    if (peak := tables.find(PEAK)) is None or not peak.extra:
        return None
    grown, heap = sum(max(track.size) - track.size[0] for track in tables.rss), sum(peak.weight)
    if (resident := tables.find(RESIDENT)) is not None:  # It may have grown between windows.
        grown = min(grown, sum(resident.weight))
    if grown - heap < max(heap, _LEAST_UNEXPLAINED):
        return None
    return (
        f"RSS grew by {size_text(grown)}, and the heap explains only {size_text(heap)}. The rest "
        "is in an allocator that cannot be hooked, in mapped files, or freed but kept. The event "
        f"`{RESIDENT}` shows where it grew."
    )
