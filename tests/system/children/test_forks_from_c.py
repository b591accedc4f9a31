"""C code forks workers, and runs none of Python's fork hooks."""

import os
import platform
import signal

import pytest
from helpers.samples import codes, names, samples_in
from helpers.tolerances import about

import profcore

FORKS = {
    "fork": "libc.fork()",
    "bare clone": f"libc.syscall({220 if platform.machine() == 'aarch64' else 56}, 17, 0, 0, 0, 0)",
}
WORKERS = """
    import ctypes
    libc = ctypes.PyDLL(None)
    def serve(work):
        with profcore.profile(work.__name__, enabled={with_windows}):
            work(0.2)
    {before}
    pids = {{}}
    for work in burn_a, burn_b:
        if not (pid := {fork}):
            serve(work)
            os._exit(0)
        pids[work.__name__] = pid
    assert [os.wait()[1], os.wait()[1]] == [0, 0]
    hand_over(pids=pids)
    """
A_WINDOW = "with profcore.profile(): burn_child(0.05)"


@pytest.mark.core
@pytest.mark.parametrize(
    ("gate", "with_windows", "before", "fork"),
    [
        ("1", None, "", "fork"),
        ("1", None, A_WINDOW, "fork"),
        ("all", None, "", "fork"),
        ("all", False, "", "fork"),
        ("1", None, "", "bare clone"),
    ],
)
def test_each_worker_is_a_process_of_its_own_in_one_file(run, gate, with_windows, before, fork):
    source = WORKERS.format(with_windows=with_windows, before=before, fork=FORKS[fork])
    result = run(source, PROFCORE=gate)
    (path,) = run.cwd.iterdir()
    profile = profcore.load(path)
    for name, pid in result.pids.items():
        assert profile.total_seconds(name) == about(0.2)
        for sample in samples_in(profile, name):
            assert (sample.pid, sample.process.parent_pid) == (pid, result.pid)
            assert names(sample, "python")[:3] == ["<module>", "serve", name]
    assert not codes(profile) & {"uncaptured-child", "samples-lost", "process-cut-short"}
    assert list(run.tmp.iterdir()) == []


@pytest.mark.parametrize("fork", FORKS.values(), ids=FORKS)
def test_a_worker_that_leaves_an_inherited_block_leaves_its_parent_recording(run, fork):
    result = run(f"""
        import ctypes
        libc = ctypes.PyDLL(None)
        with profcore.profile(enabled=True) as session:
            time.sleep(0.1)  # No lock of libc may be in the collector's hands at a bare clone.
            if child := {fork}:
                os.wait()
                burn_a(0.2)
        if not child:
            os._exit(0)
        hand_over(profile=session.profile)
        """)
    assert result.profile.total_seconds("burn_a") == about(0.2)


def test_a_worker_that_outlives_its_master_saves_its_own_run(run):
    source = """
        import ctypes
        master = os.getpid()
        if not ctypes.PyDLL(None).fork():
            with profcore.profile():
                os.kill(master, 9)
                burn_a(0.2)
        else:
            os.wait()
        """
    run(source, status=-signal.SIGKILL, PROFCORE="1")
    (path,) = run.cwd.iterdir()
    assert profcore.load(path).total_seconds("burn_a") == about(0.2)


def test_what_a_worker_left_to_a_master_that_is_killed_is_saved(run):
    source = """
        import ctypes
        master = os.getpid()
        for work in burn_a, burn_b:
            if not ctypes.PyDLL(None).fork():
                with profcore.profile():
                    if work is burn_b:
                        os.kill(master, 9)
                    work(0.1)
                sys.exit()
            os.wait()
        """
    run(source, status=-signal.SIGKILL, PROFCORE="1")
    saved = profcore.merge(map(profcore.load, run.cwd.iterdir()))
    assert [saved.total_seconds(name) for name in ("burn_a", "burn_b")] == [about(0.1)] * 2
    assert not list(run.tmp.iterdir())


def test_a_child_that_runs_no_python_gets_no_thread_and_no_spool(run):
    body = """
        hand_over(threads=helper().threads_of_a_forked_child())
        hand_over(spools=os.listdir(os.path.dirname(os.environ["PROFCORE_RUN"])))
        """
    result = run.record(body)
    assert result.threads == 1
    assert sum(os.path.splitext(name)[1] == ".spool" for name in result.spools) == 1


def test_all_workers_are_saved_that_came_and_went_while_the_reader_was_slow(run):
    source = """
        import ctypes, signal
        with profcore.profile(enabled=True):
            os.kill(reader := reader_pid(), signal.SIGSTOP)
        os.environ["PROFCORE"] = "1"
        for _ in range(8):
            if not ctypes.PyDLL(None).fork():
                with profcore.profile():
                    burn_a(0.05)
                profcore.record.process.current_recorder().flush(time.monotonic_ns())
                os.kill(os.getpid(), signal.SIGKILL)
            os.wait()
        os.kill(reader, signal.SIGCONT)
        """
    run(source)
    saved = profcore.merge(map(profcore.load, run.cwd.iterdir()))
    assert saved.total_seconds("burn_a") == about(0.4, 8)
