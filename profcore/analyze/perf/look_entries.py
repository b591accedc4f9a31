"""Tells from where a thread had entered the kernel at a look, which has no registers.

perf's samples next to a look in time do not prove it: two lines may take turns much faster than
perf samples. All of perf's samples here are one thread's, in time order.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter, itemgetter

from profcore.analyze.perf.kernel_chains import KernelEntry, PerfSample, too_many_to_escape

_LONGEST_PREEMPTION_NS = 50_000_000
_RUN = 4
"""So many samples in a row seldom hit a site that has under a third of the time."""


def _around(samples: Sequence[PerfSample], start_ns: int, end_ns: int, more: int) -> slice:
    first, end = (bisect_left(samples, at, key=attrgetter("time_ns")) for at in (start_ns, end_ns))
    return slice(max(first - more, 0), end + more)


def _entry_between(time_ns: int, samples: Sequence[PerfSample]) -> KernelEntry | None:
    if len(pair := samples[_around(samples, time_ns, time_ns, 1)]) < 2:
        return None
    first, second = pair
    # They are one period of CPU time apart, however long the thread lacked a processor.
    is_near = second.time_ns - first.time_ns < 2 * second.period + _LONGEST_PREEMPTION_NS
    return first.entry if is_near and first.entry == second.entry else None


def entries_of_looks(
    looks: Sequence[tuple[int, int]], samples: Sequence[PerfSample]
) -> dict[int, KernelEntry]:
    """From the times and stacks of looks, the entries that are proved, by time.

    A look needs that entry on both sides, and a streak of looks at its stack during which the
    entry has too many samples to be another caller's.
    """
    entries = {}
    for _, streak in groupby(looks, itemgetter(1)):
        times = [time_ns for time_ns, _ in streak]
        during = samples[_around(samples, times[0], times[-1], 1)]
        counts = Counter(sample.entry for sample in during)
        enough = too_many_to_escape(len(times), len(during))
        for time_ns in times:
            if (entry := _entry_between(time_ns, samples)) and counts[entry] >= enough:
                entries[time_ns] = entry
    return entries


def site_of_look(time_ns: int, samples: Sequence[PerfSample]) -> int | None:
    """The instruction that a run of samples around the look all entered the kernel from."""
    run = samples[_around(samples, time_ns, time_ns, _RUN // 2)]
    sites = {sample.entry and sample.entry.pc for sample in run}
    return sites.pop() if len(run) == _RUN and len(sites) == 1 else None
