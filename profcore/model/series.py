"""The samples of one thing that was measured: time, a counter, or bytes."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum

from attrs import Factory, define

THREAD_TIME = "thread time"
TASK_TIME = "task time"
"""The wall time of asyncio tasks, each along its awaits."""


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

    def __len__(self) -> int:
        return len(self.time_ns)

    @property
    def is_event(self) -> bool:
        """Whether it comes from something other than the sampler's clock, so has no rate."""
        return self.name not in (THREAD_TIME, TASK_TIME)

    @property
    def columns(self) -> tuple[array[int], ...]:
        return self.time_ns, self.weight, self.stack, self.context

    def append(self, time_ns: int, weight: int, stack: int, context: int) -> None:
        self.time_ns.append(time_ns)
        self.weight.append(weight)
        self.stack.append(stack)
        self.context.append(context)

    def take(self, rows: Sequence[int]) -> Series:
        columns = (array(c.typecode, map(c.__getitem__, rows)) for c in self.columns)
        return Series(self.name, self.unit, *columns)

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
