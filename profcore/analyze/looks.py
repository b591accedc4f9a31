"""Places the time that a thread's signals have missed, by the looks that were taken beside them.

A look finds the Python line that a thread is at, whatever it does there. So the looks tell each
line's whole time, and what the signals do not account for is the line's kernel time, or time that
always falls between two ticks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from profcore.spool import layout
from profcore.spool.file import RawSample

LineOf = Callable[[int], Hashable]
"""From a node to its innermost Python line, or None."""
_Part = tuple[list[RawSample], float]
"""A time, and the samples that are to share it. Signals are best, as they have native frames."""

_CPU, _AMOUNT, _DETAIL, _NODE, _KIND = 1, 2, 3, 5, 7
_LINE_DEVIATIONS = 1.5
"""Once kernel time is known to be missing, a likely line is a better place than all lines."""
_ALL_BUT_MISSED = 1 / 8
"""On a busy machine looks are somewhat uneven, so they overrule ticks only by this much."""
_MOST_SCALED = 2
"""Looks begin only once time has been missed, so they stand for some more than they saw."""


class _Line:
    def __init__(self) -> None:
        self.looks: list[RawSample] = []
        self.kernel_ticks: list[RawSample] = []
        self.others: list[RawSample] = []
        """Those from the time of the looks."""


def _is_beyond_chance(difference: float, variance: float, deviations: float = 3) -> bool:
    return difference**2 > deviations**2 * variance


def _amounts(samples: Iterable[RawSample]) -> int:
    return sum(sample[_AMOUNT] for sample in samples)


class Looks:
    """One block of a thread's samples, with some extra looks and some others than kernel ticks."""

    def __init__(
        self,
        looks: list[RawSample],
        ticks: list[RawSample],
        others: list[RawSample],
        line_of: LineOf,
    ) -> None:
        self._ticks, self._others = ticks, others
        since_cpu, until_cpu = looks[0][_CPU], looks[-1][_CPU]
        self._look_step = (until_cpu - since_cpu) / max(len(looks) - 1, 1)
        self._step = _amounts(others) / len(others)
        self._lines: dict[Hashable, _Line] = defaultdict(_Line)
        for sample in looks:
            self._lines[line_of(sample[_NODE]) if sample[_DETAIL] else None].looks.append(sample)
        self._lineless = self._lines.pop(None, _Line()).looks
        for sample in ticks:
            self._lines[line_of(sample[_NODE])].kernel_ticks.append(sample)
        for sample in others:
            if since_cpu <= sample[_CPU] <= until_cpu:
                self._lines[line_of(sample[_NODE])].others.append(sample)
        self._lines.pop(None, None)

    def show_missed_kernel_time(self, total_ns: int) -> bool:
        """Whether the clock shows other kernel time than the ticks do."""
        kernel_ns, ticks_ns = total_ns - _amounts(self._others), _amounts(self._ticks)
        step = self._step + min((tick[_AMOUNT] for tick in self._ticks), default=0)
        return self._others[0][_KIND] == layout.USER and _is_beyond_chance(
            kernel_ns - ticks_ns, max(kernel_ns, ticks_ns) * step
        )

    def show_lockstep(self) -> bool:
        """Whether some line runs only between the ticks of a thread that has nothing else."""
        return not self._ticks and any(map(self._is_between_ticks, self._lines.values()))

    def place_kernel_time(self, total_ns: int) -> dict[RawSample, int]:
        return _scaled(list(self._kernel_time()), max(total_ns - _amounts(self._others), 0))

    def place_all_time(self, total_ns: int) -> dict[RawSample, int]:
        return _scaled(list(self._all_time()), total_ns)

    def _kernel_time(self) -> Iterator[_Part]:
        for line in self._lines.values():
            whole_ns, user_ns = len(line.looks) * self._look_step, _amounts(line.others)
            variance = whole_ns * self._look_step + user_ns * self._step
            if whole_ns > user_ns and (
                line.kernel_ticks
                or _is_beyond_chance(whole_ns - user_ns, variance, _LINE_DEVIATIONS)
            ):
                yield line.kernel_ticks or line.looks, whole_ns - user_ns

    def _is_between_ticks(self, line: _Line) -> bool:
        whole_ns, seen_ns = len(line.looks) * self._look_step, _amounts(line.others)
        variance = whole_ns * (self._look_step + self._step)
        is_missed = seen_ns < _ALL_BUT_MISSED * whole_ns
        return is_missed and _is_beyond_chance(whole_ns - seen_ns, variance)

    def _all_time(self) -> Iterator[_Part]:
        yield self._lineless, len(self._lineless) * self._look_step
        for line in self._lines.values():
            yield line.others or line.looks, len(line.looks) * self._look_step


def _scaled(parts: list[_Part], most_ns: int) -> dict[RawSample, int]:
    scale = min(most_ns / max(sum(time_ns for _, time_ns in parts), 1), _MOST_SCALED)
    return {
        sample: int(scale * time_ns / len(samples))
        for samples, time_ns in parts
        for sample in samples
    }
