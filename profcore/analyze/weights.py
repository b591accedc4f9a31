"""Gives each of a thread's samples its share of the thread's CPU clock.

A thread has two kinds of sample. Its perf event fires after each period of user time, so an event
sample weighs one period. Its timer fires at the kernel's coarser tick, and leaves a sample only if
that tick hit the kernel. Ticks show well where kernel time went, but badly how much there was. The
CPU clock, which each sample reads, tells that: it is what the clock shows beyond the periods. The
simpler weight "CPU since the last sample" would give a short system call's time to the user code
after it, so it serves only for a thread that has no event.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence

from profcore.spool import layout
from profcore.spool.file import RawSample

Weighed = tuple[int, int, RawSample]
"""A time, a weight, and the record that they belong to."""

_BLOCK_NS = 500_000_000
"""Long enough to hold many ticks, and short enough to keep time near where it was spent."""
_TICK_NS = 4_000_000
_LEAST_REPORTED_NS = {layout.MISSED: 1_000_000, layout.END: 1}
_TIME, _CPU, _AMOUNT, _KIND = 0, 1, 2, 7
_TIMERS = (layout.TIMER, layout.TIMER_KERNEL)


def _scale(block: list[tuple[RawSample, int]], total_ns: int) -> Iterator[Weighed]:
    """Scales the samples' amounts to add up to `total_ns`, with one factor for each kind."""
    kernel_ns = sum(amount for sample, amount in block if sample[_KIND] == layout.KERNEL)
    user_ns = sum(amount for _, amount in block) - kernel_ns
    if not kernel_ns or not user_ns:
        user_scale = kernel_scale = total_ns / max(user_ns + kernel_ns, 1)
    else:
        # Stay near what the ticks counted, or stolen time and lost signals pass for kernel time.
        rest_ns = min(max(total_ns - user_ns, kernel_ns // 4), 3 * kernel_ns + _TICK_NS, total_ns)
        user_scale, kernel_scale = (total_ns - rest_ns) / user_ns, rest_ns / kernel_ns
    for sample, amount in block:
        scale = kernel_scale if sample[_KIND] == layout.KERNEL else user_scale
        yield sample[_TIME], round(amount * scale), sample


def weigh_running(samples: Iterable[RawSample], edges: Sequence[int]) -> Iterator[Weighed]:
    """Cuts one thread's records, which come in order, into blocks, and weighs each on its own.

    A block ends after `_BLOCK_NS`, at any of the windows' `edges`, and at a checkpoint: a BEGIN,
    END or MISSED record, which has a clock reading but no stack. Invariants:

    - Each sample is yielded once, in order, and no weight is negative.
    - A block's weights add up to what the clock advanced in it, but for rounding.
    - No sample gets time that a MISSED record covers. That record is yielded with it, as is an END
      that closes no block, unless the time is below `_LEAST_REPORTED_NS`.
    """
    block: list[tuple[RawSample, int]] = []
    start_cpu = last_cpu = -1
    next_edge = 0
    for sample in samples:
        time_ns, cpu_ns, amount = sample[:3]
        kind = sample[_KIND]
        if kind == layout.CLOCK:
            if cpu_ns > last_cpu:  # The samples in between were dropped, deleted or not read.
                yield from _scale(block, last_cpu - start_cpu)
                block, start_cpu, last_cpu = [], cpu_ns, cpu_ns
            continue
        if last_cpu < 0:  # The thread's earlier records lie before what was read.
            if kind in _TIMERS:
                amount = _TICK_NS
            start_cpu = last_cpu = max(0, cpu_ns - amount)
        cpu_ns = max(cpu_ns, last_cpu)
        passed_edge = time_ns > next_edge
        if passed_edge:
            index = bisect_left(edges, time_ns)
            next_edge = edges[index] if index < len(edges) else 1 << 62
        if block and (passed_edge or kind == layout.MISSED or last_cpu - start_cpu > _BLOCK_NS):
            yield from _scale(block, last_cpu - start_cpu)
            block, start_cpu = [], last_cpu
        if kind < layout.WAITING:  # not a checkpoint
            block.append((sample, cpu_ns - last_cpu if kind in _TIMERS else amount))
        else:
            if block:
                yield from _scale(block, cpu_ns - start_cpu)
            elif kind != layout.BEGIN and cpu_ns - last_cpu >= _LEAST_REPORTED_NS[kind]:
                yield time_ns, cpu_ns - last_cpu, sample
            block, start_cpu = [], cpu_ns
        last_cpu = cpu_ns
    yield from _scale(block, last_cpu - start_cpu)


def cut_at_edges(end_ns: int, weight_ns: int, edges: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The time and weight of each piece of a span, so that a window holds all of it or none."""
    start_ns = end_ns - weight_ns
    for edge in edges[bisect_right(edges, start_ns) : bisect_left(edges, end_ns)]:
        yield edge, edge - start_ns
        start_ns = edge
    yield end_ns, end_ns - start_ns
