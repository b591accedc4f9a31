"""Which kernel call chains a sample gets, in a simulated thread whose truth is known."""

import random
from collections import Counter

import pytest

from profcore.analyze.perf.graft import Call, Probe, Tick, graft

TICK, PERIOD = 4_000_000, 1_001_001
READ = Call(0x1000, None)
ZERO, RANDOM = (1, 2, 3), (1, 2, 4)


def simulate(calls):
    """Runs `calls` of stack, call, chain and duration. Returns the share of each outcome."""
    ticks, probes, now, previous = [], [], 0, 0
    for stack, call, chain, duration in calls:
        start, now = now, now + duration
        times = range(start // PERIOD * PERIOD + PERIOD, now + 1, PERIOD)
        probes += [Probe(time, PERIOD, call, chain) for time in times]
        if hits := now // TICK - start // TICK:
            ticks.append(Tick(now, previous, hits * TICK, stack, call))
            previous = now
    shares = Counter()
    for tick, split in zip(ticks, graft(ticks, probes, TICK), strict=True):
        assert sum(weight for _, weight in split) == tick.weight
        for branch, weight in split:
            shares[tick.stack, *branch] += weight / now
    return shares


def by_turns(one, other, duration, each=1):
    chance = random.Random(1)
    return [
        (*caller, chance.randrange(duration // 2, duration * 3 // 2))
        for _ in range(2_000_000_000 // (2 * duration * each))
        for caller in [one] * each + [other] * each
    ]


def mistaken(shares):
    return shares["a", RANDOM, True] + shares["b", ZERO, True]


@pytest.mark.parametrize(("duration", "each"), [(50_000, 5000), (30_000_000, 1)])
def test_phases_and_long_calls_from_one_pc_are_told_apart(duration, each):
    shares = simulate(by_turns(("a", READ, ZERO), ("b", READ, RANDOM), duration, each))
    assert mistaken(shares) == 0
    assert shares["a", ZERO, True] > 0.4 and shares["b", RANDOM, True] > 0.4


def test_quick_turns_are_told_apart_by_their_arguments():
    shares = simulate(by_turns(("a", Call(1, 3), ZERO), ("b", Call(1, 4), RANDOM), 50_000))
    assert shares["a", ZERO, True] + shares["b", RANDOM, True] > 0.99


def test_quick_turns_with_equal_calls_get_only_the_frames_that_they_share():
    shares = simulate(by_turns(("a", READ, ZERO), ("b", READ, RANDOM), 50_000))
    assert mistaken(shares) < 0.05
    assert shares["a", (1, 2), False] + shares["b", (1, 2), False] > 0.8


def test_quick_turns_that_do_the_same_both_get_the_whole_chain():
    shares = simulate(by_turns(("a", READ, ZERO), ("b", READ, ZERO), 50_000))
    assert shares["a", ZERO, True] + shares["b", ZERO, True] > 0.99


@pytest.mark.parametrize(
    "probe", [Probe(10**9 - 1, PERIOD, Call(0x2000, None), ZERO), Probe(1, PERIOD, READ, ZERO)]
)
def test_a_chain_from_another_pc_or_time_is_not_used(probe):
    assert graft([Tick(10**9, 0, TICK, 0, READ)], [probe], TICK) == [[(((), False), TICK)]]
