"""The samples of a profile as a sequence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import eq
from typing import overload

from profcore.model.tables import Tables
from profcore.model.values import Frame, Sample

_CACHED_STACKS = 4096


class Samples(Sequence[Sample]):
    """Builds each `Sample` when it is asked for."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

        @lru_cache(_CACHED_STACKS)
        def stack(node: int) -> tuple[Frame, ...]:
            return tuple(map(tables.located().frames.__getitem__, tables.frame_indexes(node)))

        self._stack = stack

    def __len__(self) -> int:
        return len(self._tables.samples)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        series = self._tables.samples
        context = self._tables.contexts[series.context[index]]
        return Sample(
            time_ns=series.time_ns[index],
            weight_ns=series.weight[index],
            process=context.process,
            tid=context.tid,
            thread_name=context.thread_name,
            state=context.state,
            stack=self._stack(series.stack[index]),
            complete=context.complete,
            task=context.task,
        )

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(map(eq, self, other))

    def __repr__(self) -> str:
        return f"<{len(self):,} samples>"
