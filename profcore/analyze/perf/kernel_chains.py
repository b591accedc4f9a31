"""Decides which of perf's kernel call chains belong under which in-process sample of a thread.

A *tick* is an in-process sample that was taken on return from the kernel. A *probe* is one of
perf's samples inside the kernel. Both know their *call*: the user PC from which the kernel was
entered, and a digest of the arguments. Probes count for a tick when they lie in the very same
system call, or else when they are of the same call and near in time. Where several stacks make the
same call by turns, each gets only what it must have had, whoever's the probes were. Where one stack
seems to have the call to itself, a rare caller may still have escaped every tick, so it gets only
the frames that have too many probes to be such a caller's.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from math import lgamma, log, sqrt
from operator import attrgetter
from typing import NamedTuple

Chain = tuple[int, ...]
"""Kernel frames, root first."""

_NEAR_NS = 100_000_000
_STEADY_TICKS = 12
"""A stack with so many ticks in a row had the call to itself, unless it is used to quick turns."""
_CONTESTED_TICKS = 128
_NO_CHANCE = 1e-6
_ESCAPE_CHANCE = 1e-3
"""Another caller that would escape the ticks less often than this is taken not to exist."""
_DEVIATIONS = 4.5
"""How far a sampled share is taken to be off, at the most."""
_time = attrgetter("time_ns")


class Call(NamedTuple):
    pc: int
    arguments: int | None


class Tick(NamedTuple):
    time_ns: int
    previous_ns: int
    """The time of the thread's previous in-process sample, of any kind."""
    kernel_ns: int
    """The kernel's ticks that it stands for. Unlike the weight, this is never scaled."""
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


class _Block(NamedTuple):
    ticks: list[Tick]
    run: Tick | None
    """The first of the unbroken run of one stack's ticks that it is cut from. None when other
    stacks made the call in between."""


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
        late = rows[tick_ns // max(probes[rows[0]].period, 1) + 2 :] if rows else rows
        # But a preempted thread misses ticks, so only those that hit show how long the call was.
        begun_ns = tick.time_ns - tick.kernel_ns + tick_ns
        if sure := [probes[row] for row in late if probes[row].time_ns > begun_ns]:
            splits.update(_deal([tick], _shares(sure, 1)))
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
    same = tick.call, Call(tick.call.pc, None)
    first = end = bisect_right(probes, tick.time_ns, key=_time)
    while first and probes[first - 1].time_ns > tick.previous_ns and probes[first - 1].call in same:
        first -= 1
    return range(first, end)


def _split_group(ticks: list[Tick], probes: list[Probe]) -> Iterator[tuple[Tick, Split]]:
    callers: dict[Call | None, set[int]] = defaultdict(set)
    for tick in ticks:
        callers[tick.call].add(tick.stack)
    is_alone = len({tick.stack for tick in ticks}) == 1
    runs: dict[Tick, list[tuple[list[Tick], list[Probe]]]] = defaultdict(list)
    for (block, run), start_ns, end_ns in _blocks(ticks):
        first, end = (bisect_right(probes, bound, key=_time) for bound in (start_ns, end_ns))
        total = sum(tick.weight for tick in block) or 1
        by_stack: dict[int, list[Tick]] = defaultdict(list)
        for tick in block:
            by_stack[tick.stack].append(tick)
        for stack, own in by_stack.items():
            # Arguments that only other stacks were seen to pass are theirs.
            evidence = [p for p in probes[first:end] if stack in callers.get(p.call, (stack,))]
            part = sum(tick.weight for tick in own) / total
            if part and evidence and run:
                runs[ticks[0] if is_alone else run].append((own, evidence))
            elif part and len(own) >= _too_many_to_escape(len(evidence), len(block)):
                # Some probes must be this stack's, or even what they all share is another's.
                part = _at_least(part, 1 / (1 / len(block) + 1 / len(evidence)))
                yield from _deal(own, _shares(evidence, part))
    for blocks in runs.values():
        yield from _split_run(blocks)


def _split_run(blocks: list[tuple[list[Tick], list[Probe]]]) -> Iterator[tuple[Tick, Split]]:
    """The ticks are all of one stack. Yields nothing if they prove no frame at all."""
    leaves = Counter(probe.chain for _, probes in blocks for probe in probes)
    enough = _too_many_to_escape(sum(len(ticks) for ticks, _ in blocks), leaves.total())
    trunks = _trunks(leaves)

    def proved(chain: Chain) -> Branch:
        if leaves[chain] >= enough:
            return Branch(chain, True)
        while chain and trunks[chain] < enough:
            chain = chain[:-1]
        return Branch(chain, False)

    branches = {chain: proved(chain) for chain in leaves}
    for ticks, probes in blocks if leaves.total() >= enough else ():
        counts = Counter(branches[probe.chain] for probe in probes)
        yield from _deal(ticks, {branch: n / len(probes) for branch, n in counts.items()})


def _too_many_to_escape(others: int, samples: int) -> int:
    """The fewest of the `samples` that cannot all have hit a caller that the `others` all missed.

    One kind are ticks and the other probes. Both sample the same time, so each hit of a caller is
    of either kind by chance.
    """

    def is_too_many(count: int) -> bool:
        of_one_kind = lgamma(samples + 1) - lgamma(samples - count + 1)
        of_any_kind = lgamma(samples + others + 1) - lgamma(samples + others - count + 1)
        return of_one_kind - of_any_kind < log(_ESCAPE_CHANCE)

    return bisect_left(range(samples + 1), True, key=is_too_many)


def _trunks(leaves: Counter[Chain]) -> Counter[Chain]:
    """How many probes pass through each beginning of a chain."""
    trunks: Counter[Chain] = Counter()
    for chain, count in leaves.items():
        for depth in range(len(chain) + 1):
            trunks[chain[:depth]] += count
    return trunks


def _at_least(share: float, count: float) -> float:
    """The lower end of Wilson's interval. One sample is left out: alone, it proves no share."""
    share = max(share - 1 / count, share / 100)
    spread = _DEVIATIONS**2 / count
    return share**2 / (share + spread / 2 + sqrt(spread * (share * (1 - share) + spread / 4)))


def _blocks(ticks: list[Tick]) -> Iterator[tuple[_Block, int, int]]:
    """Cuts the ticks of one call into blocks, each with the span in which probes count for it."""
    cuts = [i for i in range(1, len(ticks)) if ticks[i].time_ns - ticks[i - 1].time_ns > _NEAR_NS]
    for first, end in zip([0, *cuts], [*cuts, len(ticks)], strict=True):
        blocks = list(_steady_and_contested(ticks[first:end]))
        for index, block in enumerate(blocks):
            head, tail = block.ticks[0], block.ticks[-1]
            start_ns = head.time_ns - (_NEAR_NS // 2 if index == 0 else 0)
            if index and (before := blocks[index - 1].ticks[-1]).stack == head.stack:
                start_ns = before.time_ns
            end_ns = tail.time_ns + (_NEAR_NS // 2 if index == len(blocks) - 1 else 0)
            yield block, start_ns, end_ns


def _steady_and_contested(ticks: list[Tick]) -> Iterator[_Block]:
    runs = [list(run) for _, run in groupby(ticks, attrgetter("stack"))]
    lengths: dict[int, list[int]] = defaultdict(list)
    for run in runs:
        lengths[run[0].stack].append(len(run))
    in_quick_turns = {
        stack: sum(own)
        for stack, own in lengths.items()
        if 2 * sum(length < _STEADY_TICKS for length in own) >= len(own)
    }

    def is_steady(run: list[Tick]) -> bool:
        if len(run) < _STEADY_TICKS:
            return len(runs) == 1
        if run[0].stack not in in_quick_turns:
            return True
        usual_share = (in_quick_turns[run[0].stack] - len(run)) / (len(ticks) - len(run))
        return usual_share ** len(run) < _NO_CHANCE

    for steady, stretch in groupby(runs, is_steady):
        if steady:
            yield from (_Block(b, run[0]) for run in stretch for b in _pieces(run, _STEADY_TICKS))
        else:
            mixed = [tick for run in stretch for tick in run]
            yield from (_Block(block, None) for block in _pieces(mixed, _CONTESTED_TICKS))


def _pieces(ticks: list[Tick], least: int) -> Iterator[list[Tick]]:
    count = max(len(ticks) // least, 1)
    for n in range(count):
        yield ticks[len(ticks) * n // count : len(ticks) * (n + 1) // count]


def _shares(probes: Sequence[Probe], part: float) -> _Shares:
    """How the time of a stack divides, if it made `part` or more of the calls in `probes`.

    A branch with the share `c` of all probes holds at least `part + c - 1` of this stack's.
    """
    leaves = Counter(probe.chain for probe in probes)
    if part >= 1:
        return {Branch(chain, True): count / len(probes) for chain, count in leaves.items()}

    def certain(count: int) -> float:
        return max(part + count / len(probes) - 1, 0) / part

    trunks = _trunks(leaves)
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
