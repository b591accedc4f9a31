"""A reader that dies at the worst moment is replaced, and nothing is lost or left behind."""

import os
import signal

import pytest
from helpers.machine import unshare
from helpers.samples import codes, diagnostics
from helpers.tolerances import about

import profcore

TOOLS = """
import contextlib, ctypes, fcntl, glob, signal, tempfile
from processes import has_ended, wait_until
from profcore.native import lib

def kill_reader():
    os.kill(pid := reader_pid(), signal.SIGKILL)
    wait_until(lambda: has_ended(pid))

def kill_reader_on(change, folder="."):
    "The kernel sends the signal in the very call that makes the change."
    descriptor = os.open(folder, os.O_RDONLY)
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, pid := reader_pid())
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(descriptor, fcntl.F_NOTIFY, change)
    return pid

def burn_until_a_chunk():
    while not any(os.path.getsize(name) for name in glob.glob("*.partial")):
        burn_b(0.02)

def fill_spool_disk():
    "Returns a file whose closing frees it again."
    filler = tempfile.TemporaryFile(buffering=0)
    with contextlib.suppress(OSError):
        while True:
            filler.write(bytes(1 << 20))
    return filler

def empty_segments():
    "In time the reader deletes those that it has delivered."
    for path in glob.glob(os.environ["PROFCORE_RUN"] + ".*"):
        os.truncate(path, 0)
"""


@pytest.fixture
def run(run):
    run.prelude += TOOLS
    return run


def on_a_small_disk():
    mount = 'mount -t tmpfs -o size=32m none "$TMPDIR"; exec "$@"'
    return [*unshare("--mount", "--map-root-user"), "sh", "-ec", mount, "sh"]


def assert_only_file(run, name, seconds):
    assert (os.listdir(run.cwd), os.listdir(run.tmp)) == ([name], [])
    assert profcore.load(run.cwd / name).total_seconds("burn_a") == about(seconds)


def test_a_reader_that_dies_as_it_makes_the_partial_file_leaves_none(run):
    run("""
        with profcore.profile(enabled=True, output="a.profcore"):
            pid = kill_reader_on(fcntl.DN_CREATE)
            burn_a(0.1)
        assert has_ended(pid)
        """)
    assert_only_file(run, "a.profcore", 0.1)


def test_a_dead_readers_time_is_not_counted_as_a_childs(run):
    result = run.record(
        """
        kill_reader()
        reader_pid()
        hand_over(children=sum(os.times()[2:4]))
        """,
        setup="ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # A subreaper's reader has a keeper.",
    )
    assert result.children < 0.02
    assert "uncaptured-child" not in codes(result.profile)


def test_the_last_moments_of_a_killed_programs_child_are_in_its_file(run):
    run(
        """
        with profcore.profile(enabled=True, output="a.profcore"):
            reader_pid()
            if parent := 0 if os.fork() else os.getppid():
                os.kill(parent, signal.SIGKILL)
                wait_until(lambda: has_ended(parent))
                burn_a(0.025)
                os._exit(0)
            signal.pause()
        """,
        status=-signal.SIGKILL,
    )
    assert_only_file(run, "a.profcore", 0.025)


def test_a_long_session_is_whole_if_the_reader_dies_with_the_file_in_place(run):
    result = run("""
        with profcore.profile(enabled=True, output="a.profcore", rate=10_000) as session:
            burn_a(0.1)
            burn_until_a_chunk()
            kill_reader_on(fcntl.DN_RENAME)
        empty_segments()
        hand_over(profile=session.profile)
        """)
    assert_only_file(run, "a.profcore", 0.1)
    assert result.profile.total_seconds("burn_a") == about(0.1)


@pytest.mark.parametrize("dies_with", ["the owner's part", "the heir's part"])
def test_an_heirs_file_has_nothing_twice_if_the_reader_dies_with_it_in_place(run, dies_with):
    source = f"""
        burn_a(0.1)
        parent = os.getpid()
        if is_heir := not os.fork():
            wait_until(lambda: has_ended(parent))
            burn_a(0.1)
        if is_heir == {"heir" in dies_with}:
            kill_reader_on(fcntl.DN_RENAME)
        """
    run(source, PROFCORE="all", PROFCORE_OUTPUT="a.profcore")
    assert_only_file(run, "a.profcore", 0.2)


def test_a_child_that_nothing_captured_is_reported_after_a_takeover(run):
    source = """
        with profcore.profile() as session:
            os.system("i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done")
            burn_until_a_chunk()
            kill_reader()
        empty_segments()
        hand_over(profile=session.profile)
        """
    result = run(source, PROFCORE="all", PROFCORE_RATE=10_000, PROFCORE_OUTPUT="a.profcore")
    for profile in (result.profile, profcore.load(run.cwd / "a.profcore")):
        assert len(diagnostics(profile, "uncaptured-child")) == 1


def test_a_reader_that_dies_as_it_exports_leaves_no_temporary_file(run):
    run("""
        with profcore.profile(enabled=True, output="a.folded", rate=10_000):
            burn_until_a_chunk()
            pid = kill_reader_on(fcntl.DN_CREATE)
        assert has_ended(pid)
        """)
    assert os.listdir(run.cwd) == ["a.folded"]
    assert "burn_b" in (run.cwd / "a.folded").read_text()


def test_samples_that_wait_for_room_in_the_spool_are_not_passed_over(run):
    source = """
        os.kill(pid := reader_pid(), signal.SIGSTOP)
        burn_b(0.8)  # A chunk is now due.
        with fill_spool_disk():
            burn_a(0.1)
            time.sleep(1.2)
            os.kill(pid, signal.SIGCONT)
            reader_pid()
        """
    options = {"PROFCORE": "all", "PROFCORE_RATE": 10_000, "PROFCORE_OUTPUT": "a.profcore"}
    run(source, prefix=on_a_small_disk(), **options)
    assert_only_file(run, "a.profcore", 0.1)
    assert "write-failed" not in codes(profcore.load(run.cwd / "a.profcore"))


def test_a_block_that_never_reaches_the_spool_is_reported_in_its_files(run):
    source = """
        with profcore.profile():
            burn_a(0.1)
        time.sleep(0.2)
        filler = fill_spool_disk()
        with profcore.profile(output="b.profcore"):
            burn_b(0.05)
        """
    run(source, prefix=on_a_small_disk(), PROFCORE="1", PROFCORE_OUTPUT="a.profcore")
    for name in ("a.profcore", "b.profcore"):
        (failure,) = diagnostics(profcore.load(run.cwd / name), "write-failed")
        assert "No space left" in failure.message


def test_a_partial_file_that_the_next_reader_cannot_have_is_named(run):
    source = """
        with profcore.profile(enabled=True, output="a.profcore", rate=10_000):
            burn_until_a_chunk()
            while not os.path.exists(os.environ["PROFCORE_RUN"] + ".2"):
                burn_b(0.02)
            os.kill(pid := reader_pid(), signal.SIGSTOP)
            with contextlib.suppress(FileNotFoundError):  # The reader may have done so.
                os.unlink(os.environ["PROFCORE_RUN"] + ".1")
            os.unlink("a.profcore.partial")
            os.kill(pid, signal.SIGKILL)
        """
    run(source, PROFCORE_SPOOL_LIMIT_MB=2)
    losses = diagnostics(profcore.load(run.cwd / "a.profcore"), "samples-lost")
    assert any("a.profcore.partial" in loss.message for loss in losses)


BEGUN_ON_A_FULL_DISK = """
    with profcore.profile(rate=10_000):
        pass
    with fill_spool_disk():
        profcore.start_profiling(output="b.profcore", rate=10_000)
    burn_b(0.1)
    """


def test_samples_wait_for_an_order_that_found_no_room(run):
    source = f"""{BEGUN_ON_A_FULL_DISK}
    end = time.monotonic() + 18  # By then the run alone would have let the first segment go.
    while len(glob.glob(os.environ["PROFCORE_RUN"] + ".*")) < 2:
        burn_a(0.1)
    while time.monotonic() < end:
        burn_a(0.01)
        time.sleep(0.2)
    """
    run(source, prefix=on_a_small_disk(), PROFCORE="1", PROFCORE_SPOOL_LIMIT_MB="4")
    assert profcore.load(run.cwd / "b.profcore").total_seconds("burn_b") == about(0.1)


def test_the_spool_stays_when_its_process_is_killed_with_such_an_order(run):
    source = f"""{BEGUN_ON_A_FULL_DISK}
    time.sleep(0.5)  # The collector tries the disk again.
    open("reader", "w").write(str(reader_pid()))
    os.kill(os.getpid(), signal.SIGKILL)
    """
    *prefix, script, name = on_a_small_disk()
    ended = 'while grep -qs VmRSS "/proc/$(cat reader)/status"; do sleep 0.05; done'
    script = script.replace('exec "$@"', f'"$@" || {ended}; cp -r "$TMPDIR"/profcore-* kept')
    run(source, prefix=[*prefix, script, name], PROFCORE="1")
    assert profcore.load(run.cwd / "kept").total_seconds("burn_b") == about(0.1)
