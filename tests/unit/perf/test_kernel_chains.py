"""Which kernel call chains a sample gets, in a simulated thread whose truth is known."""

import random
from collections import Counter

import pytest
from helpers.tolerances import share_tolerance

from profcore.analyze.perf.kernel_chains import KernelEntry, PerfSample, Tick, split_ticks

TICK, PERIOD = 4_000_000, 1_001_001
READ = KernelEntry(0x1000, None)
ZERO, RANDOM = (1, 2, 3), (1, 2, 4)


def simulate(calls, missed=0):
    """Runs `calls` of stack, call, chain and duration. Returns the share of each outcome.

    `missed` is the share of the kernel's ticks that find the thread preempted.
    """
    ticks, probes, now, previous, chance = [], [], 0, 0, random.Random(2)
    for stack, call, chain, duration in calls:
        start, now = now, now + duration
        times = range(start // PERIOD * PERIOD + PERIOD, now + 1, PERIOD)
        probes += [PerfSample(time, PERIOD, call, chain) for time in times]
        if hits := sum(chance.random() >= missed for _ in range(start // TICK, now // TICK)):
            ticks.append(Tick(now, previous, hits * TICK, hits * TICK, stack, call))
            previous = now
    shares, total = Counter(), sum(tick.weight for tick in ticks)
    for tick, split in zip(ticks, split_ticks(ticks, probes, TICK), strict=True):
        assert sum(weight for _, weight in split) == tick.weight
        for branch, weight in split:
            shares[tick.stack, *branch] += weight / total
    return shares


def by_turns(one, other, duration, each=1, seed=1):
    chance = random.Random(seed)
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


@pytest.mark.parametrize("missed", [0, 0.6])
def test_quick_turns_are_told_apart_by_their_arguments(missed):
    shares = simulate(
        by_turns(("a", KernelEntry(1, 3), ZERO), ("b", KernelEntry(1, 4), RANDOM), 50_000), missed
    )
    assert mistaken(shares) == 0
    assert shares["a", ZERO, True] + shares["b", RANDOM, True] > 0.99


@pytest.mark.parametrize("missed", [0, 0.6])
@pytest.mark.parametrize("turns_of_a", [1, 6])
@pytest.mark.parametrize("seed", range(4))
def test_quick_turns_with_equal_calls_get_only_the_frames_that_they_share(missed, turns_of_a, seed):
    a, b = ("a", READ, ZERO), ("b", READ, RANDOM)
    turns = by_turns(a, b, 50_000, seed=seed)
    calls = [call for call in turns for _ in range(turns_of_a if call[0] == "a" else 1)]
    shares = simulate(calls, missed)
    assert mistaken(shares) == 0
    assert shares["a", (1, 2), False] + shares["b", (1, 2), False] + shares["a", ZERO, True] > 0.99


def test_a_long_run_of_probes_with_other_arguments_is_not_the_ticks_call():
    probes = [PerfSample(n * PERIOD, PERIOD, KernelEntry(1, 4), RANDOM) for n in range(1, 20)]
    own = Tick(20 * PERIOD, 0, 5 * TICK, 5 * TICK, "a", KernelEntry(1, 3))
    other = Tick(21 * PERIOD, own.time_ns, TICK, TICK, "b", KernelEntry(1, 4))
    assert split_ticks([own, other], probes, TICK)[0] == [(((), False), 5 * TICK)]


def test_one_tick_of_a_rare_caller_gets_none_of_the_usual_callers_frames():
    probes = [
        PerfSample(n * PERIOD, PERIOD, READ, ZERO if n % 40 else RANDOM) for n in range(1, 150)
    ]
    ticks = [
        Tick(n * TICK, (n - 1) * TICK, TICK, TICK, "b" if n == 12 else "a", READ)
        for n in range(12, 36)
    ]
    assert split_ticks(ticks, probes, TICK)[0] == [(((), False), TICK)]


def test_quick_turns_that_do_the_same_both_get_the_whole_chain():
    shares = simulate(by_turns(("a", READ, ZERO), ("b", READ, ZERO), 50_000))
    assert shares["a", ZERO, True] + shares["b", ZERO, True] > 0.99


@pytest.mark.parametrize(
    "probe",
    [
        PerfSample(10**9 - 1, PERIOD, KernelEntry(0x2000, None), ZERO),
        PerfSample(1, PERIOD, READ, ZERO),
    ],
)
def test_a_chain_from_another_pc_or_time_is_not_used(probe):
    assert split_ticks([Tick(10**9, 0, TICK, TICK, 0, READ)], [probe], TICK) == [
        [(((), False), TICK)]
    ]


@pytest.mark.parametrize("missed", [0, 0.6, 0.97])
@pytest.mark.parametrize("turns_of_a", [1, 30, 300, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_or_seldom_sampled_caller_lends_no_frames_to_another(missed, turns_of_a, seed):
    chance = random.Random(seed)
    callers = [("a", READ, ZERO), ("b", READ, RANDOM)]
    turns = chance.choices(callers, [turns_of_a, 1], k=20_000)
    shares = simulate([(*caller, chance.randrange(25_000, 75_000)) for caller in turns], missed)
    assert mistaken(shares) == 0


def test_a_caller_by_itself_keeps_its_lesser_branches():
    chance = random.Random(1)
    chains = chance.choices([ZERO, RANDOM], [9, 1], k=20_000)
    shares = simulate([("a", READ, chain, chance.randrange(25_000, 75_000)) for chain in chains])
    assert shares["a", RANDOM, True] == pytest.approx(0.1, abs=share_tolerance(0.1, 1000))
    assert shares["a", ZERO, True] + shares["a", RANDOM, True] == pytest.approx(1)
