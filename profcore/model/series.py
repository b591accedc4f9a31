"""The samples of one thing that was measured: time, a counter, or bytes."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from enum import StrEnum
from itertools import compress

from attrs import Factory, define

THREAD_TIME = "thread time"
TASK_TIME = "task time"
"""The wall time of asyncio tasks, each along its awaits."""
HEAP, FREES = "heap blocks", "heap frees"
"""What the events of the heap are made from, see `heap.py`."""

_STRIDE = 256
_STRIDES_IN_A_SLAB = 512


class Unit(StrEnum):
    SECONDS = "seconds"
    """Weights are nanoseconds, and a sample stands for that much time before its own."""
    BYTES = "bytes"
    COUNT = "count"

    def amount(self, weight: float) -> float:
        """A weight in this unit."""
        return weight / 1e9 if self is Unit.SECONDS else weight


@define
class Series:
    """Samples as columns, in order of time."""

    name: str = THREAD_TIME
    unit: Unit = Unit.SECONDS
    time_ns: array[int] = Factory(lambda: array("q"))
    weight: array[int] = Factory(lambda: array("q"))
    stack: array[int] = Factory(lambda: array("i"))
    """The leaf node of each sample. No stack is empty."""
    context: array[int] = Factory(lambda: array("i"))
    extra: tuple[array[int], ...] = ()
    """More columns of 64 bits, which only the heap's series have."""

    @classmethod
    def of_columns(cls, name: str, unit: Unit, columns: Iterable[array[int]]) -> Series:
        time_ns, weight, stack, context, *extra = columns
        return cls(name, unit, time_ns, weight, stack, context, tuple(extra))

    def __len__(self) -> int:
        return len(self.time_ns)

    @property
    def is_event(self) -> bool:
        """Whether it comes from something other than the sampler's clock, so has no rate."""
        return self.name not in (THREAD_TIME, TASK_TIME, HEAP, FREES)

    @property
    def is_hidden(self) -> bool:
        return self.name in (HEAP, FREES)

    @property
    def kind(self) -> tuple[str, Unit, int]:
        """Series of one kind can be joined."""
        return self.name, self.unit, len(self.extra)

    @property
    def columns(self) -> tuple[array[int], ...]:
        return self.time_ns, self.weight, self.stack, self.context, *self.extra

    def append(self, time_ns: int, weight: int, stack: int, context: int) -> None:
        self.time_ns.append(time_ns)
        self.weight.append(weight)
        self.stack.append(stack)
        self.context.append(context)

    def take(self, rows: Sequence[int]) -> Series:
        columns = (array(c.typecode, map(c.__getitem__, rows)) for c in self.columns)
        return Series.of_columns(self.name, self.unit, columns)

    def of_contexts(self, contexts: Set[int]) -> Series:
        kept = bytes(map(contexts.__contains__, self.context))
        columns = (array(c.typecode, compress(c, kept)) for c in self.columns)
        return Series.of_columns(self.name, self.unit, columns)

    def part(self, start: int, end: int | None = None) -> Series:
        return Series.of_columns(self.name, self.unit, (c[start:end] for c in self.columns))

    def extend(self, more: Series) -> None:
        for column, values in zip(self.columns, more.columns, strict=True):
            column += values

    def in_time_order(self) -> Series:
        return self.take(sorted(range(len(self)), key=self.time_ns.__getitem__))

    def totals(self) -> dict[tuple[int, int], int]:
        """The summed weight of each pair of context and stack."""
        sums: dict[int, dict[int, int]] = {
            context: defaultdict(int) for context in set(self.context)
        }
        for context, stack, weight in zip(self.context, self.stack, self.weight, strict=True):
            sums[context][stack] += weight
        return {(c, stack): w for c, by_stack in sums.items() for stack, w in by_stack.items()}


class SeriesJoiner:
    """Puts the parts of one series in order of time. It takes them over, and may change them."""

    def __init__(self) -> None:
        self._runs: list[Series] = []

    def add(self, part: Series) -> None:
        if not self._runs:
            self._runs.append(part)
        elif part:
            last = self._runs[-1]
            start = bisect_right(last.time_ns, part.time_ns[0])
            if start == len(last):
                last.extend(part)
            elif 4 * (len(last) - start) <= len(part):  # Only their edges overlap.
                end = bisect_right(part.time_ns, last.time_ns[-1])
                edge = _interleaved([last.part(start), part.part(0, end)])
                for column in last.columns:
                    del column[start:]
                last.extend(edge)
                last.extend(part.part(end))
            else:
                self._runs.append(part)

    def finish(self) -> Series:
        return self._runs[0] if len(self._runs) == 1 else _interleaved(self._runs)


def _interleaved(parts: list[Series]) -> Series:
    """Sorts a slab at a time, to bound memory."""
    marks = sorted(time for part in parts for time in part.time_ns[::_STRIDE])
    merged = parts[0].part(0, 0)
    done = [0] * len(parts)
    for limit in [*marks[::_STRIDES_IN_A_SLAB], 2**63]:
        slab = merged.part(0, 0)
        for index, part in enumerate(parts):
            end = bisect_right(part.time_ns, limit)
            if end > done[index]:
                slab.extend(part.part(done[index], end))
                done[index] = end
        merged.extend(slab.in_time_order())
    return merged
