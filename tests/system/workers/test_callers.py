"""Whose work the samples of a library's threads are, with a pool whose every second is known."""

from bisect import bisect
from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.samples import diagnostics
from helpers.tolerances import about

import profcore

HERE = Path(__file__).parent
ONE, SEVERAL = "[worker threads]", "[worker threads, several possible callers]"
SETUP = """
import ctypes
from ctypes import c_double
pool = ctypes.CDLL(os.environ["TEST_POOL"])
def first(seconds):
    pool.run_on_pool(c_double(seconds))
def second(seconds):
    pool.run_on_pool(c_double(seconds))
def side_by_side(*functions):
    threads = [threading.Thread(target=function, args=[0.3]) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    pool = compile_library(
        folder / "libpool.so.1.0", HERE / "pool.c", flags=["-Wl,-soname,libpool.so.1"]
    )
    user = compile_library(folder / "libuser.so", HERE / "pool.c", flags=["-DUSER", pool])
    return {"TEST_POOL": pool, "TEST_USER": user}


@pytest.fixture
def record(run, libraries):
    run.variables |= libraries
    return lambda body, setup="", **more: run.record(body, setup=SETUP + setup, **more).profile


def crunched(profile, caller=None):
    """The pool's time under a function, or under none."""
    return sum(
        sample.weight
        for sample in profile.samples
        if any(frame.name == "crunch" for frame in sample.stack)
        and (caller in [frame.name for frame in sample.caller] if caller else not sample.caller)
    )


@pytest.mark.core
def test_a_pools_time_counts_for_the_line_that_waits_for_it(record, run):
    profile = record("first(0.3); second(0.15)")
    assert profile.total("first") == profile.self_total("first") == about(0.3)
    assert profile.total("second") == about(0.15)
    assert profile.total(ONE) == about(0.45, 2)
    profile.save(run.cwd / "out.folded")
    stacks = (run.cwd / "out.folded").read_text().splitlines()
    assert any(all(name in stack for name in ("first", ONE, "crunch")) for stack in stacks)


def test_a_sample_keeps_its_own_stack_and_thread_and_names_its_caller(record, run):
    record("first(0.1)").save(run.cwd / "out.profcore")
    samples = [s for s in profcore.load(run.cwd / "out.profcore").samples if s.caller]
    assert len(samples) > 20
    for sample in samples:
        assert [frame.name for frame in sample.caller] == ["<module>", "first"]
        assert {frame.kind for frame in sample.stack} == {"native"}
        assert "serve" in [frame.name for frame in sample.stack]
        assert sample.tid != sample.pid


@pytest.mark.core
def test_calls_of_a_few_samples_each_go_to_their_own_lines(record):
    profile = record("for _ in range(150): first(0.003); second(0.001)")
    samples = len(profile.samples)
    assert crunched(profile) < 0.1 * profile.total()
    # Of n samples, each falls in one of the two at random.
    share = profile.total("second") / profile.total(ONE)
    assert share == pytest.approx(0.25, abs=5 * (0.25 * 0.75 / samples) ** 0.5)


def test_short_calls_keep_their_own_samples_beside_many_idle_threads(run, libraries):
    setup = """
for _ in range(300):
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
"""
    body = """
    starts = []
    for _ in range(60):
        for function in first, second:
            starts.append(time.time_ns())
            function(0.004)
    hand_over(starts=starts)
    """
    result = run.record(body, setup=SETUP + setup, **libraries)
    right = [
        sample.caller[-1].name == ("second", "first")[bisect(result.starts, sample.time_ns) % 2]
        for sample in result.profile.samples
        if sample.caller
    ]
    assert len(right) > 100
    # The first move of a thread that was idle may be seen late.
    assert sum(right) > 0.9 * len(right)


def test_a_library_that_only_uses_the_pool_is_a_caller_too(record):
    setup = """
user = ctypes.CDLL(os.environ["TEST_USER"])
def third():
    user.run_through_user(c_double(0.2))
"""
    assert crunched(record("third()", setup), "third") == about(0.2)


def test_with_two_threads_in_the_library_the_marker_says_so(record):
    profile = record("side_by_side(first, second)")
    assert profile.total(SEVERAL) > 0.3
    assert profile.total(ONE) + profile.total(SEVERAL) == about(0.6, 4)
    # Only while the other has not begun, or has ended.
    assert crunched(profile, "first") + crunched(profile, "second") == pytest.approx(
        profile.total(ONE), abs=0.03
    )


def test_several_callers_keep_the_lines_that_they_share(record):
    profile = record("side_by_side(first, first)")
    assert profile.total(SEVERAL) > 0.3
    assert crunched(profile, "first") == about(0.6, 4)


def test_threads_that_wait_or_run_elsewhere_are_no_callers(record):
    setup = """
for _ in range(12):
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
"""
    profile = record("side_by_side(first, burn)", setup)
    assert SEVERAL not in profile
    assert crunched(profile, "first") == about(0.3, 2)


def test_a_background_thread_stays_a_root_while_its_library_is_called(record):
    profile = record(
        """
        pool.set_housekeeping(1)
        burn(0.1); time.sleep(0.1); first(0.2); burn(0.1)
        pool.set_housekeeping(0)
        """
    )
    house = [s for s in profile.samples if any(f.name == "keep_house" for f in s.stack)]
    assert len(house) > 50
    assert [sample for sample in house if sample.caller] == []
    assert profile.total("first") == about(0.2)


def test_a_thread_of_no_known_pool_keeps_the_python_code_that_it_runs(record):
    body = "pool.run_and_call_back(c_double(0.1), ctypes.CFUNCTYPE(None)(lambda: burn(0.1)))"
    profile = record(body)
    assert profile.total("burn") == about(0.1)
    assert profile.total(ONE) == about(0.1, 2)


def test_workers_get_their_callers_labels_and_task(record):
    setup = """
import asyncio
async def main():
    asyncio.current_task().set_name("job")
    burn(0.02)
    with profcore.labels(query="top"):
        first(0.2)
    second(0.1)
"""
    profile = record("asyncio.run(main())", setup)
    assert profile.filter(labels={"query": "top"}).total() == about(0.2)
    assert crunched(profile.filter(task="job"), "second") == about(0.1)


def test_a_window_on_one_thread_has_the_work_that_was_done_for_it(record):
    body = "first(0.2); side_by_side(second)"
    profile = record(body, options='scope="thread"')
    assert profile.total() == about(0.2, 2)


def test_a_window_that_opens_in_the_middle_of_another_threads_call_finds_it(run, libraries):
    source = """
def timed():
    with profcore.profile(enabled=True) as session:
        time.sleep(0.1)
    return session.profile
threading.Thread(target=first, args=[60], daemon=True).start()
time.sleep(0.05)
with profcore.profile(enabled=True):
    time.sleep(0.4)
    hand_over(inner=timed())
hand_over(alone=timed())
"""
    result = run(SETUP + source, **libraries)
    for profile in result.inner, result.alone:
        assert crunched(profile, "first") > 2 * crunched(profile)


def test_in_wall_mode_the_caller_has_its_wait_and_no_more(record):
    profile = record("first(0.2)", options='mode="wall"')
    assert profile.total("crunch") > 0.1
    assert not any(sample.caller for sample in profile.samples)


def test_a_forked_child_has_callers_of_its_own(run, libraries):
    setup = """
import ctypes
def child():
    ctypes.CDLL(os.environ["TEST_POOL"]).run_on_pool(ctypes.c_double(0.2))
"""
    body = """
    if not (pid := os.fork()):
        child()
        os._exit(0)
    os.waitpid(pid, 0)
    """
    profile = run.record(body, setup=setup, **libraries).profile
    assert crunched(profile, "child") == about(0.2, 4)


def test_a_short_window_knows_a_line_whose_wait_was_read_long_before(run, libraries):
    source = """
with profcore.profile(enabled=True):
    first(0.3)
    profiles = []
    for _ in range(5):
        time.sleep(0.15)
        with profcore.profile(enabled=True) as session:
            first(0.008)
        profiles.append(session)
hand_over(merged=profcore.merge(session.profile for session in profiles))
"""
    merged = run(SETUP + source, **libraries).merged
    assert crunched(merged, "first") > 9 * crunched(merged)


@pytest.mark.parametrize(
    ("setup", "options"),
    [
        ("", "native=False"),
        ('assert helper().forbid_in_all_threads(b"process_vm_readv", 1) == 0', ""),
    ],
)
def test_work_whose_caller_cannot_be_looked_for_is_counted(record, setup, options):
    profile = record("first(0.2); burn(0.1)", setup, options=options)
    (unknown,) = diagnostics(profile, "caller-unknown")
    assert profile.total("first") < 0.05 and unknown.weight_ns / 1e9 == about(0.2, 2)
    assert ("native=True" if options else "process_vm_readv") in unknown.message


def test_a_pool_under_a_filter_of_its_own_is_counted_and_not_killed(record):
    setup = """
import shutil
def start_under_filter(_):
    global pool
    assert helper().forbid(b"process_vm_readv", 0) == 0
    pool = ctypes.CDLL(shutil.copy(os.environ["TEST_POOL"], "./libsecond.so"))
side_by_side(start_under_filter)
"""
    (unknown,) = diagnostics(record("first(0.2)", setup), "caller-unknown")
    assert unknown.weight_ns / 1e9 == about(0.2, 2)


@pytest.mark.parametrize("options", ["", 'mode="wall"', 'mode="wall", native=False'])
def test_no_caller_is_missed_where_it_is_found_or_not_wanted(record, options):
    assert not diagnostics(record("first(0.1)", options=options), "caller-unknown")


def test_a_python_thread_that_ends_in_c_code_is_no_worker_without_a_caller(record):
    setup = """
libc, key = ctypes.CDLL(None), ctypes.c_uint()
libc.pthread_key_create(ctypes.byref(key), pool.tidy_up)
def work(seconds):
    libc.pthread_setspecific(key, ctypes.c_void_p(1))
    burn(seconds)
"""
    profile = record("side_by_side(work); time.sleep(0.1)", setup, options="native=False")
    assert sum(d.weight_ns for d in diagnostics(profile, "caller-unknown")) < 0.1e9
