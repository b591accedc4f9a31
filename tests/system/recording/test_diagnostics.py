"""A diagnostic concerns the windows that had the loss, names its cause, and can be acted on."""

import os

import pytest
from helpers.compiling import compile_library
from helpers.machine import require, require_perf_events
from helpers.samples import codes, diagnostics
from helpers.tolerances import about

import profcore

VARIED = """
    def varied(count):
        for number in range(count):
            exec(compile("burn(0.0005)", f"{number:04000}", "exec"))
    """
# The record is chosen, as a damaged frame that two windows share is a loss of both.
DAMAGE = """
    from profcore.spool import layout, records
    def only_here():
        burn(0.2)
    def damage(spool, kind, part=b""):
        burn(0.1)
        profcore.snapshot().windows
        os.kill(reader := reader_pid(), 19)  # Damage to what it has read would cost nothing.
        size, file = os.path.getsize(spool), os.open(spool, os.O_RDWR)
        only_here()
        ends = []
        while not ends:
            burn(0.1)
            found = records.split(os.pread(file, 1 << 24, 0), False)
            ends = [end for k, data, end in found if k == kind and part in data and end > size]
        os.pwrite(file, b"damage", ends[0] - 6)
        burn(0.1)
        os.kill(reader, 18)
    """


@pytest.mark.parametrize(
    ("loss", "code"),
    [
        (
            """resource.setrlimit(resource.RLIMIT_FSIZE, (5000, -1))
        varied(1500)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))""",
            "write-failed",
        ),
        ("damage(spool, layout.SAMPLES)", "samples-lost"),
        ("damage(spool, layout.CODE, b'only_here')", "samples-lost"),
    ],
    ids=["full disk", "damaged samples", "damaged code"],
)
def test_a_loss_is_charged_to_its_own_window_alone(run, loss, code):
    source = f"""{VARIED}{DAMAGE}
    import resource
    with profcore.profile("before") as before:
        burn_a(0.05)
    time.sleep(0.2)
    with profcore.profile("lossy", rate=5000) as lossy:
        spool = os.environ["PROFCORE_RUN"] + ".1"
        {loss}
    time.sleep(0.2)
    with profcore.profile("after") as after:
        burn_b(0.1)
    hand_over(before=before.profile, lossy=lossy.profile, after=after.profile)
    """
    result = run(source, PROFCORE=1, PROFCORE_OUTPUT="run.profcore")
    whole = profcore.load(run.cwd / "run.profcore")
    assert result.after.total_seconds("burn_b") == about(0.1), result.after.report()
    for window in "before", "lossy", "after":
        for profile in getattr(result, window), whole.filter(window=window):
            losses = codes(profile) & {"write-failed", "samples-lost"}
            assert losses == ({code} if window == "lossy" else set()), window


def test_a_disk_that_was_full_for_a_moment_and_cost_nothing_is_not_reported(run):
    body = """
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, -1))
        burn_a(0.2)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        """
    profile = run.record(body, setup="import resource").profile
    assert profile.total_seconds("burn_a") == about(0.2)
    assert "write-failed" not in codes(profile)


NAMELESS = """
static volatile int sink;
__attribute__((noinline)) static void hidden(void (*callback)(void)) { callback(); sink++; }
void enter(void (*callback)(void)) { hidden(callback); sink++; }
"""


def stripped(folder, *flags):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "nameless.c").write_text(NAMELESS)
    return str(compile_library(folder / "lib.so", folder / "nameless.c", flags=["-s", *flags]))


def test_missing_names_never_claim_more_time_than_there_is(run):
    paths = [stripped(run.folder / name) for name in "abc"]
    source = f"""
        import ctypes
        def through(paths, work):
            rest = lambda: through(paths[1:], work)
            ctypes.CDLL(paths[0]).enter(ctypes.CFUNCTYPE(None)(rest)) if paths else work()
        for name, seconds in ("long", 0.3), ("short", 0.05):
            with profcore.profile(name):
                through({paths}, lambda: burn(seconds))
        with profcore.profile("plain"):
            burn(0.05)
        """
    run(source, PROFCORE=1, PROFCORE_OUTPUT="run.profcore")
    whole = profcore.load(run.cwd / "run.profcore")
    for profile, seconds in (whole, 0.35), (whole.filter(window="short"), 0.05):
        found = diagnostics(profile, "no-symbols")
        assert set(paths) <= {diagnostic.library for diagnostic in found}
        claimed = sum(diagnostic.weight_ns or 0 for diagnostic in found) / 1e9
        assert 0.8 * seconds < claimed <= profile.total_seconds() + 1e-9
        assert sum(d.count for d in found) <= len(profile.samples) + len(found)
    assert not {d.library for d in whole.filter(window="plain").diagnostics} & set(paths)


@pytest.mark.parametrize(
    "folder", ["build", "lib/python3/site-packages/torch", "conda/lib", "target/torch"]
)
def test_only_the_builder_of_a_library_is_told_to_build_it(run, folder):
    (run.folder / "conda" / "conda-meta").mkdir(parents=True)
    (run.folder / "target" / "torch-2.0.dist-info").mkdir(parents=True)
    no_tables = ["-fno-asynchronous-unwind-tables", "-fomit-frame-pointer"]
    path = stripped(run.folder / folder, *no_tables)
    body = f"ctypes.CDLL({path!r}).enter(ctypes.CFUNCTYPE(None)(lambda: burn(0.05)))"
    profile = run.record(body, setup="import ctypes").profile
    found = [diagnostic for diagnostic in profile.diagnostics if diagnostic.library == path]
    assert found
    for diagnostic in found:
        assert ("Build it" in diagnostic.message) == (folder == "build")
        assert ("publisher" in diagnostic.message) == (folder != "build")
        assert "debug package" not in diagnostic.message


def test_a_walk_by_frame_pointers_that_fails_blames_that_option(run):
    profile = run.record("helper().c_outer(50)", options='unwind="fp"').profile
    failures = diagnostics(profile, "unwind-failed")
    assert any('Use the default, unwind="auto"' in failure.message for failure in failures)
    assert not any("unwind tables" in failure.message for failure in failures)


def test_a_thread_that_blocks_the_signal_is_told_from_one_that_was_found_late(run):
    body = "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); burn(0.1)"
    profile = run.record(body, setup="import signal").profile
    (missed,) = diagnostics(profile, "thread-not-sampled")
    assert "blocked" in missed.message and "processor" not in missed.message


@pytest.mark.parametrize(
    ("work", "ending"),
    [
        ("with profcore.profile(output='{pid}.html'): burn(0.02)", "os._exit(0)"),
        ("profcore.profile(output='{pid}.html')(burn)(0.02)", "os._exit(0)"),
        ("heap = [[n] for n in range(2_000_000)]", "sys.exit()"),
    ],
    ids=["saving in a block", "saving at exit", "teardown"],
)
def test_a_captured_child_is_never_blamed_as_uncaptured(run, work, ending):
    source = f"""
        import gc
        gc.disable()
        profcore.start_profiling()
        for _ in range(3):
            if not os.fork():
                {work}
                {ending}
            os.wait()
        hand_over(profile=profcore.stop_profiling())
        """
    profile = run(source, PROFCORE=1).profile
    assert "uncaptured-child" not in codes(profile)
    tears_down = any("free their interpreter" in d.message for d in profile.diagnostics)
    assert tears_down == ("heap" in work)


def test_a_filter_that_refuses_perf_events_is_not_taken_for_a_setting(run):
    profile = run.record("burn(0.05)", setup="helper().forbid(b'perf_event_open', 1)").profile
    (reduced,) = diagnostics(profile, "rate-reduced")
    assert "seccomp" in reduced.message and "paranoid" not in reduced.message


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a user with no other process")
def test_a_fork_that_fails_under_a_filter_costs_the_full_rate_only_while_it_fails(run):
    require_perf_events()
    for folder in run.folder, run.cwd, run.tmp:
        folder.chmod(0o777)
    user = 1_000_000 + os.getpid()
    # The interpreter may be installed where only root can read.
    prefix = [require("setpriv"), f"--reuid={user}", "--inh-caps=+dac_read_search"]
    prefix += ["--ambient-caps=+dac_read_search"]
    result = run(
        """
        import resource
        helper().forbid(b"ptrace", 1)
        before = resource.getrlimit(resource.RLIMIT_NPROC)
        resource.setrlimit(resource.RLIMIT_NPROC, (2, before[1]))  # Room for the collector alone.
        with profcore.profile(enabled=True):
            with profcore.profile(enabled=True) as tight:
                burn_a(0.1)
            resource.setrlimit(resource.RLIMIT_NPROC, before)
            end = time.monotonic() + 30
            while "perf_event" not in open("/proc/self/maps").read() and time.monotonic() < end:
                burn(0.01)
            burn(0.05)
            with profcore.profile(enabled=True) as roomy:
                burn_b(0.1)
        hand_over(tight=tight.profile, roomy=roomy.profile)
        """,
        prefix=prefix,
    )
    (reduced,) = diagnostics(result.tight, "rate-reduced")
    assert "ulimit -u" in reduced.message and "paranoid" not in reduced.message
    assert result.tight.total_seconds("burn_a") == about(0.1)
    assert "rate-reduced" not in codes(result.roomy)
    assert len(result.roomy.samples) > 60
