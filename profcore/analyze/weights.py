"""Gives each of a thread's samples its share of the thread's CPU clock.

An event sample weighs its period, which measures user time. What the clock shows beyond that is
kernel time, and is shared among the ticks that hit the kernel. "CPU since the last sample" would
instead give a short system call's time to the user code that follows it.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence

from profcore.spool import layout
from profcore.spool.file import RawSample

Weighed = tuple[int, int, RawSample]
"""A time, a weight, and the record that they belong to."""

_BLOCK_NS = 500_000_000
"""Weights add up to the clock within each stretch of this much CPU time, and at windows' edges."""
_TICK_NS = 4_000_000
_LEAST_REPORTED_NS = {layout.MISSED: 1_000_000, layout.END: 1}
_TIME, _CPU, _AMOUNT, _KIND = 0, 1, 2, 7
_TIMERS = (layout.TIMER, layout.TIMER_KERNEL)


def _share(block: list[tuple[RawSample, int]], total_ns: int) -> Iterator[Weighed]:
    kernel_ns = sum(amount for sample, amount in block if sample[_KIND] == layout.KERNEL)
    user_ns = sum(amount for _, amount in block) - kernel_ns
    if not kernel_ns or not user_ns:
        user_scale = kernel_scale = total_ns / max(user_ns + kernel_ns, 1)
    else:
        # Time that a hypervisor stole, or a lost signal, must not pass for kernel time.
        rest_ns = min(max(total_ns - user_ns, kernel_ns // 4), 3 * kernel_ns + _TICK_NS, total_ns)
        user_scale, kernel_scale = (total_ns - rest_ns) / user_ns, rest_ns / kernel_ns
    for sample, amount in block:
        scale = kernel_scale if sample[_KIND] == layout.KERNEL else user_scale
        yield sample[_TIME], round(amount * scale), sample


def weigh_running(samples: Iterable[RawSample], edges: Sequence[int]) -> Iterator[Weighed]:
    """`samples` are one thread's, in order. CPU time that has no sample comes as MISSED or END."""
    block: list[tuple[RawSample, int]] = []
    start_cpu = last_cpu = -1
    next_edge = 0
    for sample in samples:
        time_ns, cpu_ns, amount = sample[:3]
        kind = sample[_KIND]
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
            yield from _share(block, last_cpu - start_cpu)
            block, start_cpu = [], last_cpu
        if kind < layout.WAITING:
            block.append((sample, cpu_ns - last_cpu if kind in _TIMERS else amount))
        else:
            if block:
                yield from _share(block, cpu_ns - start_cpu)
            elif kind != layout.BEGIN and cpu_ns - last_cpu >= _LEAST_REPORTED_NS[kind]:
                yield time_ns, cpu_ns - last_cpu, sample
            block, start_cpu = [], cpu_ns
        last_cpu = cpu_ns
    yield from _share(block, last_cpu - start_cpu)


def cut_at_edges(end_ns: int, weight_ns: int, edges: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The time and weight of each piece of a span, so that a window holds all of it or none."""
    start_ns = end_ns - weight_ns
    for edge in edges[bisect_right(edges, start_ns) : bisect_left(edges, end_ns)]:
        yield edge, edge - start_ns
        start_ns = edge
    yield end_ns, end_ns - start_ns
