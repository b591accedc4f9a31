"""Decides which of perf's kernel call chains belong under which in-process sample of a thread.

A *tick* is an in-process sample that was taken on return from the kernel. A *probe* is one of
perf's samples inside the kernel. Both know their *call*: the user PC from which the kernel was
entered, and a digest of the arguments. Probes count for a tick when they lie in the very same
system call, or else when they are of the same call and near in time. Where several stacks make the
same call by turns, each gets only what it must have had, whoever's the probes were.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

Chain = tuple[int, ...]
"""Kernel frames, root first."""

_NEAR_NS = 100_000_000
_STEADY_TICKS = 12
"""So many ticks in a row with one stack are hardly chance: it had the call to itself."""
_CONTESTED_TICKS = 128
_time = attrgetter("time_ns")


class Call(NamedTuple):
    pc: int
    arguments: int | None


class Tick(NamedTuple):
    time_ns: int
    previous_ns: int
    """The time of the thread's previous in-process sample, of any kind."""
    weight: int
    stack: int
    call: Call


class Probe(NamedTuple):
    time_ns: int
    period: int
    call: Call | None
    """`None` for a sample in user code, which only shows that the kernel was left."""
    chain: Chain


class Branch(NamedTuple):
    chain: Chain
    reaches_leaf: bool


Split = list[tuple[Branch, int]]
"""Parts of a tick's weight, which add up to it."""
_Shares = dict[Branch, float]


def graft(ticks: Sequence[Tick], probes: Sequence[Probe], tick_ns: int) -> list[Split]:
    """The split of each tick. Both sequences are in time order. `tick_ns` is the kernel's tick."""
    splits: dict[Tick, Split] = {}
    claimed: set[int] = set()
    for tick in ticks:
        rows = _rows_of_one_call(tick, probes)
        # Had the first tick in this run come in an earlier call, that call would have been sampled.
        sure = rows[tick_ns // max(probes[rows[0]].period, 1) + 2 :] if rows else rows
        if sure:
            splits.update(_deal([tick], _shares([probes[row] for row in sure], 1)))
            claimed.update(rows)

    open_ticks = [tick for tick in ticks if tick not in splits]
    open_probes = [p for row, p in enumerate(probes) if p.call and row not in claimed]
    keys: tuple[Callable[[Call], Hashable], ...] = (lambda call: call, lambda call: call.pc)
    for key in keys:
        rivals: dict[Hashable, list[Tick]] = defaultdict(list)
        evidence: dict[Hashable, list[Probe]] = defaultdict(list)
        for tick in open_ticks:
            rivals[key(tick.call)].append(tick)
        for probe in open_probes:
            assert probe.call
            evidence[key(probe.call)].append(probe)
        for call, group in rivals.items():
            if call in evidence and not all(tick in splits for tick in group):
                for tick, split in _split_group(group, evidence[call]):
                    splits.setdefault(tick, split)
    return [splits.get(tick) or [(Branch((), False), tick.weight)] for tick in ticks]


def _rows_of_one_call(tick: Tick, probes: Sequence[Probe]) -> range:
    """The unbroken run of probes of the tick's call that leads up to it."""
    first = end = bisect_right(probes, tick.time_ns, key=_time)
    while first and probes[first - 1].time_ns > tick.previous_ns:
        call = probes[first - 1].call
        if call is None or call.pc != tick.call.pc or call != probes[end - 1].call:
            break
        first -= 1
    return range(first, end)


def _split_group(ticks: list[Tick], probes: list[Probe]) -> Iterator[tuple[Tick, Split]]:
    for block, start_ns, end_ns in _blocks(ticks):
        first, end = (bisect_right(probes, bound, key=_time) for bound in (start_ns, end_ns))
        if first == end:
            continue
        total = sum(tick.weight for tick in block) or 1
        by_stack: dict[int, list[Tick]] = defaultdict(list)
        for tick in block:
            by_stack[tick.stack].append(tick)
        for own in by_stack.values():
            part = sum(tick.weight for tick in own) / total
            if part:
                yield from _deal(own, _shares(probes[first:end], part))


def _blocks(ticks: list[Tick]) -> Iterator[tuple[list[Tick], int, int]]:
    """Cuts the ticks of one call into blocks, each with the span in which probes count for it."""
    cuts = [i for i in range(1, len(ticks)) if ticks[i].time_ns - ticks[i - 1].time_ns > _NEAR_NS]
    for first, end in zip([0, *cuts], [*cuts, len(ticks)], strict=True):
        blocks = list(_steady_and_contested(ticks[first:end]))
        for index, block in enumerate(blocks):
            start_ns = block[0].time_ns - (_NEAR_NS // 2 if index == 0 else 0)
            if index and blocks[index - 1][-1].stack == block[0].stack:
                start_ns = blocks[index - 1][-1].time_ns
            end_ns = block[-1].time_ns + (_NEAR_NS // 2 if index == len(blocks) - 1 else 0)
            yield block, start_ns, end_ns


def _steady_and_contested(ticks: list[Tick]) -> Iterator[list[Tick]]:
    contested: list[Tick] = []
    for _, same in groupby(ticks, attrgetter("stack")):
        run = list(same)
        is_steady = len(run) >= _STEADY_TICKS
        if contested and (is_steady or len(contested) >= _CONTESTED_TICKS):
            yield contested
            contested = []
        if is_steady:
            count = len(run) // _STEADY_TICKS
            for n in range(count):
                yield run[len(run) * n // count : len(run) * (n + 1) // count]
        else:
            contested += run
    if contested:
        yield contested


def _shares(probes: Sequence[Probe], part: float) -> _Shares:
    """How the time of a stack divides, if it made `part` of the calls that `probes` sampled.

    A branch with the share `c` of all probes holds at least `part + c - 1` of this stack's.
    """
    leaves = Counter(probe.chain for probe in probes)
    if part >= 1:
        return {Branch(chain, True): count / len(probes) for chain, count in leaves.items()}

    def certain(count: int) -> float:
        return max(part + count / len(probes) - 1, 0) / part

    trunks: Counter[Chain] = Counter()
    for chain, count in leaves.items():
        for depth in range(len(chain) + 1):
            trunks[chain[:depth]] += count
    shares = {Branch(chain, False): certain(count) for chain, count in trunks.items()}
    for chain, count in trunks.items():
        if chain:
            shares[Branch(chain[:-1], False)] -= certain(count)
    for chain, count in leaves.items():
        shares[Branch(chain, True)] = certain(count)
        shares[Branch(chain, False)] -= certain(count)
    return {branch: share for branch, share in shares.items() if share > 1e-9}


def _deal(ticks: list[Tick], shares: _Shares) -> Iterator[tuple[Tick, Split]]:
    """Lays the shares end to end along the ticks, which keeps the number of samples small."""
    total = sum(tick.weight for tick in ticks)
    branches = list(reversed(shares))
    weights = [round(shares[branch] * total) for branch in branches]
    weights[0] = total  # the last one takes what rounding leaves
    for tick in ticks:
        split: Split = []
        needed = tick.weight
        while needed:
            taken = min(needed, weights[-1])
            if taken:
                split.append((branches[-1], taken))
            needed -= taken
            weights[-1] -= taken
            if not weights[-1] and len(weights) > 1:
                del weights[-1], branches[-1]
        yield tick, split
