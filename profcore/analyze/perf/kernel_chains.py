"""Decides which of perf's kernel call chains belong under which of a thread's own samples.

A *tick* is one of profcore's samples, taken on return from the kernel: it has the Python stack and
the weight, but no kernel frames. A *perf sample* has the kernel's chain, but no Python frames. They
are never taken at the same moment, so all that links them is their time and their `KernelEntry`.
`split_ticks` tries the evidence from the strongest to the weakest:

1. perf samples that lie in the very system call that the tick returned from.
2. Those near in time with an equal entry, and failing that, with an equal PC. While one stack alone
   has ticks there, a rare caller may still have escaped them, so the stack gets only the frames
   with too many perf samples to be that caller's. Where stacks interleave, each gets only what it
   must have had, whoever's the perf samples were.

Invariants: a tick's parts add up to its weight, so perf never adds or moves time. What is not
proved goes to a prefix of the chain, in the worst case the empty one, and never to another chain.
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
_EXCLUSIVE_TICKS = 12
"""A stack with so many ticks in a row had the entry to itself, unless it usually interleaves."""
_INTERLEAVED_TICKS = 128
_NO_CHANCE = 1e-6
_ESCAPE_CHANCE = 1e-3
"""Another caller that would escape the ticks less often than this is taken not to exist."""
_DEVIATIONS = 4.5
"""How far a sampled share is taken to be off, at the most."""
_time = attrgetter("time_ns")


class KernelEntry(NamedTuple):
    """The user PC from which the kernel was entered, and a digest of the SP and two arguments."""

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
    entry: KernelEntry


class PerfSample(NamedTuple):
    time_ns: int
    period: int
    entry: KernelEntry | None
    """`None` for a sample in user code, which only shows that the kernel was left."""
    chain: Chain


class Prefix(NamedTuple):
    chain: Chain
    reaches_leaf: bool


class _Block(NamedTuple):
    ticks: list[Tick]
    streak: Tick | None
    """The first of one stack's consecutive ticks that it is cut from. None if stacks interleave."""


Split = list[tuple[Prefix, int]]
_Shares = dict[Prefix, float]


def split_ticks(ticks: Sequence[Tick], samples: Sequence[PerfSample], tick_ns: int) -> list[Split]:
    """The split of each tick. Both sequences are in time order. `tick_ns` is the kernel's tick."""
    splits: dict[Tick, Split] = {}
    claimed: set[int] = set()
    for tick in ticks:
        rows = _rows_in_same_call(tick, samples)
        # The rows may span several equal calls. But one that ended more than a tick after their
        # start would have left a tick of its own, so the later rows are all of this call.
        late = rows[tick_ns // max(samples[rows[0]].period, 1) + 2 :] if rows else rows
        # But a preempted thread misses ticks, so only those that hit show how long the call was.
        begun_ns = tick.time_ns - tick.kernel_ns + tick_ns
        if sure := [samples[row] for row in late if samples[row].time_ns > begun_ns]:
            splits.update(_distribute([tick], _shares(sure, 1)))
            claimed.update(rows)

    open_ticks = [tick for tick in ticks if tick not in splits]
    keys: tuple[Callable[[KernelEntry], Hashable], ...] = (lambda entry: entry, attrgetter("pc"))
    for key in keys:
        groups: dict[Hashable, tuple[list[Tick], list[PerfSample]]] = defaultdict(lambda: ([], []))
        for tick in open_ticks:
            groups[key(tick.entry)][0].append(tick)
        for row, sample in enumerate(samples):
            if sample.entry and row not in claimed:
                groups[key(sample.entry)][1].append(sample)
        for group, nearby in groups.values():
            if nearby and not all(tick in splits for tick in group):
                for tick, split in _split_group(group, nearby):
                    splits.setdefault(tick, split)
    return [splits.get(tick) or [(Prefix((), False), tick.weight)] for tick in ticks]


def _rows_in_same_call(tick: Tick, samples: Sequence[PerfSample]) -> range:
    """The consecutive perf samples with the tick's entry that lead up to it."""
    same = tick.entry, KernelEntry(tick.entry.pc, None)
    first = end = bisect_right(samples, tick.time_ns, key=_time)
    while (
        first and samples[first - 1].time_ns > tick.previous_ns and samples[first - 1].entry in same
    ):
        first -= 1
    return range(first, end)


def _split_group(ticks: list[Tick], samples: list[PerfSample]) -> Iterator[tuple[Tick, Split]]:
    """Both have one entry or PC. A streak's blocks are judged together, interleaved ones alone."""
    callers: dict[KernelEntry | None, set[int]] = defaultdict(set)
    for tick in ticks:
        callers[tick.entry].add(tick.stack)
    is_alone = len({tick.stack for tick in ticks}) == 1
    streaks: dict[Tick, list[tuple[list[Tick], list[PerfSample]]]] = defaultdict(list)
    for (block, streak), start_ns, end_ns in _blocks(ticks):
        first, end = (bisect_right(samples, bound, key=_time) for bound in (start_ns, end_ns))
        total = sum(tick.weight for tick in block) or 1
        by_stack: dict[int, list[Tick]] = defaultdict(list)
        for tick in block:
            by_stack[tick.stack].append(tick)
        for stack, own in by_stack.items():
            # Arguments that only other stacks were seen to pass are theirs.
            nearby = [s for s in samples[first:end] if stack in callers.get(s.entry, (stack,))]
            part = sum(tick.weight for tick in own) / total
            if part and nearby and streak:
                streaks[ticks[0] if is_alone else streak].append((own, nearby))
            elif part and len(own) >= too_many_to_escape(len(nearby), len(block)):
                # Some samples must be this stack's, or even what they all share is another's.
                part = _wilson_lower_bound(part, 1 / (1 / len(block) + 1 / len(nearby)))
                yield from _distribute(own, _shares(nearby, part))
    for blocks in streaks.values():
        yield from _split_streak(blocks)


def _split_streak(
    blocks: list[tuple[list[Tick], list[PerfSample]]],
) -> Iterator[tuple[Tick, Split]]:
    """The ticks are all of one stack. Yields nothing if they prove no frame at all."""
    leaves = Counter(sample.chain for _, samples in blocks for sample in samples)
    enough = too_many_to_escape(sum(len(ticks) for ticks, _ in blocks), leaves.total())
    through = _prefix_counts(leaves)

    def proved(chain: Chain) -> Prefix:
        if leaves[chain] >= enough:
            return Prefix(chain, True)
        while chain and through[chain] < enough:
            chain = chain[:-1]
        return Prefix(chain, False)

    prefixes = {chain: proved(chain) for chain in leaves}
    for ticks, samples in blocks if leaves.total() >= enough else ():
        counts = Counter(prefixes[sample.chain] for sample in samples)
        yield from _distribute(ticks, {prefix: n / len(samples) for prefix, n in counts.items()})


def too_many_to_escape(others: int, total: int) -> int:
    """The fewest of `total` samples that cannot all have hit a caller that the `others` missed.

    One kind are ticks and the other perf samples. Both sample the same time, so each hit of a
    caller is of either kind by chance, as in drawing without replacement.
    """

    def is_too_many(count: int) -> bool:
        of_one_kind = lgamma(total + 1) - lgamma(total - count + 1)
        of_any_kind = lgamma(total + others + 1) - lgamma(total + others - count + 1)
        return of_one_kind - of_any_kind < log(_ESCAPE_CHANCE)

    return bisect_left(range(total + 1), True, key=is_too_many)


def _prefix_counts(leaves: Counter[Chain]) -> Counter[Chain]:
    """How many samples pass through each beginning of a chain."""
    through: Counter[Chain] = Counter()
    for chain, count in leaves.items():
        for depth in range(len(chain) + 1):
            through[chain[:depth]] += count
    return through


def _wilson_lower_bound(share: float, count: float) -> float:
    """Of a share among `count` samples. One is left out: alone, it proves no share."""
    share = max(share - 1 / count, share / 100)
    spread = _DEVIATIONS**2 / count
    return share**2 / (share + spread / 2 + sqrt(spread * (share * (1 - share) + spread / 4)))


def _blocks(ticks: list[Tick]) -> Iterator[tuple[_Block, int, int]]:
    """Cuts the ticks of one entry into blocks, each with the time whose perf samples it gets."""
    cuts = [i for i in range(1, len(ticks)) if ticks[i].time_ns - ticks[i - 1].time_ns > _NEAR_NS]
    for first, end in zip([0, *cuts], [*cuts, len(ticks)], strict=True):
        blocks = list(_exclusive_and_interleaved(ticks[first:end]))
        for index, block in enumerate(blocks):
            head, tail = block.ticks[0], block.ticks[-1]
            start_ns = head.time_ns - (_NEAR_NS // 2 if index == 0 else 0)
            if index and (before := blocks[index - 1].ticks[-1]).stack == head.stack:
                start_ns = before.time_ns
            end_ns = tail.time_ns + (_NEAR_NS // 2 if index == len(blocks) - 1 else 0)
            yield block, start_ns, end_ns


def _exclusive_and_interleaved(ticks: list[Tick]) -> Iterator[_Block]:
    streaks = [list(streak) for _, streak in groupby(ticks, attrgetter("stack"))]
    lengths: dict[int, list[int]] = defaultdict(list)
    for streak in streaks:
        lengths[streak[0].stack].append(len(streak))
    interleaving = {
        stack: sum(own)
        for stack, own in lengths.items()
        if 2 * sum(length < _EXCLUSIVE_TICKS for length in own) >= len(own)
    }

    def is_exclusive(streak: list[Tick]) -> bool:
        if len(streak) < _EXCLUSIVE_TICKS:
            return len(streaks) == 1
        if streak[0].stack not in interleaving:
            return True
        usual_share = (interleaving[streak[0].stack] - len(streak)) / (len(ticks) - len(streak))
        return usual_share ** len(streak) < _NO_CHANCE

    for exclusive, stretch in groupby(streaks, is_exclusive):
        if exclusive:
            yield from (
                _Block(b, streak[0])
                for streak in stretch
                for b in _pieces(streak, _EXCLUSIVE_TICKS)
            )
        else:
            mixed = [tick for streak in stretch for tick in streak]
            yield from (_Block(block, None) for block in _pieces(mixed, _INTERLEAVED_TICKS))


def _pieces(ticks: list[Tick], least: int) -> Iterator[list[Tick]]:
    count = max(len(ticks) // least, 1)
    for n in range(count):
        yield ticks[len(ticks) * n // count : len(ticks) * (n + 1) // count]


def _shares(samples: Sequence[PerfSample], part: float) -> _Shares:
    """How the time of a stack divides, if it made `part` or more of the calls in `samples`.

    A prefix with the share `c` of all samples overlaps this stack's by at least `part + c - 1`,
    the Fréchet bound. What is certain of a prefix and not of its extensions stays with it.
    """
    leaves = Counter(sample.chain for sample in samples)
    if part >= 1:
        return {Prefix(chain, True): count / len(samples) for chain, count in leaves.items()}

    def certain(count: int) -> float:
        return max(part + count / len(samples) - 1, 0) / part

    through = _prefix_counts(leaves)
    shares = {Prefix(chain, False): certain(count) for chain, count in through.items()}
    for chain, count in through.items():
        if chain:
            shares[Prefix(chain[:-1], False)] -= certain(count)
    for chain, count in leaves.items():
        shares[Prefix(chain, True)] = certain(count)
        shares[Prefix(chain, False)] -= certain(count)
    return {prefix: share for prefix, share in shares.items() if share > 1e-9}


def _distribute(ticks: list[Tick], shares: _Shares) -> Iterator[tuple[Tick, Split]]:
    """Lays the shares end to end along the ticks, which keeps the number of samples small."""
    total = sum(tick.weight for tick in ticks)
    prefixes = list(reversed(shares))
    weights = [round(shares[prefix] * total) for prefix in prefixes]
    weights[0] = total  # the last one takes what rounding leaves
    for tick in ticks:
        split: Split = []
        needed = tick.weight
        while needed:
            taken = min(needed, weights[-1])
            if taken:
                split.append((prefixes[-1], taken))
            needed -= taken
            weights[-1] -= taken
            if not weights[-1] and len(weights) > 1:
                del weights[-1], prefixes[-1]
        yield tick, split
