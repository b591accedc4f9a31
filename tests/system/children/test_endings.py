import signal
import struct

import pytest
from helpers.samples import codes, diagnostics, samples_in
from helpers.tolerances import about

import profcore
from profcore.spool import layout

LAST_SLICE = 0.1


@pytest.mark.parametrize(
    ("ending", "status", "cut_short"),
    [
        ("sys.exit(3)", 3, False),
        ("os._exit(7)", 7, False),
        ("os.execvp('sh', ['sh', '-c', 'exit 5'])", 5, False),
        ("os.kill(os.getpid(), 15)", -signal.SIGTERM, True),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL, True),
        ("__import__('ctypes').string_at(0)", -signal.SIGSEGV, True),
    ],
)
def test_a_dead_child_keeps_its_samples_and_its_status(run, ending, status, cut_short):
    body = f"""
        if not (child := os.fork()):
            burn_child(0.3)
            {ending}
        hand_over(child=child, status=os.waitstatus_to_exitcode(os.wait()[1]))
        """
    result = run.record(body)
    assert result.status == status
    seconds = result.profile.filter(pid=result.child).total_seconds("burn_child")
    assert 0.3 - LAST_SLICE < seconds < 0.32 if cut_short else seconds == about(0.3)
    marked = [d.process.pid for d in diagnostics(result.profile, "process-cut-short")]
    assert marked == [result.child] * cut_short


def test_workers_that_a_pool_terminates_keep_their_samples(run):
    body = """
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(burn_child, [0.3, 0.3], chunksize=1)
        """
    profile = run.record(body, setup="import multiprocessing").profile
    assert profile.total_seconds("burn_child") > 0.6 - 2 * LAST_SLICE


def test_a_frozen_child_does_not_hold_the_profile(run):
    result = run("""
        import signal
        with profcore.profile(enabled=True) as session:
            if not (child := os.fork()):
                burn_child(0.2)
                os.kill(os.getpid(), signal.SIGSTOP)
            os.waitpid(child, os.WUNTRACED)
        hand_over(profile=session.profile)
        os.kill(child, signal.SIGKILL)
        os.wait()
        """)
    assert result.profile.total_seconds("burn_child") > 0.2 - LAST_SLICE
    (late,) = diagnostics(result.profile, "process-cut-short")
    assert "stopped" in late.message


@pytest.mark.parametrize(
    ("ending", "status"), [("os._exit(7)", 7), ("os.execlp('true', 'true')", 0)]
)
def test_a_main_process_that_leaves_at_once_still_saves_its_run(run, ending, status):
    run(f"with profcore.profile(): burn_a(0.1); {ending}", status=status, PROFCORE="1")
    (path,) = run.cwd.iterdir()
    assert profcore.load(path).total_seconds("burn_a") == about(0.1)
    assert list(run.tmp.iterdir()) == []


def test_recording_goes_on_after_an_exec_that_failed(run):
    (run.cwd / "plain").write_text("not a program")
    body = """
        for path in "./plain", "./missing":
            try:
                os.execv(path, ["x"])
            except OSError:
                burn_a(0.05)
        """
    assert run.record(body).profile.total_seconds("burn_a") == about(0.1, 2)


KILLED = """
    with profcore.profile("doomed", enabled=True):
        burn_a(0.3)
        burn_b(0.3)
        os.kill(os.getpid(), 9)
"""


def test_the_spool_of_a_killed_process_without_an_output_can_be_loaded(run):
    result = run(KILLED, status=-signal.SIGKILL)
    (spool,) = run.tmp.glob(f"profcore-{result.pid}-*")
    profile = profcore.load(spool)
    assert [window.name for window in profcore.read_info(spool).windows] == ["doomed"]
    assert profile.total_seconds("burn_a") == about(0.3)
    assert profile.total_seconds("burn_b") > 0.3 - LAST_SLICE
    assert "process-cut-short" in codes(profile)
    assert all(sample.complete for sample in samples_in(profile, "burn_a"))


def test_a_damaged_record_costs_only_its_own_samples(run):
    run(KILLED, status=-signal.SIGKILL, PROFCORE_NATIVE="0")
    (path,) = run.tmp.glob("*/*/*.spool.1")
    whole = profcore.load(path.parent)
    data = bytearray(path.read_bytes())
    record = data.rindex(struct.pack("<2I", layout.MAGIC, layout.SAMPLES), 0, -len(data) // 5)
    data[record + layout.HEADER.size] ^= 0xFF  # Part of a time: only the checksum can tell.
    path.write_bytes(data)
    damaged = profcore.load(path.parent)
    assert "samples-lost" in codes(damaged) - codes(whole)
    assert len(damaged.samples) > 0.7 * len(whole.samples)


def test_a_directory_without_a_spool_is_refused(tmp_path):
    with pytest.raises(profcore.FormatError, match="no spool"):
        profcore.load(tmp_path)


def test_children_stop_recording_when_their_parent_is_killed(run):
    source = """
        with profcore.profile(enabled=True):
            if os.fork():
                os.kill(os.getpid(), 9)
        end = time.monotonic() + 60
        while open("/proc/self/timers").read() and time.monotonic() < end:
            burn_child(0.01)
        hand_over(timers=open("/proc/self/timers").read())
        """
    assert run(source, status=-signal.SIGKILL).timers == ""


def test_a_program_that_is_executed_inherits_no_signal_state_and_no_descriptor(run):
    source = """
        import random, subprocess
        SHOW = ["sh", "-c", "grep -E '^S..(Blk|Ign|Pnd)' /proc/self/status; ls /proc/self/fd"]

        def by_exec():
            reader, writer = os.pipe()
            if not os.fork():
                os.dup2(writer, 1)
                burn_child(random.uniform(0.001, 0.01))
                os.execv("/bin/sh", SHOW)
            os.close(writer)
            with open(reader) as output:
                return output.read(), os.wait()[1]

        def by_subprocess():
            done = subprocess.run(SHOW, capture_output=True, text=True, close_fds=False)
            return done.stdout, done.returncode

        def by_others():
            spawned = os.waitpid(os.posix_spawn("/bin/true", ["true"], os.environ), 0)[1]
            hooked = subprocess.run(["true"], preexec_fn=lambda: None).returncode
            return spawned, hooked, os.system("true")

        def observe():
            return by_exec(), by_subprocess(), by_others()

        plain = observe()
        with profcore.profile(enabled=True, rate=10_000) as session:
            profiled = {observe() for _ in range(25)}
        hand_over(plain=plain, profiled=profiled, profile=session.profile)
        """
    result = run(source)
    assert result.profiled == {result.plain}
    assert len({sample.pid for sample in samples_in(result.profile, "burn_child")}) > 12
    assert "process-cut-short" not in codes(result.profile)


def test_windows_of_killed_workers_are_saved_by_a_parent_that_opened_none(run):
    source = """
        for name in "first", "second":
            if not os.fork():
                with profcore.profile(name):
                    burn_child(0.1)
                profcore.start_profiling()
                burn(0.2)
                os.kill(os.getpid(), 15)
            os.wait()
        """
    run(source, PROFCORE="1")
    (path,) = run.cwd.iterdir()
    for name in "first", "second":
        assert profcore.load(path).filter(window=name).total_seconds("burn_child") == about(0.1)
    assert list(run.tmp.iterdir()) == []
