"""The samples of a profile as a sequence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from operator import eq
from typing import overload

from profcore.model.context import TASK
from profcore.model.series import Unit
from profcore.model.tables import Tables
from profcore.model.values import Frame, Sample
from profcore.model.workers import split_stack
from profcore.options.config import BUILT_IN_LABELS

_CACHED_STACKS = 4096


class Samples(Sequence[Sample]):
    """Builds each `Sample` when it is asked for."""

    def __init__(self, tables: Tables) -> None:
        self._series = tables.samples
        self._contexts = tables.contexts
        self._is_time = tables.samples.unit is Unit.SECONDS

        @lru_cache(_CACHED_STACKS)
        def stacks(node: int) -> tuple[tuple[Frame, ...], tuple[Frame, ...]]:
            return split_stack(tuple(map(tables.frames.__getitem__, tables.frame_indexes(node))))

        @cache
        def labels(index: int) -> tuple[str | None, dict[str, str]]:
            context = tables.contexts[index]
            return context.label(TASK), {k: v for k, v in context.pairs if k not in BUILT_IN_LABELS}

        self._stacks, self._labels = stacks, labels

    def __len__(self) -> int:
        return len(self._series)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        series = self._series
        number, weight = series.context[index], series.weight[index]
        context, (task, labels) = self._contexts[number], self._labels(number)
        caller, stack = self._stacks(series.stack[index])
        return Sample(
            series.time_ns[index],
            weight if self._is_time else 0,
            context.process,
            context.tid,
            context.thread_name,
            context.state,
            stack,
            context.complete,
            task,
            weight / 1e9 if self._is_time else weight,
            labels.copy(),
            caller,
        )

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(map(eq, self, other))

    def __repr__(self) -> str:
        return f"<{len(self):,} samples>"
