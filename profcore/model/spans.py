"""Spans of time. A span holds the moments after its start, up to and including its end."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence

Span = tuple[int, int]


def union(spans: Iterable[Span]) -> list[Span]:
    """The same time as spans that are in order and do not touch, as the functions below need."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def holds(spans: Sequence[Span], time_ns: int) -> bool:
    started = bisect_left(spans, (time_ns,))
    return started > 0 and time_ns <= spans[started - 1][1]


def overlaps(spans: Sequence[Span], start_ns: int, end_ns: int) -> bool:
    started = bisect_left(spans, (end_ns,))
    return started > 0 and start_ns <= spans[started - 1][1]
