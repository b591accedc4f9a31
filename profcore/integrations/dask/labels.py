"""Gives samples the names of the Dask tasks that their threads were in. It needs no Dask."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from attrs import evolve

from profcore.model.context import TASK, as_pairs
from profcore.model.series import Series
from profcore.model.tables import Tables

_LABEL = "dask_task"

Span = tuple[int, int, int, str]
"""When a task began and ended, its thread, and the prefix of its key."""


def with_task_labels(
    tables: Tables, spans: Iterable[Span], pid: int, epoch_ns: int, during: tuple[int, int]
) -> Tables:
    """Labels each sample of that time with the prefix of the Dask task that its thread was in.

    The prefix is also its `task`, unless the Dask task was running an asyncio task just then.
    """
    by_thread: dict[int, list[Span]] = defaultdict(list)
    for span in sorted(spans):
        by_thread[span[2]].append(span)
    starts = {tid: [span[0] for span in own] for tid, own in by_thread.items()}
    contexts = list(tables.contexts)

    @cache
    def labelled(index: int, prefix: str) -> int:
        pairs = as_pairs({TASK: prefix, **dict(contexts[index].pairs), _LABEL: prefix})
        contexts.append(evolve(contexts[index], pairs=pairs))
        return len(contexts) - 1

    def label(series: Series) -> Series:
        times, column = series.time_ns, array("i", series.context)
        for row in range(*(bisect_right(times, edge_ns + epoch_ns) for edge_ns in during)):
            context, time_ns = contexts[column[row]], times[row] - epoch_ns
            if context.process.pid == pid and context.tid in starts:
                begun = bisect_left(starts[context.tid], time_ns)
                _, end_ns, _, prefix = by_thread[context.tid][begun - 1]
                if begun and time_ns <= end_ns:
                    column[row] = labelled(column[row], prefix)
        return evolve(series, context=column)

    return evolve(tables.map_series(label), contexts=contexts)
