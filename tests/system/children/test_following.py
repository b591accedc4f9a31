import pytest
from helpers.samples import codes, diagnostics, samples_in
from helpers.tolerances import about

import profcore

PYTHON = (
    'import subprocess; python = lambda code: [sys.executable, "-c", "from work import *; " + code]'
)

# The fork server's socket needs a shorter path than that of a test's folder.
POOLS = 'import multiprocessing, tempfile; tempfile.tempdir = "/tmp"'


def pids_in(profile, name):
    return {sample.pid for sample in samples_in(profile, name)}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.core
@pytest.mark.usefixtures("either_thread")
def test_a_pools_workers_are_followed_under_their_own_pids(run, method):
    body = f"""
        context = multiprocessing.get_context({method!r})
        with context.Pool(3) as pool:
            hand_over(pids=set(pool.map(burn_child, [0.1] * 3, chunksize=1)))
            pool.close()
            pool.join()
        hand_over(method=multiprocessing.get_start_method(allow_none=True))
        """
    result = run.record(body, setup=POOLS)
    assert pids_in(result.profile, "burn_child") == result.pids
    assert result.profile.total_seconds("burn_child") == about(0.3, 3)
    assert not codes(result.profile) & {"process-cut-short", "samples-lost"}
    assert result.stderr == ""
    assert list(run.tmp.glob("profcore-*")) == []


@pytest.mark.parametrize(
    "work",
    [
        "ProcessPoolExecutor(2).map(burn_child, [0.1] * 2)",
        "(j := __import__('joblib')).Parallel(2)(j.delayed(burn_child)(0.1) for _ in 'ab')",
    ],
    ids=["futures", "loky"],
)
def test_executors_are_followed_while_their_workers_live_on(run, work):
    if "joblib" in work:
        pytest.importorskip("joblib")
    result = run.record(f"hand_over(pids=set({work}))", setup="from concurrent.futures import *")
    assert pids_in(result.profile, "burn_child") == result.pids
    assert result.profile.total_seconds("burn_child") == about(0.2, 2)


@pytest.mark.core
def test_a_forked_child_has_its_own_samples_and_leaves_the_window_to_its_parent(run):
    result = run("""
        with profcore.profile(enabled=True, output="{pid}.profcore") as session:
            burn_a(0.1)
            if child := os.fork():
                os.waitpid(child, 0)
                burn_b(0.1)
        if not child:
            burn_child(0.1)
            sys.exit(session.profile is not None or profcore.is_profiling())
        hand_over(profile=session.profile, child=child)
        """)
    assert [path.name for path in run.cwd.iterdir()] == [f"{result.pid}.profcore"]
    for name, pid in ("burn_a", result.pid), ("burn_b", result.pid), ("burn_child", result.child):
        assert pids_in(result.profile, name) == {pid}
        assert result.profile.total_seconds(name) == about(0.1)
    assert result.stderr == ""


def test_grandchildren_and_a_python_that_calls_exec_are_followed(run):
    body = """
        second = python("burn_b(0.1)")
        first = python(f"import os; burn_a(0.1); os.execv({sys.executable!r}, {second})")
        subprocess.run(python(f"import subprocess; subprocess.run({first})"), check=True)
        """
    profile = run.record(body, setup=PYTHON).profile
    before, after = (samples_in(profile, name)[0].process for name in ("burn_a", "burn_b"))
    assert (before.pid, after.parent_id) == (after.pid, before.id)
    assert len(profile.processes) == 4
    assert profile.total_seconds("burn") == about(0.2, 2)
    assert "process-cut-short" not in codes(profile)
    assert profile.total_seconds("[interpreter start-up]") > 0


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_from_before_the_first_window_records_only_while_one_is_open(run, method):
    source = f"""
        {POOLS}
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                for name in "first", "second":
                    pool.apply(burn_b, [0.1])
                    with profcore.profile(name):
                        pool.apply(burn_a, [0.2])
                pool.apply(burn_b, [0.1])
        """
    run(source, PROFCORE="1")
    (path,) = run.cwd.iterdir()
    profile = profcore.load(path)
    assert "burn_b" not in profile
    for name in "first", "second":
        # An idle worker takes a moment to wake, and longer on a busy machine.
        assert 0.15 < profile.filter(window=name).total_seconds("burn_a") < 0.22


def test_a_window_never_covers_its_parent_or_siblings(run):
    source = """
        reader, writer = os.pipe()
        with profcore.profile("parent"):
            pass
        for role in "recorder", "sibling":
            if not os.fork():
                if role == "recorder":
                    with profcore.profile("child"):
                        os.write(writer, b"go")
                        burn_child(0.2)
                else:
                    os.read(reader, 1)
                    burn_b(0.1)
                os._exit(0)
        os.read(reader, 1)
        burn_a(0.1)
        os.wait(), os.wait()
        """
    run(source, PROFCORE="1")
    (path,) = run.cwd.iterdir()
    profile = profcore.load(path)
    assert profile.filter(window="child").total_seconds("burn_child") == about(0.2)
    assert "burn_a" not in profile
    assert "burn_b" not in profile


def test_children_can_be_left_out(run):
    body = """
        subprocess.run(python("burn_child(0.1)"))
        if not os.fork():
            os._exit(len(os.listdir("/proc/self/task")))
        hand_over(threads=os.waitstatus_to_exitcode(os.wait()[1]))
        """
    result = run.record(body, setup=PYTHON, options="children=False")
    assert (len(result.profile.processes), result.threads) == (1, 1)
    assert "uncaptured-child" not in codes(result.profile)


@pytest.mark.core
def test_an_unchanged_program_is_one_run_with_one_file(run):
    source = f"""
        import os, sys
        from work import *
        {PYTHON}
        burn_a(0.1)
        subprocess.run(python("burn_child(0.1)"))
        os.execv(sys.executable, python("burn_b(0.1)"))
        """
    result = run(source, prelude="", PROFCORE="All")
    (path,) = run.cwd.iterdir()
    assert result.stderr == f"profcore: saved {path}\n"
    profile = profcore.load(path)
    for name in "burn_a", "burn_child", "burn_b":
        assert profile.total_seconds(name) == about(0.1)
    assert list(run.tmp.iterdir()) == []


def test_a_child_that_outlives_the_run_saves_its_own_windows(run):
    source = """
        reader, writer = os.pipe()
        with profcore.profile("parent"):
            child = os.fork()
        if not child:
            os.close(writer)
            os.read(reader, 1)
            with profcore.profile("orphan"):
                burn_child(0.05)
        """
    run(source, PROFCORE="1")
    windows = [profcore.read_info(path).windows for path in run.cwd.iterdir()]
    assert sorted(window.name for (window,) in windows) == ["orphan", "parent"]
    assert list(run.tmp.iterdir()) == []


@pytest.mark.parametrize(
    "child",
    [
        "subprocess.run(['sh', '-c', 'i=0; while [ $i -lt 200000 ]; do i=$((i+1)); done'])",
        "subprocess.run(python('burn(0.3)'), env={'PYTHONPATH': os.environ['PYTHONPATH']})",
    ],
    ids=["not Python", "no variable"],
)
def test_the_time_of_a_child_that_nothing_captured_is_reported(run, child):
    body = f"{child}; hand_over(used=sum(os.times()[2:4]))"
    result = run.record(body, setup=PYTHON)
    (uncaptured,) = diagnostics(result.profile, "uncaptured-child")
    assert uncaptured.weight_ns / 1e9 == pytest.approx(result.used, abs=0.03)
    assert "perf=True" in uncaptured.message


def test_a_living_child_that_started_too_early_is_reported(run):
    setup = f"""
        {POOLS}
        def serve(pipe):
            while True:
                pipe.send(burn_child(pipe.recv()))
        if __name__ == "__main__":
            pipe, other = multiprocessing.Pipe()
            context = multiprocessing.get_context("forkserver")
            context.Process(target=serve, args=[other], daemon=True).start()
            pipe.send(0.2), pipe.recv()
        """
    profile = run.record("pipe.send(0.3), pipe.recv()", setup=setup).profile
    (uncaptured,) = diagnostics(profile, "uncaptured-child")
    assert uncaptured.weight_ns / 1e9 == pytest.approx(0.3, abs=0.05)


def test_captured_children_are_not_reported_as_uncaptured(run):
    body = """
        for _ in range(10):
            if not os.fork():
                burn_child(0.03)
                os._exit(0)
            os.wait()
        """
    profile = run.record(body).profile
    assert len(pids_in(profile, "burn_child")) == 10
    assert "uncaptured-child" not in codes(profile)


def test_a_child_trusts_no_spool_that_another_user_could_write(run):
    body = """
        (top,) = os.scandir(os.environ["TMPDIR"])
        hand_over(mode=top.stat().st_mode & 0o777)
        os.chmod(top, 0o711)
        subprocess.run(python("burn_child(0.1)"), check=True)
        """
    result = run.record(body, setup=PYTHON)
    assert result.mode == 0o700
    assert len(result.profile.processes) == 1


@pytest.mark.parametrize("value", ["nonsense", "/no/such/1.spool", "/dev/null", "/"])
def test_a_stale_run_variable_is_ignored(run, value):
    done = run.python("-c", "print('ran')", PROFCORE_RUN=value)
    assert (done.stdout, done.stderr) == ("ran\n", "")


def test_equal_pids_of_different_runs_stay_apart_when_merged(run):
    profile = run.record("burn_a(0.05)").profile
    other = run.record("burn_b(0.05)").profile
    merged = profcore.merge([profile, other])
    assert len({process.id for process in merged.processes}) == 2
    assert "burn_b" not in merged.filter(process=merged.processes[0])
