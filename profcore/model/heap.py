"""The events of the heap, which follow from its sampled blocks and the windows.

The series HEAP has a sample for each allocation, with the extra columns below. Its weight is what
it stands for while the block lives. A block that grows has several samples, which one free ends.
A free that comes after its samples were written stands in FREES, with the block's age as its
weight. A part of a continuous recording also repeats the samples that were live as it began.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, chain, compress
from operator import itemgetter

from attrs import evolve

from profcore.model.reach import Reach
from profcore.model.series import FREES, HEAP, Series, Unit
from profcore.model.spans import Span
from profcore.model.tables import Tables

ALLOCATED, LIVE, PEAK, RESIDENT = EVENTS = "allocated", "live", "peak", "resident"

SIZE, AGE, LIFETIME, FRESH = range(4)
"""The extra columns: the bytes that were asked for, the time since the block's first sample, the
time until its free or 0, and the weight as an allocation. The events keep the first two."""

_NEVER = 1 << 63


def new_heap() -> Series:
    return Series(HEAP, Unit.BYTES, extra=tuple(array("q") for _ in range(4)))


def heap_of(tables: Tables) -> Series | None:
    heap = next((series for series in tables.series[1:] if series.name == HEAP), None)
    return heap if heap is not None and len(heap.extra) == 4 else None


def variances(series: Series) -> Iterator[int]:
    """Of each sample of bytes. A block that was sure to be sampled has none."""
    sizes = series.extra[SIZE] if series.extra else bytes(len(series))
    return (
        weight * max(weight - size, 0) for weight, size in zip(series.weight, sizes, strict=True)
    )


def with_frees_applied(tables: Tables) -> Tables:
    """Each sample once, with its lifetime. A free stays until it has met its block's first one."""
    if (heap := heap_of(tables)) is None:
        return tables
    owners = [context.process.id for context in tables.contexts]
    samples = list(zip(map(owners.__getitem__, heap.context), heap.time_ns, strict=True))
    rows = {sample: row for row, sample in enumerate(samples)}
    lifetimes = heap.extra[LIFETIME][:]
    if len(rows) < len(heap):
        for sample, lifetime in zip(samples, lifetimes, strict=True):
            lifetimes[rows[sample]] = max(lifetimes[rows[sample]], lifetime)
    frees = tables.find(FREES) or Series(FREES)
    freed = {
        (owners[context], time_ns - age): (row, time_ns)
        for row, (time_ns, age, _, context) in enumerate(zip(*frees.columns[:4], strict=True))
    }
    unused = bytearray([True]) * len(frees)
    for (owner, time_ns), row in rows.items() if freed else ():
        age = heap.extra[AGE][row]
        if found := freed.get((owner, time_ns - age)):
            lifetimes[row] = min(max(found[1] - time_ns, 1), _NEVER - 1)
            unused[found[0]] &= age > 0
    heap = evolve(heap, extra=(*heap.extra[:LIFETIME], lifetimes, heap.extra[FRESH]))
    changed = {
        HEAP: heap if len(rows) == len(heap) else heap.take(sorted(rows.values())),
        FREES: frees.take(list(compress(range(len(frees)), unused))),
    }
    series = (changed.get(each.name, each) for each in tables.series)
    return evolve(tables, series=tuple(s for s in series if s or s.name != FREES))


def _heap_spans(tables: Tables) -> Reach:
    """Beyond the windows of memory, frees are unknown. Any other lies inside one of those."""
    return Reach(tables, [w for w in tables.windows if w.memory] or tables.windows)


def _by_span(tables: Tables, heap: Series) -> dict[tuple[int, Span], list[int]]:
    """The rows of each process, by its id and the span that they count in."""
    reach = _heap_spans(tables)

    @cache
    def place_of(context: int) -> tuple[int, list[Span]]:
        process = tables.contexts[context].process
        return process.id, reach.of(process)

    rows = defaultdict(list)
    for row, (time_ns, context) in enumerate(zip(heap.time_ns, heap.context, strict=True)):
        owner, spans = place_of(context)
        index = bisect_left(spans, time_ns, key=itemgetter(1)) if len(spans) > 1 else 0
        if index < len(spans):
            rows[owner, spans[index]].append(row)
    return rows


def _levels(heap: Series, rows: Sequence[int], span: Span) -> tuple[list[int], list[int]]:
    """The times at which those rows' sum changes, and that sum after each."""
    times, weights, lifetimes = heap.time_ns, heap.weight, heap.extra[LIFETIME]
    start_ns, end_ns = span
    changes = [(max(times[row], start_ns), weights[row]) for row in rows]
    frees = ((times[row] + lifetimes[row], -weights[row]) for row in rows if lifetimes[row])
    changes += ((max(time_ns, start_ns), change) for time_ns, change in frees if time_ns <= end_ns)
    changes.sort()
    return list(map(itemgetter(0), changes)), list(accumulate(map(itemgetter(1), changes)))


def heap_levels(tables: Tables) -> dict[int, list[tuple[int, int]]]:
    """By the id of each process, the times at which its heap changed, and its size after each."""
    levels: dict[int, list[tuple[int, int]]] = defaultdict(list)
    heap = heap_of(tables) or new_heap()
    for (owner, span), rows in _by_span(tables, heap).items():
        times, sizes = _levels(heap, rows, span)
        levels[owner] += [(span[0], 0), *zip(times, sizes, strict=True), (span[1], 0)]
    return levels


def _live_at(heap: Series, rows: Iterable[int], time_ns: int) -> list[int]:
    times, lifetimes = heap.time_ns, heap.extra[LIFETIME]
    return [row for row in rows if times[row] <= time_ns < times[row] + (lifetimes[row] or _NEVER)]


def held_at(tables: Tables, time_ns: int) -> Series:
    """The live blocks of the windows that were open then, in the processes that lived."""
    heap, reach = heap_of(tables) or new_heap(), _heap_spans(tables)
    last_seen = {track.process.id: track.time_ns[-1] for track in tables.rss}

    @cache
    def earliest_ns(context: int) -> int:
        process = tables.contexts[context].process
        spans = reach.of(process) if last_seen.get(process.id, _NEVER) > time_ns else []
        index = bisect_right(spans, time_ns, key=itemgetter(1))
        if index == len(spans) or spans[index][0] > time_ns:
            return _NEVER
        return spans[index - 1][1] if index else -_NEVER

    rows = _live_at(heap, range(bisect_right(heap.time_ns, time_ns)), time_ns)
    return heap.take([row for row in rows if heap.time_ns[row] > earliest_ns(heap.context[row])])


def _event(name: str, heap: Series, groups: Iterable[tuple[int, list[int]]]) -> Series:
    """Each group has its span's start. A block from before that counts as of then."""
    rows = sorted((max(heap.time_ns[r], since + 1), r) for since, own in groups for r in own)
    event = heap.take(list(map(itemgetter(1), rows)))
    times = array("q", map(itemgetter(0), rows))
    changes = zip(event.extra[AGE], times, event.time_ns, strict=True)
    ages = array("q", (age + new - old for age, new, old in changes))
    return evolve(event, name=name, time_ns=times, extra=(event.extra[SIZE], ages))


def _peak_of(heap: Series, rows: list[int], span: Span) -> tuple[int, int, list[int]]:
    times, sizes = _levels(heap, rows, span)
    highest = max(sizes)
    return highest, span[0], _live_at(heap, rows, times[sizes.index(highest)])


def with_heap_events(tables: Tables) -> Tables:
    """Makes `allocated`, `live` and `peak` anew, for the present windows."""
    if (heap := heap_of(tables)) is None:
        return tables
    by_span = _by_span(tables, heap)
    peaks: dict[int, tuple[int, int, list[int]]] = {}
    for (owner, span), rows in by_span.items():
        peak = _peak_of(heap, rows, span)
        peaks[owner] = max(peaks.get(owner, peak), peak, key=itemgetter(0))
    times, fresh = heap.time_ns, heap.extra[FRESH]
    new = (
        [row for row in rows if fresh[row] and times[row] > span[0]]
        for (_, span), rows in by_span.items()
    )
    allocated = evolve(heap, name=ALLOCATED, weight=fresh, extra=heap.extra[:LIFETIME])
    live = ((span[0], _live_at(heap, rows, span[1])) for (_, span), rows in by_span.items())
    events = (
        allocated.take(sorted(chain.from_iterable(new))),
        _event(LIVE, heap, live),
        _event(PEAK, heap, (peak[1:] for peak in peaks.values())),
    )
    first, *others = without_heap_events(tables).series
    place = next((n for n, series in enumerate(others) if series.name == RESIDENT), len(others))
    return evolve(tables, series=(first, *others[:place], *events, *others[place:]))


def completed(tables: Tables) -> Tables:
    """As they come from a recording or a file, tables have no events of the heap."""
    return with_heap_events(with_frees_applied(tables))


def without_heap_events(tables: Tables) -> Tables:
    """Those that `completed` would make again."""
    left_out = () if heap_of(tables) is None else (ALLOCATED, LIVE, PEAK)
    return evolve(
        tables, series=(tables.samples, *(s for s in tables.series[1:] if s.name not in left_out))
    )


def without_heap(tables: Tables) -> Tables:
    """Its events then stay as they are, as they must once a part of a process is left out."""
    first, *others = tables.series
    return evolve(tables, series=(first, *(s for s in others if not s.is_hidden)))
