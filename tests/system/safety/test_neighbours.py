"""Other tools that watch the same program get their results, and profcore gets its own."""

import errno
import os
import sys

import pytest
from helpers.compiling import compile_library, under_sanitizer
from helpers.machine import require
from helpers.paths import PROGRAMS
from helpers.samples import assert_new_thread_burnt, names, samples_in, share
from helpers.tolerances import about

import profcore

SHARED_TABLE = f"""
for call in (b"close_range", b"unshare"):
    assert helper().forbid(call, {errno.EPERM}) == 0
"""


def test_cprofile_counts_every_call(run):
    result = run.record(
        """
        with cProfile.Profile() as tracer:
            for _ in range(20):
                burn_a(0.01)
        hand_over(calls={key[2]: value[0] for key, value in pstats.Stats(tracer).stats.items()})
        """,
        setup="import cProfile, pstats",
    )
    assert result.calls["burn_a"] == 20
    assert result.profile.total_seconds("burn_a") == about(0.2)


def test_coverage_reports_the_same_lines(run):
    def measure(enabled):
        result = run(
            f"""
            import coverage, work
            measurement = coverage.Coverage(data_file=None, include=work.__file__)
            with measurement.collect(), profcore.profile(enabled={enabled}) as session:
                thread = threading.Thread(target=burn_a, args=[0.2])
                thread.start()
                thread.join()
            hand_over(lines=measurement.get_data().lines(work.__file__), profile=session.profile)
            """
        )
        return sorted(result.lines), result.profile

    (plain, _), (profiled, profile) = measure(False), measure(True)
    assert profiled == plain != []
    assert_new_thread_burnt(profile, "burn_a", 0.2)


def test_reading_a_profile_leaves_the_terminal_and_the_debugger_alone(run):
    result = run(
        """
        with profcore.profile(enabled=True, output="out.html"):
            burn_a(0.05)
        hand_over(loaded={"pdb", "readline"} & set(sys.modules))
        """
    )
    assert result.loaded == set()


def test_the_extension_of_asyncio_may_be_imported_before_asyncio(run):
    result = run.record(
        """
        import _asyncio, asyncio, colorsys
        async def work():
            burn_a(0.1)
        async def main():
            await asyncio.create_task(work(), name="worker")
        asyncio.run(main())
        """
    )
    assert "worker" in {sample.task for sample in samples_in(result.profile, "burn_a")}


def test_pdb_steps_through_a_window(run):
    result = run(
        """
        import io, pdb
        def stepped():
            with profcore.profile(enabled=True) as session:
                debugger.set_trace()
                answer = 42
                burn_a(0.1)
                answer += 1
            return session.profile
        commands = io.StringIO("tbreak burn_a\\ncontinue\\nup\\np answer\\nnext\\ncontinue\\n")
        debugger = pdb.Pdb(stdin=commands, stdout=sys.stdout, readrc=False)
        hand_over(profile=stepped())
        """
    )
    assert "(Pdb) 42\n" in result.stdout
    assert result.profile.total_seconds("burn_a") == about(0.1)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="new in CPython 3.12")
def test_perf_trampolines_leave_the_python_frames_in_order(run):
    result = run.record("burn_a(0.2)", flags=["-X", "perf"])
    os.unlink(f"/tmp/perf-{result.pid}.map")
    samples = samples_in(result.profile, "burn")
    assert {tuple(names(sample, "python")) for sample in samples} == {
        ("<module>", "burn_a", "burn")
    }
    assert result.profile.total_seconds("burn_a") == about(0.2)


@pytest.mark.parametrize("table", ["", SHARED_TABLE], ids=["own-table", "shared-table"])
def test_a_program_may_close_and_reuse_every_descriptor(run, table):
    result = run(
        table
        + """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
with profcore.profile(enabled=True) as session:
    burn_a(0.1)
    os.closerange(0, 128)
    with open("victim", "w") as victim:
        for number in range(1, 128):
            os.dup2(victim.fileno(), number, inheritable=False)
        burn_b(0.1)
        os.closerange(3, 100)
        burn_b(0.1)
        still_open = all(os.path.sameopenfile(0, number) for number in range(100, 128))
hand_over(profile=session.profile, still_open=still_open)
""",
        PROFCORE=1,
    )
    assert (run.cwd / "victim").read_bytes() == b""
    assert result.still_open
    assert result.profile.total_seconds("burn_a") == about(0.1)
    assert result.profile.total_seconds("burn_b") == about(0.2)


@pytest.mark.parametrize("table", ["", SHARED_TABLE], ids=["own-table", "shared-table"])
def test_the_low_descriptors_stay_the_programs(run, table):
    result = run.record(
        """
        burn(0.05)
        hand_over(is_free=any(lowest() == first for _ in range(50)))
        """,
        setup=table
        + """
def lowest():
    time.sleep(0.001)
    os.close(number := os.dup(0))
    return number
first = lowest()
""",
    )
    assert result.is_free


def test_recording_under_gdb(run):
    gdb = [require("gdb"), "-nx", "-batch", "-iex", "set debuginfod enabled off", "-readnever"]
    result = run.record("burn_a(0.2)", prefix=[*gdb, "-ex", "run", "--args"])
    assert "exited normally" in result.stdout
    assert result.profile.total_seconds("burn_a") == about(0.2)
    assert share(samples_in(result.profile, "burn_a"), lambda sample: sample.complete) > 0.9


def test_recording_under_valgrind(run):
    # Naming frames would take a minute there, so the program leaves its spool as a crash does.
    result = run(
        """
        import posix
        profcore.start_profiling(enabled=True, rate=200)
        burn_a(0.5)
        time.sleep(0.5)
        posix._exit(0)
        """,
        prefix=[require("valgrind"), "-q", "--tool=none", "--fair-sched=yes"],
    )
    (spool,) = run.tmp.glob("profcore-*")
    assert result.stderr == ""
    assert profcore.load(spool).total_seconds("burn_a") > 0.25


@pytest.mark.parametrize("kibibytes", [0, 50])
def test_address_sanitizer_sees_no_fault(run, kibibytes):
    prefix = under_sanitizer("asan")
    checked = compile_library(
        run.cwd / "checked.so", PROGRAMS / "helper.c", flags=["-fsanitize=address"], compiler="gcc"
    )
    result = run.record(
        f"helper().c_deep({kibibytes}, 100)",
        prefix=prefix,
        ASAN_OPTIONS="detect_leaks=0",
        TEST_HELPER=checked,
    )
    assert result.stderr == "" and "c_deep" in result.profile
