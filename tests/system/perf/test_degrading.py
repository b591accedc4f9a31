"""Without a working perf, the in-process profile still comes, and says why and what to do."""

import os
import subprocess
from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.machine import require

WINDOW = """
    start({options})
    burn(0.1)
    stop()
    assert children() == []
"""
TOOL = 'subprocess.run("head -c 40000000 /dev/zero | sha256sum >/dev/null", shell=True)'


def only_trouble(profile, code):
    assert profile.total_seconds("burn") > 0.05
    (diagnostic,) = [d for d in profile.diagnostics if d.code.startswith("perf-")]
    assert diagnostic.code == code
    return diagnostic.message


def fake_perf(run, body):
    path = run.folder / "bin" / "perf"
    path.parent.mkdir()
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    run.variables["PATH"] = f"{path.parent}:{os.environ['PATH']}"


@pytest.fixture
def unprivileged(run):
    """A command prefix that gives up root."""
    if os.geteuid() != 0:
        return []
    for folder in run.folder, run.cwd, run.tmp:
        folder.chmod(0o777)
    # The interpreter may be installed where only root can read.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return [require("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", *reading]


def test_a_missing_perf_names_the_package(run):
    run.variables["PATH"] = "/nonexistent"
    assert "linux-perf" in only_trouble(run(WINDOW.format(options="")).profile, "perf-unavailable")


def test_a_refusal_gives_perfs_words_and_the_setting(run):
    fake_perf(run, "echo 'No permission to enable this event.' >&2; exit 255")
    message = only_trouble(run(WINDOW.format(options="")).profile, "perf-unavailable")
    paranoia = Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip()
    assert "No permission to enable this event." in message
    assert f"perf_event_paranoid is {paranoia}" in message


def test_an_unknown_event_gives_perfs_words(run):
    profile = run(WINDOW.format(options="perf_flags='-e no-such-thing'")).profile
    message = only_trouble(profile, "perf-unavailable")
    assert "no-such-thing" in message and "perf list" in message


def test_a_perf_that_never_answers_is_killed_and_not_waited_for_again(run):
    fake_perf(run, "echo started >> starts; trap '' INT; exec sleep 100")
    run.variables["PROFCORE_PERF_TIMEOUT"] = "1"
    result = run("""
        for name in ("first", "second"):
            start()
            assert children() == []
            burn(0.1)
            stop(name)
    """)
    assert "PROFCORE_PERF_TIMEOUT" in only_trouble(result.first, "perf-unavailable")
    assert "not started again" in only_trouble(result.second, "perf-killed")
    assert (run.cwd / "starts").read_text() == "started\n"


def test_ctrl_c_during_the_handshake_leaves_no_child_and_no_window(run):
    fake_perf(run, "trap '' INT; sleep 0.2; kill -INT $PPID; exec sleep 100")
    run("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            start()
            sys.exit("not interrupted")
        except KeyboardInterrupt:
            assert children() == [] and not profcore.is_profiling()
    """)


@pytest.mark.parametrize(
    ("fate", "keep", "code"),
    [
        ("SIGSTOP", False, "perf-killed"),
        ("SIGSTOP", True, "perf-killed"),
        ("SIGKILL", False, "perf-died"),
        ("SIGKILL", True, "perf-died"),
    ],
)
def test_what_a_frozen_or_dead_perf_had_written_is_read(run, perf, fate, keep, code):
    run.variables["PROFCORE_PERF_DATA"] = "raw"
    profile = run(f"""
        start(perf_keep={keep})
        os.environ["PROFCORE_PERF_TIMEOUT"] = "1"
        with window(perf_keep={keep}):
            {TOOL}
            burn(0.1)
        os.kill(*children(), signal.{fate})
        stop()
        assert children() == []
    """).profile
    only_trouble(profile, code)
    assert any(sample.process.command == "sha256sum" for sample in profile.samples)
    (raw,) = (run.cwd / "raw").iterdir()
    script = subprocess.run([perf, "script", "-i", raw, "-F", "comm", "-G"], capture_output=True)
    assert b"sha256sum" in script.stdout


def test_perfs_file_does_not_outgrow_the_spool_limit(run):
    run.variables["PROFCORE_SPOOL_LIMIT_MB"] = "1"
    profile = run("""
        start(perf_flags="--call-graph dwarf -m 512K")
        (perf,) = children()
        while not has_ended(perf) and time.thread_time() < 5:
            burn(0.1)
        stop()
    """).profile
    assert "PROFCORE_SPOOL_LIMIT_MB" in only_trouble(profile, "perf-died")


def test_perf_is_ended_and_reaped_by_a_host_that_may_no_longer_signal_it(run, kernel):
    run("""
        import profcore.profiles
        start()
        os.setresuid(65534, 65534, 0)
        try:
            os.kill(*children(), 0)
            sys.exit("it may signal")
        except PermissionError:
            profcore.stop_profiling()
        os.setresuid(0, 0, 0)
        assert children() == []
    """)


def test_a_perf_that_trips_over_an_ending_thread_is_started_again(run, perf):
    fake_perf(run, f'mkdir tried 2>/dev/null && exit 255; exec {perf} "$@"')
    profile = run("""
        start(perf_flags="-e task-clock")
        burn(0.1)
        stop()
    """).profile
    assert (run.cwd / "tried").exists() and profile.events == ("task-clock",)
    assert not [d for d in profile.diagnostics if d.code.startswith("perf-")]


def test_an_unprivileged_user_gets_children_and_is_told_about_the_kernel(run, unprivileged):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) != 2:
        pytest.skip("needs kernel.perf_event_paranoid=2")
    source = f"""
        start(perf_keep=True, perf_flags="-e page-faults")
        read_zero(0.3)
        touch_pages(50_000)  # Long enough for two samples, or its faults go to its caller.
        {TOOL}
        stop()
    """
    profile = run(source, prefix=unprivileged).profile
    (hidden,) = [d for d in profile.diagnostics if d.code.startswith(("kernel-", "perf-"))]
    assert hidden.code == "kernel-hidden" and "perf_event_paranoid is 2" in hidden.message
    assert not any(frame.kind == "kernel" for s in profile.samples for frame in s.stack)
    assert any(sample.process.command == "sha256sum" for sample in profile.samples)
    assert profile.total_seconds("read_zero") > 0.05
    assert "touch_pages" in profile.report(event="page-faults")


@pytest.mark.parametrize("answer", ["EPERM", "ENOSYS", "KILL"])
def test_a_seccomp_filter_gives_one_clear_message(run, answer):
    library = compile_library(run.cwd / "filter.so", Path(__file__).with_name("filter.c"))
    profile = run(f"""
        import ctypes, errno, resource
        resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)
        assert ctypes.CDLL({str(library)!r}).forbid(getattr(errno, {answer!r}, 0)) == 0
        start()
        burn(0.2)
        stop()
        assert children() == []
    """).profile
    assert "seccomp filter" in only_trouble(profile, "perf-unavailable")
    assert not list(run.cwd.glob("core*"))


def test_a_perf_that_is_killed_before_the_program_runs_again_dumps_no_core(run):
    library = compile_library(run.cwd / "filter.so", Path(__file__).with_name("filter.c"))
    profile = run(f"""
        import ctypes, resource
        from profcore.record.perf import child
        resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)
        assert ctypes.CDLL({str(library)!r}).forbid(0) == 0
        def preempted(*arguments, spawn=child.posix.posix_spawn, **options):
            os.waitid(os.P_PID, pid := spawn(*arguments, **options), os.WEXITED | os.WNOWAIT)
            return pid
        child.posix.posix_spawn = preempted
        start()
        burn(0.1)
        stop()
    """).profile
    assert "seccomp filter" in only_trouble(profile, "perf-unavailable")
    assert not list(run.cwd.glob("core*"))


def test_perf_records_under_a_filter_that_lets_it(run):
    profile = run("""
        assert helper().forbid(b"ptrace", 1) == 0
        start()
        burn(0.2)
        stop()
        assert children() == []
    """).profile
    assert not [d for d in profile.diagnostics if d.code.startswith("perf-")]


def test_too_few_descriptors_are_named_and_the_program_can_still_open_files(run):
    profile = run("""
        import ctypes, resource
        PR_CAPBSET_DROP = CAP_SYS_RESOURCE = 24  # With that right, perf would raise the limit.
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_SYS_RESOURCE, 0, 0, 0)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        done = threading.Event()
        for _ in range(300):
            threading.Thread(target=done.wait, daemon=True).start()
        start()
        files = [open("/dev/null") for _ in range(40)]
        burn(0.2)
        done.set()
        files.clear()
        stop()
    """).profile
    assert "RLIMIT_NOFILE is 64" in only_trouble(profile, "perf-unavailable")


def test_too_little_locked_memory_is_named(run, unprivileged):
    if Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip() == "-1":
        pytest.skip("locked memory is not limited")
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        start(perf_flags="-m 16M")
        burn(0.2)
        stop()
    """
    profile = run(source, prefix=unprivileged).profile
    assert "RLIMIT_MEMLOCK is 0" in only_trouble(profile, "perf-unavailable")
