"""Whatever gives a thread its samples, its time lands where it was spent."""

import os
import signal

import pytest
from helpers.machine import require, require_perf_events
from helpers.samples import codes, diagnostics, names, samples_in
from helpers.tolerances import about, share_tolerance

from profcore.analyze import causes

REFUSAL = "helper().forbid(b'perf_event_open', 1)\n"
PHASES = """
source, buffer = open("/dev/urandom", "rb", buffering=0), bytearray(1 << 14)

def first(until):
    while time.perf_counter() < until:
        pass

def second(until):
    while time.perf_counter() < until:
        pass

def in_kernel(until):
    while time.perf_counter() < until:
        source.readinto(buffer)

def take_turns(cycle, seconds):
    ends = {first: 1 / 3, second: 2 / 3, in_kernel: 1}
    # Ticks then fall in the middle of `first`, and never on the calls that read the truth.
    start = time.perf_counter() // 0.02 * 0.02 - cycle / 6
    used = dict.fromkeys(ends, 0)
    while sum(used.values()) < seconds:
        for phase, end in ends.items():
            before = time.thread_time()
            phase(start + end * cycle)
            used[phase] += time.thread_time() - before
        start += cycle * max((time.perf_counter() - start) // cycle, 1)
    with open("/proc/self/timers") as timers, open("/proc/self/status") as status:
        caught = int(status.read().partition("SigCgt:")[2].split()[0], 16)
        hand_over(timers=timers.read(), caught=caught)
    hand_over(used={phase.__name__: seconds for phase, seconds in used.items()})
"""


@pytest.fixture
def old_kernel():
    """A command prefix under which the kernel calls itself 2.6."""
    return [require("setarch"), "--uname-2.6"]


def assert_true_shares(result, samples):
    total = sum(result.used.values())
    assert result.profile.total_seconds("take_turns") == about(total)
    for name, seconds in result.used.items():
        found = result.profile.total_seconds(name) / result.profile.total_seconds("take_turns")
        assert found == pytest.approx(seconds / total, abs=share_tolerance(0.4, samples)), name


def messages(profile):
    return [diagnostic.message for diagnostic in profile.diagnostics]


@pytest.mark.parametrize("cycle", [0.0005, 0.000994, 0.001, 0.002, 0.004])
def test_a_loop_in_step_with_the_rate_or_the_tick_gets_its_shares(run, cycle):
    require_perf_events()
    # Kernel time has the ticks' samples or, on a busy machine, still fewer looks.
    assert_true_shares(run.record(f"take_turns({cycle}, 2)", setup=PHASES), 200)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="the thread must run as it is probed")
def test_so_it_does_where_only_the_tick_serves(run):
    body = """
        from profcore.native import lib
        collector = lib.pc_control_first_page().collector_tid
        for processor, tid in zip(os.sched_getaffinity(0), [0, collector]):
            os.sched_setaffinity(tid, [processor])
        take_turns(0.001, 2.5)
        """
    assert_true_shares(run.record(body, setup=REFUSAL + PHASES), 125)


def test_waits_in_step_with_the_rate_get_their_shares(run):
    setup = """
        def first(until): time.sleep(max(until - time.perf_counter(), 0))
        def second(until): time.sleep(max(until - time.perf_counter(), 0))
        """
    body = """
        start, in_first = time.perf_counter(), 0
        for number in range(300):
            before = time.perf_counter()
            first(start + (number + 0.3) * 0.01)
            in_first += time.perf_counter() - before
            second(start + (number + 1) * 0.01)
        hand_over(truth=in_first / (time.perf_counter() - start))
        """
    result = run.record(body, setup=setup, options="mode='wall', rate=100")
    found = result.profile.total_seconds("first") / result.profile.total_seconds()
    assert found == pytest.approx(result.truth, abs=share_tolerance(0.3, 300))


@pytest.mark.parametrize("refusal", ["", REFUSAL], ids=["with events", "timer alone"])
@pytest.mark.parametrize("outer", ["enabled=True", "enabled=False"], ids=["inside one", "alone"])
def test_short_windows_at_a_low_rate_get_their_time(run, refusal, outer):
    source = f"""
sessions = []
with profcore.profile({outer}, rate=100):
    for _ in range(60):
        time.sleep(0.1)
        with profcore.profile(enabled=True, rate=100) as session:
            burn(0.025)
        sessions.append(session)
hand_over(seconds=sum(session.profile.total_seconds() for session in sessions))
"""
    # Each end of a window is off by up to half a period.
    assert run(refusal + source).seconds == pytest.approx(1.5, abs=5 * 0.0045 * 60**0.5)


def test_an_old_kernel_gets_no_timer_and_its_kernel_time_is_still_placed(run, old_kernel):
    require_perf_events()
    result = run.record("take_turns(0.0037, 2)", setup=PHASES, prefix=old_kernel)
    assert result.timers == ""
    assert_true_shares(result, 250)
    assert all(names(sample, "native") for sample in samples_in(result.profile, "first")[:1])
    unknown = samples_in(result.profile, "[native frames unknown]")
    assert not any(sample.complete for sample in unknown)
    assert causes.NO_KERNEL_TICKS.message in messages(result.profile)


def test_perf_has_kernel_frames_for_such_time(run, old_kernel, with_perf):
    options = {"setup": PHASES, "options": "perf=True", "prefix": old_kernel}
    profile = run.record("take_turns(0.1, 1.5)", **options).profile
    assert any(names(sample, "kernel") for sample in samples_in(profile, "in_kernel"))


@pytest.mark.core
def test_an_old_kernel_without_events_gets_no_signal_at_all(run, old_kernel):
    result = run.record("take_turns(0.0037, 1)", setup=REFUSAL + PHASES, prefix=old_kernel)
    assert result.timers == "" and not result.caught >> (signal.SIGURG - 1) & 1
    assert_true_shares(result, 125)
    assert any("PROFCORE_SIGNALS=all" in text for text in messages(result.profile))
    assert not any(names(sample, "native") for sample in result.profile.samples)


@pytest.mark.parametrize("signals", ["all", "user", "none"])
def test_the_choice_of_signals_can_be_overruled(run, old_kernel, signals):
    prefix = old_kernel if signals == "all" else []
    result = run.record(
        "take_turns(0.0037, 1.5)", setup=REFUSAL + PHASES, prefix=prefix, PROFCORE_SIGNALS=signals
    )
    assert_true_shares(result, 100)
    assert bool(result.timers) == (signals != "none")
    has_native = any(names(sample, "native") for sample in samples_in(result.profile, "first"))
    assert has_native == (signals != "none")
    assert (causes.SIGNALS_OFF.message in messages(result.profile)) == (signals == "none")


@pytest.mark.core
def test_a_look_from_outside_shows_no_call_that_was_not_made(run):
    setup = """
        def leaf_of_a(): return 1
        def leaf_of_b(): return 2
        def a(): return sum(leaf_of_a() for _ in range(2))
        def b(): return [leaf_of_b() for _ in range(2)]
        """
    body = """
        while time.thread_time() < 1:
            for _ in range(1000):
                a()
                b()
        """
    profile = run.record(body, setup=setup, PROFCORE_SIGNALS="none").profile
    true = [
        "<module> a a.<locals>.<genexpr> leaf_of_a",
        "<module> b b.<locals>.<listcomp> leaf_of_b",
    ]
    true.append("<module> b leaf_of_b")
    stacks = {" ".join(names(sample, "python")) for sample in profile.samples}
    assert len(stacks) > 1
    assert [s for s in stacks if not any(whole.startswith(s) for whole in true)] == []


@pytest.mark.parametrize(("limit", "cause"), [(1000, "keeps the rate below"), (100, "too low")])
def test_the_kernels_limit_on_the_rate_is_heeded(run, after_mounting, limit, cause):
    """Only this program sees the file, so the kernel itself throttles nothing."""
    require_perf_events()
    (run.cwd / "limit").write_text(f"{limit}\n")
    prefix = after_mounting("mount --bind limit /proc/sys/kernel/perf_event_max_sample_rate")
    profile = run.record("burn_a(0.3)", options="rate=5000", prefix=prefix).profile
    assert profile.total_seconds("burn_a") == about(0.3)
    assert len(profile.samples) < 0.3 * 1100
    (reduced,) = diagnostics(profile, "rate-reduced")
    assert cause in reduced.message


def test_perf_is_asked_for_no_more_than_that_limit(run, after_mounting, with_perf):
    (run.cwd / "limit").write_text("1000\n")
    prefix = after_mounting("mount --bind limit /proc/sys/kernel/perf_event_max_sample_rate")
    body = """
        burn_a(0.1)
        perf = open(f"/proc/self/task/{os.getpid()}/children").read().split()[0]
        hand_over(command=open(f"/proc/{perf}/cmdline").read())
        """
    result = run.record(body, options="rate=5000, perf=True", prefix=prefix)
    assert "freq=1000/" in result.command
    assert "perf-unavailable" not in codes(result.profile)
