"""The resident set and the heap of each process over time, for the viewer's timeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from profcore.model.rss import Reading
from profcore.model.tables import Tables

_MOST_READINGS = 40_000
_FEWEST_FOR_A_PROCESS = 30


def memory_tracks(
    tables: Tables,
    heaps: Mapping[int, Sequence[Reading]],
    positions: Mapping[int, int],
    origin: int,
) -> list[dict[str, Any]]:
    """`heaps` and `positions` are by the id of a process."""
    rss = {t.process.id: list(zip(t.time_ns, t.size, strict=True)) for t in tables.rss}
    ids = [id for id in positions if id in rss or id in heaps]
    most = max(_MOST_READINGS // (len(ids) + 4), _FEWEST_FOR_A_PROCESS)

    def curve(readings: Sequence[Reading]) -> dict[str, list[int]]:
        kept = _thinned(readings, most)
        return {"time": [time - origin for time, _ in kept], "size": [size for _, size in kept]}

    return [
        {"process": positions[id], "rss": curve(rss.get(id, ())), "heap": curve(heaps.get(id, ()))}
        for id in ids
    ]


def _thinned(readings: Sequence[Reading], most: int) -> Sequence[Reading]:
    """Of each stretch, the lowest, the highest and the last stay."""
    if len(readings) <= most:
        return readings
    step, kept = 3 * len(readings) // most + 1, [readings[0]]
    for start in range(0, len(readings), step):
        stretch = list(enumerate(readings[start : start + step]))
        ends = (choose(stretch, key=lambda item: item[1][1]) for choose in (min, max))
        kept += map(itemgetter(1), sorted({*ends, stretch[-1]}))
    return kept
