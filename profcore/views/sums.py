"""The one pass over all samples from which the report and the quality figures are made."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import compress
from typing import NamedTuple

from profcore.model.context import Context
from profcore.model.series import Series
from profcore.model.tables import Tables
from profcore.model.values import State
from profcore.views.idle import may_be_idle, thread_of


class Sums(NamedTuple):
    by_context: Mapping[int, int]
    by_stack: Mapping[int, Mapping[int, int]]
    """Under one context for all that are alike. A stack without weight may be missing."""

    @property
    def total(self) -> int:
        return sum(self.by_context.values())


def sums_of(tables: Tables, group: Callable[[Context], Hashable] | None = None) -> Sums:
    """Contexts are alike if their state and `group` are, unless their thread may be idle."""
    series = tables.samples
    used = {index: tables.contexts[index] for index in sorted(set(series.context))}
    apart = {thread_of(context) for context in used.values() if may_be_idle(context)}
    firsts: dict[Hashable, int] = {}
    alike = {
        index: index
        if thread_of(context) in apart
        else firsts.setdefault((context.state, group and group(context)), index)
        for index, context in used.items()
    }
    # Arrays are twice as fast as dicts, but each has a place for every node.
    nodes = len(tables.node_frame)
    running_first = sorted(set(alike.values()), key=lambda i: used[i].state is not State.RUNNING)
    try:
        return _added(series, alike, running_first[: len(series) // (nodes + 1)], nodes)
    except OverflowError:
        return _added(series, alike, [], nodes)


def _added(series: Series, alike: dict[int, int], dense: list[int], nodes: int) -> Sums:
    sums: dict[int, array[int] | dict[int, int]] = {i: defaultdict(int) for i in alike.values()}
    sums.update((index, array("Q", [0]) * nodes) for index in dense)
    size = max(alike, default=-1) + 1
    by_context, by_stack = [0] * size, [next(iter(sums.values()), {})] * size
    for index, first in alike.items():
        by_stack[index] = sums[first]
    for context, stack, weight in zip(series.context, series.stack, series.weight, strict=True):
        by_context[context] += weight
        by_stack[context][stack] += weight
    return Sums(
        {index: by_context[index] for index in alike},
        {
            index: weights
            if isinstance(weights, dict)
            else dict(compress(enumerate(weights), weights))
            for index, weights in sums.items()
        },
    )


def joined(parts: Iterable[Mapping[int, int]]) -> Mapping[int, int]:
    """The sum for each key. It may be one of `parts` itself."""
    *others, largest = sorted(parts, key=len) or [{}]
    if not others:
        return largest
    sums = defaultdict(int, largest)
    for part in others:
        for key, weight in part.items():
            sums[key] += weight
    return sums


def regrouped(weights: Mapping[int, int], new_key: Callable[[int], int]) -> dict[int, int]:
    sums: dict[int, int] = defaultdict(int)
    for key, weight in zip(map(new_key, weights), weights.values(), strict=True):
        sums[key] += weight
    return sums
