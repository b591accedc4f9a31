"""The size of each process's resident set over time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from profcore.model.spans import Span
from profcore.model.values import Process, RssTrack

Reading = tuple[int, int]
"""A time and a size."""


def tracks_of(process: Process, readings: Iterable[Reading]) -> tuple[RssTrack, ...]:
    """One, or none without a reading. Of equal ones in a row, the first and last stay."""
    runs = (list(run) for _, run in groupby(readings, itemgetter(1)))
    columns = tuple(zip(*(each for run in runs for each in run[:1] + run[1:][-1:]), strict=True))
    return (RssTrack(process, *columns),) if columns else ()


def within(times: Sequence[int], sizes: Sequence[int], spans: Iterable[Span]) -> Iterator[Reading]:
    """With one at each end of a span. The last reading is when the process was last seen."""
    for start_ns, end_ns in spans if times else ():
        first, last = bisect_right(times, start_ns), bisect_left(times, end_ns)
        if first == len(times) or end_ns < times[0]:
            continue
        if first:
            yield start_ns, sizes[first - 1]
        yield from zip(times[first:last], sizes[first:last], strict=True)
        if last < len(times):
            yield end_ns, sizes[last if times[last] == end_ns else last - 1]


def clipped(track: RssTrack, spans: Iterable[Span]) -> tuple[RssTrack, ...]:
    return tracks_of(track.process, within(track.time_ns, track.size, spans))


def joined_tracks(tracks: Iterable[RssTrack]) -> tuple[RssTrack, ...]:
    """One for each process."""
    readings: dict[int, list[Reading]] = defaultdict(list)
    processes = {}
    for track in tracks:
        processes[track.process.id] = track.process
        readings[track.process.id] += zip(track.time_ns, track.size, strict=True)
    return tuple(t for id, own in readings.items() for t in tracks_of(processes[id], sorted(own)))
