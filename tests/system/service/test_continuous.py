"""A continuous recording delivers all of a tree's time, once, interval by interval."""

import os
import signal
import sys
import time
from itertools import pairwise
from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.machine import ARCH
from helpers.samples import codes, diagnostics, names, samples_in
from helpers.tolerances import about
from programs.processes import wait_until

import profcore

FAST = {"PROFCORE_RATE": 1000}
"""So that `about` holds."""


@pytest.fixture
def run(continuous):
    return continuous


def intervals(folder):
    paths = sorted(folder.glob("*.profcore"), key=lambda path: int(path.stem.rpartition("-")[2]))
    return list(map(profcore.load, paths))


def span(profile):
    return min(w.start_ns for w in profile.windows), max(w.end_ns for w in profile.windows)


def assert_seamless(folder):
    parts = intervals(folder)
    assert all(span(a)[1] == span(b)[0] for a, b in pairwise(parts))
    samples = [(s.pid, s.tid, s.time_ns) for part in parts for s in part.samples]
    assert len(samples) == len(set(samples)) == len(profcore.load(folder).samples)
    for part in parts:
        assert all(span(part)[0] <= s.time_ns <= span(part)[1] for s in part.samples)


@pytest.mark.core
def test_the_intervals_add_up_to_the_whole_tree_as_workers_come_and_go(run):
    source = """
        import subprocess
        for worker in range(4):
            if not (pid := os.fork()):
                burn_b(0.15)
                os._exit(0)
            burn_a(0.15)
            os.waitpid(pid, 0)
        subprocess.run([sys.executable, "-c", "import work; work.burn_child(0.2)"])
        await_files()
    """
    result = run(source, **FAST)
    assert result.stderr == f"profcore: saved {run.cwd / 'out'}\n"
    assert_seamless(run.cwd / "out")
    profile = profcore.load(run.cwd / "out")
    assert profile.total_seconds("burn_a") == about(0.6, 4)
    assert profile.total_seconds("burn_b") == about(0.6, 4)
    assert profile.total_seconds("burn_child") == about(0.2)
    assert len(profile.processes) == 6 and len(profile.windows) == 1
    assert not codes(profile) & {"samples-lost", "process-cut-short", "uncaptured-child"}
    assert [path.name for path in run.cwd.iterdir()] == ["out"]
    assert list(run.tmp.iterdir()) == []


def test_by_default_it_takes_100_samples_a_second_by_ticks_alone(run):
    source = """
        burn_a(1)
        counts = []
        for path in glob.glob("/proc/self/task/*/fdinfo/*"):
            if os.path.exists(path) and "perf_event" in os.readlink(path.replace("fdinfo", "fd")):
                counts.append(int(open(path).read().split()[3], 8) & os.O_ASYNC)
        hand_over(signalling=sum(map(bool, counts)))
    """
    result = run(source, PROFCORE_OUTPUT="", PROFCORE_INTERVAL="")
    (folder,) = run.cwd.iterdir()
    assert folder.name == f"profcore-program1-{result.pid}"
    profile = profcore.load(folder)
    assert profile.total_seconds("burn_a") == pytest.approx(1, abs=0.1)
    assert 50 < len(samples_in(profile, "burn_a")) < 200
    assert not codes(profile) & {"rate-reduced", "rate-limited"}
    assert result.signalling == (ARCH != "x86_64")


def test_a_killed_service_loses_only_its_last_moment(run):
    source = "burn_a(0.5); await_files(); burn_b(0.1); time.sleep(0.5); os.kill(os.getpid(), 9)"
    run(source, status=-signal.SIGKILL, PROFCORE_INTERVAL=1, **FAST)
    profile = profcore.load(run.cwd / "out")
    assert (profile.total_seconds("burn_a"), profile.total_seconds("burn_b")) == (
        about(0.5),
        about(0.1),
    )
    assert list(run.tmp.iterdir()) == []


def test_a_reader_that_takes_over_goes_on_at_the_same_edge(run):
    source = """
        for _ in range(2):
            burn_a(0.3)
            os.kill(reader_pid(), 9)
        burn_a(0.3)
    """
    run(source, **FAST)
    assert_seamless(run.cwd / "out")
    assert profcore.load(run.cwd / "out").total_seconds("burn_a") == about(0.9, 3)
    assert all(path.suffix == ".profcore" for path in (run.cwd / "out").iterdir())


def test_it_goes_on_in_a_daemon(run):
    source = """
        first = os.getpid()
        burn_a(0.1)
        if not os.fork():
            os.setsid()
            wait_until(lambda: has_ended(first))
            burn_b(0.3)
            await_files(2)
            burn_b(0.2)
    """
    run(source, **FAST)
    profile = profcore.load(run.cwd / "out")
    assert profile.total_seconds("burn_a") == about(0.1)
    assert profile.total_seconds("burn_b") == about(0.5, 2)
    assert list(run.tmp.iterdir()) == []


def test_blocks_inside_it_work_as_ever_and_are_named_in_it(run):
    source = """
        burn_a(0.1)
        with profcore.profile("step", rate=1000) as session:
            burn_b(0.5)
        hand_over(block=session.profile, again=profcore.start_continuous(output="other"))
    """
    result = run(source)
    assert result.block.total_seconds("burn_b") == about(0.5) and "burn_a" not in result.block
    step = profcore.load(run.cwd / "out").filter(window="step")
    assert step.total_seconds("burn_b") == about(0.5) and "burn_a" not in step
    assert result.again is False
    assert [path.name for path in run.cwd.iterdir()] == ["out"]


def test_from_code_it_is_behind_the_gate_and_ends_at_shutdown(run):
    source = """
        burn_b(0.05)
        began = profcore.start_continuous(output="mine", interval="200ms", service="a b/c")
        burn_a(0.4)
        profcore.shutdown()
        hand_over(began=began, count=len(files("mine")))
        wait_until(lambda: len(os.listdir("/proc/self/task")) == 1)
        burn_b(0.05)
    """
    assert run(source, PROFCORE="").began is False
    assert list(run.cwd.iterdir()) == []
    result = run(source, PROFCORE="1", PROFCORE_OUTPUT="", **FAST)
    assert result.began
    assert len(intervals(run.cwd / "mine")) == result.count > 1
    profile = profcore.load(run.cwd / "mine")
    assert profile.total_seconds("burn_a") == about(0.4) and "burn_b" not in profile


@pytest.mark.parametrize("call", ["labels(a=1)", "profile()"])
def test_a_gate_that_is_set_late_opens_at_the_first_call(run, call):
    source = f"""
        os.environ["PROFCORE"] = "continuous"
        with profcore.{call}:
            burn_a(0.1)
        burn_a(0.1)
        profcore.shutdown()
        with profcore.labels(b=2):
            burn_b(0.1)
        with profcore.profile():
            burn_child(0.1)
    """
    run(source, PROFCORE="", **FAST)
    profile = profcore.load(run.cwd / "out")
    assert profile.total_seconds("burn_a") == about(0.2) and "burn_b" not in profile
    assert profile.total_seconds("burn_child") == about(0.1)


def test_rotation_deletes_only_the_oldest_files_of_its_own_service(run):
    (out := run.cwd / "out").mkdir()
    tail = "-20200101T0000{:02}Z-10s-0123456789ab-{}.profcore"
    old = [out / f"shop{tail.format(n, n)}" for n in range(4)]
    others = [out / name for name in ("mine.profcore", "notes.txt", f"shop-2{tail.format(0, 0)}")]
    for path in (*old, *others):
        path.write_bytes(os.urandom(400_000))
    (link := out / old[0].name.replace("2020", "2019").replace("ab-", "cd-")).symlink_to(
        "notes.txt"
    )
    run("burn_a(0.3)", PROFCORE_SERVICE="shop", PROFCORE_KEEP_MB=1)
    assert [path.exists() for path in old] == [False, False, True, True]
    assert all(path.exists() for path in (*others, link))


def test_two_services_share_a_directory(run, cli):
    script = run.write("globals()[sys.argv[1]](0.4)")
    services = {"shop": "burn_a", "mail": "burn_b"}
    started = [
        run.start(sys.executable, script, work, OTEL_SERVICE_NAME=name, **FAST)
        for name, work in services.items()
    ]
    for process in started:
        process.finish()
    for name, work in services.items():
        own = profcore.load(run.cwd / "out").filter(labels={"service": name})
        assert all(work in names(sample) for sample in samples_in(own, "burn"))
        assert [own.total_seconds(name) for name in ("burn", work)] == [about(0.4)] * 2
    assert "burn_b" not in cli("report", "out", "--label", "service=shop").stdout


def test_the_commands_read_a_span_of_it_while_it_goes_on(run, cli):
    source = """
        burn_a(0.4)
        time.sleep(1)
        print(start := time.time(), flush=True)
        burn_b(0.4)
        print(time.time_ns(), flush=True)
        sys.stdin.read()
    """
    process = run.start(sys.executable, run.write(source), stdin=-1, **FAST)
    start = float(process.stdout.readline())
    end_ns = int(process.stdout.readline())
    wait_until(lambda: any(span(part)[1] > end_ns for part in intervals(run.cwd / "out")))
    late = cli("report", "out", "--since", str(start)).stdout
    assert "burn_b" in late and "burn_a" not in late
    early = cli("report", "out", "--until", str(start)).stdout
    assert "burn_a" in early and "burn_b" not in early
    process.finish()
    whole = profcore.load(run.cwd / "out")
    last = f"{span(whole)[1] / 1e9 - start + 0.3:.3f}s"
    assert whole.filter(last=last).total_seconds("burn") == about(0.4)
    change = cli("diff", "out", "--last", last, "--earlier", last).stdout
    assert "burn_b" in change
    cli("view", "out", "--last", last, "-o", "page.html")
    assert (run.cwd / "page.html").stat().st_size > 10_000


def test_a_step_of_the_clock_shifts_only_what_comes_after_it(run):
    flag = f'-DTEST_STEP="{run.folder / "step"}"'
    clock = Path(__file__).with_name("clock.c")
    library = compile_library(run.folder / "clock.so", clock, flags=[flag])
    # The reader gets no LD_PRELOAD from the program.
    (run.folder / "bin").mkdir()
    python = run.folder / "bin" / "python{}.{}{}".format(*sys.version_info[:2], sys.abiflags)
    python.write_text(f'#!/bin/bash\nLD_PRELOAD={library} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    source = f"""
        sys.base_exec_prefix = "{run.folder}"
        profcore.start_continuous(enabled=True)
        burn_a(0.5)
        open("../step", "w").close()
        await_files(5)
        burn_b(0.3)
    """
    start = time.time()
    run(source, LD_PRELOAD=library, PROFCORE="", **FAST)
    profile, end = profcore.load(run.cwd / "out"), time.time()
    assert all(start < s.time_ns / 1e9 < end for s in samples_in(profile, "burn_a"))
    assert all(start < s.time_ns / 1e9 + 86400 < end for s in samples_in(profile, "burn_b"))
    assert profile.total_seconds("burn") == about(0.8, 2)
    latest = profcore.load(run.cwd / "out", last=end - start)
    assert "burn_b" in latest and "burn_a" not in latest


def test_a_directory_that_fails_for_a_while_costs_only_those_intervals(run):
    source = """
        await_files()
        os.rename("out", "before"), open("out", "w").close()
        burn_a(0.3), time.sleep(0.8)
        os.remove("out")
        await_files()
        burn_b(0.2)
    """
    result = run(source, **FAST)
    profile = profcore.load(run.cwd / "out")
    assert profile.total_seconds("burn_b") == about(0.2)
    lost = sum(d.count for d in diagnostics(profile, "write-failed"))
    assert lost >= 2 and f"{lost} " in result.stderr


def test_the_spool_holds_only_what_is_not_delivered(run):
    source = """
        def processes():
            folder = os.path.dirname(os.environ["PROFCORE_RUN"])
            return {name.partition("-")[0] for name in os.listdir(folder) if ".spool" in name}
        for _ in range(40):
            if not (pid := os.fork()):
                burn_a(0.005)
                os._exit(0)
            os.waitpid(pid, 0)
        wait_until(lambda: processes() == {str(os.getpid())})
    """
    run(source)
    assert len(profcore.load(run.cwd / "out").processes) == 41


@pytest.mark.parametrize(
    "variable",
    ["INTERVAL=0", "INTERVAL=soon", "KEEP_MB=-1", "OUTPUT=out.html", "OTLP_URL=me:hunter2@host"],
)
def test_a_bad_variable_gets_one_line_and_the_recording_goes_on(run, variable):
    name, _, value = f"PROFCORE_{variable}".partition("=")
    source = "os.waitpid(os.fork() or sys.exit(), 0); burn_a(0.2)"
    warning, saved = run(source, **{name: value}).stderr.splitlines()
    assert name in warning and "hunter2" not in warning
    assert "burn_a" in profcore.load(saved.removeprefix("profcore: saved "))
