"""What counts as sampling noise, in a diff's report and in its flame graph alike."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Sequence
from math import sqrt

from profcore.model.heap import AGE, variances
from profcore.model.tables import Tables
from profcore.model.values import State

DEVIATIONS = 4
"""Wide enough that hundreds of functions can be compared without one standing out by chance."""

LONGEST_WAIT_STEP_NS = 10_000_000
"""A long wait is one sample, but was watched throughout: it is as sure as samples of this size."""

_STUDENTS_T = (12.7, 7.0, 4.5, 3.7, 3.4, 3.1, 3.0)
"""By degrees of freedom, the standard errors that chance exceeds once in 100 (the first: in 40)."""


def spread_noise(before: Sequence[int], after: Sequence[int]) -> float:
    """The change of the mean that the spread among each side's runs could explain."""
    if not (freedom := len(before) + len(after) - 2):
        return 0
    sides = ((side, sum(side) / len(side)) for side in (before, after))
    squares = sum((figure - mean) ** 2 for side, mean in sides for figure in side)
    error = sqrt(squares / freedom * (1 / len(before) + 1 / len(after)))
    return error * _STUDENTS_T[min(freedom, len(_STUDENTS_T)) - 1]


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
