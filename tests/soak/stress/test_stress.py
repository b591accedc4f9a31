import os
import re
from pathlib import Path

import pytest
from helpers.machine import require
from helpers.samples import names

HERE = Path(__file__).resolve().parent
FORKS = int(os.environ.get("TEST_FORKS", 40))


@pytest.mark.core
def test_a_short_round_of_the_stress_command_finds_no_fault(run):
    require("c++")
    assert (
        " 0 faults"
        in run.python(HERE / "stress.py", "--once", "--only=churn", "--seconds=3").stdout
    )


def test_a_quick_round_of_each_fault_is_survived(run):
    require("c++")
    output = run.python(HERE / "stress.py", "--once", "--seconds=0.2").stdout
    rounds = re.findall(r'^seed \d+, (\S+): .*"done": {"', output, re.MULTILINE)
    skipped = re.findall(r"^.* is skipped: .*", output, re.MULTILINE)
    assert len(rounds + skipped) == 15, f"a fault did not strike\n{output}"
    if skipped:
        pytest.skip("; ".join(skipped))


def test_ever_new_names_stay_under_the_cap(run):
    output = run.python(HERE / "endurance.py", "--seconds=6", "--ballast-kb=192").stdout
    sampled_mb = int(re.search(r"(\d+) MB of ballast", output)[1])
    assert sampled_mb > 1.5 * 64, "too little to have passed the cap, had it all been kept"


BUSY_PARENT = """
    import concurrent.futures, multiprocessing, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    stop = threading.Event()
    def in_thread(function, seconds):
        thread = threading.Thread(target=function, args=[seconds])
        thread.start()
        thread.join()
        return os.getpid()
    def churn():
        while not stop.wait(0.01):
            in_thread(burn_a, 0.001)
    def by_fork():
        if not (pid := os.fork()):
            in_thread(burn_child, 0.02)
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
        return pid
    def by_executor():
        context = multiprocessing.get_context("fork")
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            return pool.submit(in_thread, burn_child, 0.02).result()
    churners = [threading.Thread(target=churn) for _ in range(4)]
    """


@pytest.mark.parametrize("start", ["by_fork", "by_executor"])
def test_children_forked_among_starting_threads_hold_only_their_own_samples(run, start):
    body = f"""
        for thread in churners: thread.start()
        hand_over(pids=[{start}() for _ in range({FORKS})])
        stop.set()
        for thread in churners: thread.join()
        """
    result = run.record(body, setup=BUSY_PARENT, options="rate=10_000")
    pids = {"burn_a": set(), "burn_child": set()}
    for sample in result.profile.samples:
        for name in pids.keys() & names(sample):
            pids[name].add(sample.pid)
    assert pids["burn_a"] == {result.pid}
    assert pids["burn_child"] <= set(result.pids) <= {p.pid for p in result.profile.processes}
    # On a busy machine, a thread of 20 ms can be over before the collector gets a turn.
    assert len(pids["burn_child"]) >= FORKS // 2


def test_two_thousand_windows_hold_what_the_first_did(run):
    result = run("""
        def holdings():
            # The collector has a table of descriptors of its own.
            tasks = sorted(os.listdir("/proc/self/task"))
            return [len(os.listdir(f"/proc/self/task/{task}/fd")) for task in tasks]
        def at_rest():
            time.sleep(0.3)
            return holdings()
        for turn in range(2000):
            # A new rate makes the recorder set its timers up again.
            with profcore.profile(enabled=True, rate=1000 + turn // 20):
                sum(range(1000))
            if not turn:
                first = at_rest()
        for _ in range(30):
            if (last := at_rest()) == first:
                break
        hand_over(first=first, last=last)
        """)
    assert len(result.last) == len(result.first) == 2
    assert sum(result.last) <= sum(result.first)
