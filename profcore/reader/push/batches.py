"""What a server gets of a profile: its stacks, added up by the labels that are worth a series."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from attrs import evolve

from profcore.analyze import causes
from profcore.analyze.causes import Cause
from profcore.formats.pprof import HEAP_TYPES
from profcore.model.context import SPAN_LABELS, Pairs
from profcore.model.heap import ALLOCATED, LIVE, held_at, with_heap_events
from profcore.model.tables import Tables
from profcore.model.times import end_of, start_of
from profcore.model.values import Frame
from profcore.options import real
from profcore.options.config import BUILT_IN_LABELS
from profcore.views.stacks import Stacks
from profcore.views.text import printable

# Pyroscope's defaults, which other servers' limits exceed.
_MOST_FRAMES, _MOST_ROWS, _MOST_BYTES = 1000, 16_000, 4_000_000
_MOST_NAMES, _MOST_VALUES = 64, 1000
_HOUR_NS = 3600 * 10**9
_OTHER = "[other]"


class Row(NamedTuple):
    path: Sequence[int]
    """Indexes into the batch's frames, leaf first."""
    labels: Pairs
    weight: int


class Batch(NamedTuple):
    kind: str
    """`cpu`, `wall`, or one of pprof's types of the heap."""
    unit: str
    frames: Sequence[Frame]
    rows: Sequence[Row]
    start_ns: int
    duration_ns: int
    period: int
    build_ids: Mapping[str, str | None]


class Labeller:
    """A server keeps a series for each combination of values, so their number is bounded."""

    def __init__(self) -> None:
        self.folded: Counter[str] = Counter()
        """By a label's name, or "" for the names that were left out."""
        self._values: dict[str, set[str]] = {}
        self._since_ns = real.monotonic_ns()

    def labels(self, pairs: Pairs) -> Pairs:
        if real.monotonic_ns() - self._since_ns > _HOUR_NS:
            self._values, self._since_ns = {}, real.monotonic_ns()
        kept = (
            (name, self._value(name, value)) for name, value in pairs if name not in BUILT_IN_LABELS
        )
        return tuple((printable(name), printable(value)) for name, value in kept if value)

    def _value(self, name: str, value: str) -> str:
        if name in SPAN_LABELS:  # Servers keep these beside their series.
            return value
        if name not in self._values and len(self._values) == _MOST_NAMES:
            self.folded[""] += 1
            return ""
        known = self._values.setdefault(name, set())
        if len(known) < _MOST_VALUES:
            known.add(value)
        elif value not in known:
            self.folded[name] += 1
        return value if value in known else _OTHER

    def take_folded(self) -> Iterator[tuple[Cause, int]]:
        while self.folded:
            name, count = self.folded.popitem()
            if name:
                yield causes.VALUES_FOLDED.saying(name=name, limit=_MOST_VALUES), count
            else:
                yield causes.NAMES_LEFT_OUT.saying(limit=_MOST_NAMES), count


def batches_of(parts: Sequence[Tables], labeller: Labeller) -> Iterator[Batch]:
    """Of one interval. What is in use is of its end alone."""
    for tables in map(with_heap_events, parts):
        longest = max(tables.windows, key=lambda w: w.end_ns - w.start_ns, default=None)
        # A block in CPU mode must not hide its waiting.
        timed = evolve(tables, windows=(longest,)) if longest and longest.mode == "wall" else tables
        kind = "wall" if timed.mode == "wall" else "cpu"
        yield _batch(timed, labeller, kind, "nanoseconds", 10**9 // (tables.rate or 1))
        if (allocated := tables.find(ALLOCATED)) is not None:
            yield _batch(tables.only(allocated), labeller, HEAP_TYPES[ALLOCATED], "bytes", 1)
    if parts and (held := held_at(parts[-1], end_of(parts[-1]) - 1)):
        yield _batch(parts[-1].only(held), labeller, HEAP_TYPES[LIVE], "bytes", 1)


def _batch(tables: Tables, labeller: Labeller, kind: str, unit: str, period: int) -> Batch:
    stacks = Stacks(tables, plumbing=False, max_depth=_MOST_FRAMES)
    labels_of = cache(lambda index: labeller.labels(tables.contexts[index].pairs))
    weights: dict[tuple[int, Pairs], int] = defaultdict(int)
    for (context, stack), weight in stacks.totals.items():
        weights[stacks.leaf(context, stack), labels_of(context)] += weight
    path_of = cache(lambda node: stacks.path(node)[::-1])
    return Batch(
        kind,
        unit,
        stacks.frames,
        [
            Row(path_of(node), labels, weight)
            for (node, labels), weight in weights.items()
            if weight
        ],
        start_of(tables),
        end_of(tables) - start_of(tables),
        period,
        {library.path: library.build_id for library in tables.libraries},
    )


def within_limits(batch: Batch, encode: Callable[[Batch], bytes]) -> Iterator[bytes]:
    """Its requests."""
    if not batch.rows:
        return
    body = encode(batch) if len(batch.rows) <= _MOST_ROWS else None
    if body and (len(body) <= _MOST_BYTES or len(batch.rows) == 1):
        yield body
        return
    half = len(batch.rows) // 2
    for rows in (batch.rows[:half], batch.rows[half:]):
        yield from within_limits(batch._replace(rows=rows), encode)
