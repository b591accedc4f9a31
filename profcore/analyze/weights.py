"""Gives each of a thread's samples its share of the thread's CPU clock.

Each sample comes with the time that it stands for, and the CPU clock, which it reads, corrects the
sums. A perf event fires only in user code, and a timer adds the ticks that hit the kernel. Ticks
show well where kernel time went, but badly how much there was: that is what the clock shows beyond
the user time. The simpler weight "CPU since the last sample" would give a short system call's time
to the user code after it.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence

from profcore.analyze.looks import LineOf, Looks
from profcore.spool import layout
from profcore.spool.file import RawSample

Weighed = tuple[int, int, RawSample]
"""A time, a weight, and the record that they belong to."""

_BLOCK_NS = 500_000_000
"""Long enough to hold many ticks, and short enough to keep time near where it was spent."""
_TICK_NS = 4_000_000
_LEAST_REPORTED_NS = {layout.MISSED: 1_000_000, layout.END: 1}
_BESIDE = (layout.KERNEL, layout.EXTRA_LOOK)
_TIME, _CPU, _AMOUNT, _KIND, _LOST, _THROTTLED = 0, 1, 2, 7, 8, 9


def _scale(block: list[RawSample], total_ns: int) -> Iterator[Weighed]:
    """Scales the samples' amounts to add up to `total_ns`, with one factor for each kind."""
    kernel_ns = sum(sample[_AMOUNT] for sample in block if sample[_KIND] == layout.KERNEL)
    user_ns = sum(sample[_AMOUNT] for sample in block) - kernel_ns
    if not kernel_ns or not user_ns:
        user_scale = kernel_scale = total_ns / max(user_ns + kernel_ns, 1)
    else:
        # Stay near what the ticks counted, or stolen time and lost signals pass for kernel time.
        rest_ns = min(max(total_ns - user_ns, kernel_ns // 4), 3 * kernel_ns + _TICK_NS, total_ns)
        user_scale, kernel_scale = (total_ns - rest_ns) / user_ns, rest_ns / kernel_ns
    for sample in block:
        scale = kernel_scale if sample[_KIND] == layout.KERNEL else user_scale
        yield sample[_TIME], round(sample[_AMOUNT] * scale), sample


class _Blocks:
    """Weighs one thread's blocks, in order."""

    def __init__(self, line_of: LineOf) -> None:
        self._line_of = line_of
        self._is_in_lockstep = False
        """It holds for as long as looks go on: a loop that drifts shows it only now and then."""

    def _place(self, looks: Looks, total_ns: int) -> dict[RawSample, int]:
        """Weights that take the place of the kernel ticks', and come off those of all others."""
        if looks.show_missed_kernel_time(total_ns):
            return looks.place_kernel_time(total_ns)
        self._is_in_lockstep |= looks.show_lockstep()
        return looks.place_all_time(total_ns) if self._is_in_lockstep else {}

    def weigh(self, block: list[RawSample], total_ns: int) -> Iterable[Weighed]:
        extra = [sample for sample in block if sample[_KIND] == layout.EXTRA_LOOK]
        self._is_in_lockstep &= bool(extra)
        if len(extra) in (0, len(block)):
            return _scale(block, total_ns)
        ticks = [sample for sample in block if sample[_KIND] == layout.KERNEL]
        if not (others := [sample for sample in block if sample[_KIND] not in _BESIDE]):
            return _scale(ticks, total_ns)
        if not (weights := self._place(Looks(extra, ticks, others, self._line_of), total_ns)):
            return _scale(sorted(ticks + others), total_ns)
        for _, weight_ns, sample in _scale(others, total_ns - sum(weights.values())):
            weights[sample] = weights.get(sample, 0) + weight_ns
        return sorted((sample[_TIME], weight, sample) for sample, weight in weights.items())


def _reach(sample: RawSample) -> int:
    """How far the time that a sample stands for goes on after it. A call's ends with the call."""
    if sample[_KIND] in (layout.KERNEL, layout.TIMER_KERNEL):
        return 0
    return sample[_AMOUNT] // (2 * (1 + sample[_LOST] + sample[_THROTTLED]))


def weigh_running(
    samples: Iterable[RawSample], edges: Sequence[int], line_of: LineOf
) -> Iterator[Weighed]:
    """Cuts one thread's records, which come in order, into blocks, and weighs each on its own.

    A block ends after `_BLOCK_NS`, at any of the windows' `edges`, and at a checkpoint: a BEGIN,
    END or MISSED record, which has a clock reading but no stack. Invariants:

    - Samples are yielded in order, and no weight is negative. Each is yielded once, but for extra
      looks and the kernel ticks beside them: of those, only the ones that get time are.
    - A block's weights add up to what the clock advanced in it, but for rounding. Between two
      samples, a block ends half a step after the first.
    - No sample gets time that a MISSED record covers. That record is yielded with it, as is an END
      that closes no block, unless the time is below `_LEAST_REPORTED_NS`.
    """
    weigh = _Blocks(line_of).weigh
    block: list[RawSample] = []
    start_cpu = last_cpu = -1
    next_edge = 0
    for sample in samples:
        time_ns, cpu_ns, amount = sample[:3]
        kind = sample[_KIND]
        if kind == layout.CLOCK:
            if cpu_ns > last_cpu:  # The samples in between were dropped, deleted or not read.
                yield from weigh(block, last_cpu - start_cpu)
                block, start_cpu = [], cpu_ns + _reach(sample)
                last_cpu = start_cpu
            continue
        if last_cpu < 0:  # The thread's earlier records lie before what was read.
            start_cpu = last_cpu = max(0, cpu_ns - amount + _reach(sample))
        cpu_ns = max(cpu_ns, last_cpu)
        edge, passed_edge = next_edge, time_ns > next_edge
        if passed_edge:
            index = bisect_left(edges, time_ns)
            next_edge = edges[index] if index < len(edges) else 1 << 62
        if block and (passed_edge or kind == layout.MISSED or last_cpu - start_cpu > _BLOCK_NS):
            # With no later sample, the thread has hardly run since the edge.
            is_last = passed_edge and kind == layout.END
            reach_ns = edge - block[-1][_TIME] if is_last else _reach(block[-1])
            end_cpu = min(last_cpu + reach_ns, cpu_ns)
            yield from weigh(block, end_cpu - start_cpu)
            block, start_cpu = [], end_cpu
        if kind < layout.WAITING:  # not a checkpoint
            block.append(sample)
        else:
            if block:
                yield from weigh(block, cpu_ns - start_cpu)
            elif kind != layout.BEGIN and cpu_ns - start_cpu >= _LEAST_REPORTED_NS[kind]:
                yield time_ns, cpu_ns - start_cpu, sample
            block, start_cpu = [], cpu_ns
        last_cpu = cpu_ns
    if block:
        yield from weigh(block, last_cpu + _reach(block[-1]) - start_cpu)


def cut_at_edges(end_ns: int, weight_ns: int, edges: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The time and weight of each piece of a span, so that a window holds all of it or none."""
    start_ns = end_ns - weight_ns
    for edge in edges[bisect_right(edges, start_ns) : bisect_left(edges, end_ns)]:
        yield edge, edge - start_ns
        start_ns = edge
    yield end_ns, end_ns - start_ns
