"""Places a thread's kernel time by looks, where ticks do not show it.

A look finds the Python line that a thread is at, in the kernel or not. So the looks tell each
line's whole time, the samples of user code tell its user time, and the rest is the kernel's.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable

from profcore.spool import layout
from profcore.spool.file import RawSample

LineOf = Callable[[int], Hashable]
"""From a node to its innermost Python line, or None."""

_CPU, _AMOUNT, _DETAIL, _NODE, _KIND = 1, 2, 3, 5, 7
_DEVIATIONS = 3
_MOST_SCALED = 2
"""Looks begin only once kernel time has shown, so they stand for some more than they saw."""


def _is_beyond_chance(difference: float, variance: float) -> bool:
    return difference**2 > _DEVIATIONS**2 * variance


def place(block: list[RawSample], total_ns: int, line_of: LineOf) -> dict[RawSample, float]:
    """The weights of the ticks and looks that stand for kernel time. Empty if the ticks will do."""
    users, ticks, looks = (
        [sample for sample in block if sample[_KIND] == kind]
        for kind in (layout.USER, layout.KERNEL, layout.KERNEL_LOOK)
    )
    user_ns, ticks_ns = (sum(sample[_AMOUNT] for sample in each) for each in (users, ticks))
    kernel_ns, user_step = total_ns - user_ns, user_ns / max(len(users), 1)
    step = user_step + min((tick[_AMOUNT] for tick in ticks), default=0)
    if kernel_ns <= 0 or not _is_beyond_chance(
        kernel_ns - ticks_ns, max(kernel_ns, ticks_ns) * step
    ):
        return {}

    since_cpu, until_cpu = looks[0][_CPU], looks[-1][_CPU]
    look_step = (until_cpu - since_cpu) / max(len(looks) - 1, 1)
    in_user_code: Counter[Hashable] = Counter()
    for sample in users:
        if since_cpu <= sample[_CPU] <= until_cpu:
            in_user_code[line_of(sample[_NODE])] += sample[_AMOUNT]
    seen: dict[Hashable, tuple[list[RawSample], list[RawSample]]] = defaultdict(lambda: ([], []))
    for sample in ticks:
        seen[line_of(sample[_NODE])][0].append(sample)
    for sample in looks:
        seen[line_of(sample[_NODE]) if sample[_DETAIL] else None][1].append(sample)
    seen.pop(None, None)

    weights: dict[RawSample, float] = {}
    for line, (own_ticks, own_looks) in seen.items():
        whole_ns = len(own_looks) * look_step
        rest_ns = whole_ns - in_user_code[line]
        variance = whole_ns * look_step + in_user_code[line] * user_step
        if rest_ns > 0 and (own_ticks or _is_beyond_chance(rest_ns, variance)):
            carriers = own_ticks or own_looks  # A tick has the native frames too.
            weights |= dict.fromkeys(carriers, rest_ns / len(carriers))
    scale = min(kernel_ns / max(sum(weights.values()), 1), _MOST_SCALED)
    return {sample: weight * scale for sample, weight in weights.items()}
