"""What counts as sampling noise, in a diff's report and in its flame graph alike."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator

from profcore.model.heap import AGE, variances
from profcore.model.tables import Tables
from profcore.model.values import State

DEVIATIONS = 4
"""Wide enough that hundreds of functions can be compared without one standing out by chance."""

LONGEST_WAIT_STEP_NS = 10_000_000
"""A long wait is one sample, but was watched throughout: it is as sure as samples of this size."""


def _blocks(tables: Tables) -> Iterator[Hashable]:
    """What names each sample of the heap in any profile of its process."""
    series = tables.samples
    pids = [context.process.pid for context in tables.contexts]
    rows = zip(series.context, series.time_ns, series.weight, series.extra[AGE], strict=True)
    return ((pids[context], time_ns - age, weight) for context, time_ns, weight, age in rows)


def _is_of_heap(tables: Tables) -> bool:
    return len(tables.samples.extra) > AGE


def shared_blocks(before: Tables, after: Tables) -> set[Hashable]:
    """Two snapshots of one process have the same samples of what has stayed, and so no noise."""
    are_of_heap = _is_of_heap(before) and _is_of_heap(after)
    return set(_blocks(before)).intersection(_blocks(after)) if are_of_heap else set()


def variances_beside(tables: Tables, shared: Container[Hashable]) -> Iterator[int]:
    """Of each sample, if samples fell at random, which overstates a steady timer's."""
    series = tables.samples
    if _is_of_heap(tables):
        pairs = zip(variances(series), _blocks(tables), strict=True)
        return (0 if block in shared else variance for variance, block in pairs)
    waits = [context.state is not State.RUNNING for context in tables.contexts]
    return (
        weight * (min(weight, LONGEST_WAIT_STEP_NS) if waits[context] else weight)
        for context, weight in zip(series.context, series.weight, strict=True)
    )
