"""`ps`, `dump`, `top` and `attach` look into a process, and leave it as it was."""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.machine import missing
from helpers.running import PROFCORE
from helpers.samples import codes, samples_in
from helpers.tolerances import about_wall
from programs.processes import stat_fields, wait_until

import profcore

READY = "def ready(): print(flush=True)\n"
BUSY = """
    def quit_when_told():
        sys.stdin.read()
        os._exit(0)
    threading.Thread(target=quit_when_told).start()
    ready()
    while True:
        burn_a(0.1)
"""


@pytest.fixture
def start(run):
    run.prelude += READY

    def start(source, **variables):
        variables = {"PROFCORE": 1, **variables}
        process = run.start(sys.executable, run.write(source), stdin=-1, **variables)
        assert process.stdout.readline(), process.finish()
        return process

    return start


def dump(run, pid, holds=bool):
    """Its processes, once `holds` is true of them."""
    found = []

    def is_ready():
        found[:] = json.loads(run.profcore("dump", str(pid), "--json").stdout)["processes"]
        return holds(found)

    wait_until(is_ready)
    return found


def names(place):
    return [frame["name"] for frame in place["stack"]]


def by_name(places):
    return {place["name"]: place for place in places}


def footprint(pid):
    """What sampling needs of the kernel."""
    events = [p for p in Path(f"/proc/{pid}/task").glob("*/fd/*") if "perf_event" in target(p)]
    return Path(f"/proc/{pid}/timers").read_text(), events


def target(link):
    return os.path.realpath(link)


@pytest.mark.core
def test_dump_shows_a_deadlock_and_for_how_long(run, start):
    source = """
        locks, barrier = [threading.Lock(), threading.Lock()], threading.Barrier(3)
        def transfer(first, second):
            with profcore.labels(account=first), locks[first]:
                barrier.wait()
                locks[second].acquire()  # stuck
        for n in range(2):
            threading.Thread(target=transfer, args=(n, 1 - n), name=f"teller-{n}").start()
        barrier.wait()
        ready()
    """
    began, process = time.monotonic(), start(source)

    def is_old(processes):
        return all(thread["idle_seconds"] >= 1 for thread in processes[0]["threads"])

    (found,) = dump(run, process.pid, is_old)
    threads = by_name(found["threads"])
    assert threads.keys() == {"MainThread", "teller-0", "teller-1"}
    for n in range(2):
        thread = threads[f"teller-{n}"]
        assert (thread["state"], thread["holds_gil"]) == ("waiting", False)
        assert thread["labels"] == {"account": str(n)}
        assert thread["idle_seconds"] < time.monotonic() - began
        place = names(thread).index("transfer")
        frame = thread["stack"][place]
        assert "# stuck" in Path(frame["file"]).read_text().splitlines()[frame["line"] - 1]
        assert thread["stack"][place + 1]["kind"] == "native"
    text = run.profcore("dump", str(process.pid)).stdout
    assert text.count("transfer") == 1 and re.search(r"teller-1 .*waiting for .*account=1", text)


@pytest.mark.core
def test_dump_answers_while_c_code_holds_the_gil(run, start):
    source = """
        import re
        def validate():
            time.sleep(0.1)
            re.match(r"(a+)+$", "a" * 99 + "!")
        threading.Thread(target=validate, name="hog").start()
        ready()
        while True:
            time.sleep(0.01)
    """

    def is_stuck(processes):
        hog = by_name(processes[0]["threads"])["hog"]
        return any("match" in name for name in names(hog)) and hog["here_seconds"] >= 1

    threads = by_name(dump(run, start(source).pid, is_stuck)[0]["threads"])
    assert threads["hog"]["state"] == "running" and threads["hog"]["stack"][-1]["kind"] == "native"
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        assert threads["hog"]["holds_gil"] and not threads["MainThread"]["holds_gil"]
        assert threads["MainThread"]["state"] == "gil"


@pytest.mark.core
@pytest.mark.parametrize("gate", ["1", "continuous"])
def test_dump_shows_tasks_and_children(run, start, gate):
    source = """
        import asyncio, subprocess
        async def fetch():
            with profcore.labels(route="/a"):
                await asyncio.Event().wait()
        async def main():
            source = "import os\\ndef listen(): print(flush=True); os.read(0, 1)\\nlisten()"
            child = subprocess.Popen([sys.executable, "-c", source], stdout=-1)
            child.stdout.readline()
            asyncio.get_running_loop().call_later(0.01, ready)
            await asyncio.create_task(fetch(), name="fetcher")
        asyncio.run(main())
    """
    parent, child = dump(run, start(source, PROFCORE=gate).pid)
    task = by_name(parent["tasks"])["fetcher"]
    assert names(task)[-2:] == ["fetch", "Event.wait"]
    assert (task["awaited_by"], task["labels"]) == ("Task-1", {"route": "/a"})
    assert child["parent_pid"] == parent["pid"] and "listen" in names(child["threads"][0])


def test_no_call_fails_because_of_a_visit(run, start):
    sleeps = Path(__file__).parents[1] / "safety" / "sleeps.c"
    source = f"""
        import ctypes
        library, failures = ctypes.CDLL("{compile_library(run.folder / "sleeps.so", sleeps)}"), []
        def sleep(call):
            while True:
                failures.append(library.count_failures(call, ctypes.c_long(10**8)))
        for call in b"poll", b"select", b"usleep", b"sem_timedwait":
            threading.Thread(target=sleep, args=(call,), daemon=True).start()
        ready()
        sys.stdin.read()
        hand_over(failures=set(failures))
    """
    process = start(source)
    for _ in range(4):
        assert "count_failures" in run.profcore("dump", str(process.pid)).stdout
    run.profcore("attach", str(process.pid), "--seconds=0.5", "--mode=wall", "-o", "../a.profcore")
    result = process.finish()
    assert (result.failures, result.stderr) == ({0}, "")
    assert list(run.cwd.iterdir()) == list(run.tmp.iterdir()) == []


@pytest.mark.core
def test_attach_records_the_process_and_its_children(run, start):
    source = """
        if not os.fork():
            def nap():
                sys.stdin.read()
            nap()
            os._exit(0)
    """
    process = start(source.rstrip(" ") + BUSY.replace("\n    ", "\n        "))
    wait_until(lambda: len(dump(run, process.pid)) == 2)
    result = run.profcore("attach", str(process.pid), "--seconds", "1", "--mode", "wall")
    (path,) = run.cwd.iterdir()
    assert result.stderr == f"profcore: saved {path}\n" and str(process.pid) in path.name
    profile = profcore.load(path)
    assert profile.duration_seconds == pytest.approx(1, abs=0.001)
    assert profile.total_seconds("burn_a") == about_wall(1)
    assert profile.total_seconds("nap") == about_wall(1)
    assert not codes(profile) & {"samples-lost", "process-cut-short"}


@pytest.mark.parametrize("ending", ["Ctrl-C", "the target's exit"])
def test_attach_saves_when_it_is_stopped(run, start, ending):
    process = start(BUSY)
    visitor = run.start(PROFCORE, "attach", str(process.pid), "-o", "out.profcore")
    assert "recording" in visitor.stderr.readline()
    before = int(stat_fields(process.pid)[11])
    wait_until(lambda: int(stat_fields(process.pid)[11]) > before + 30)
    visitor.send_signal(signal.SIGINT) if ending == "Ctrl-C" else process.finish()
    visitor.finish()
    profile = profcore.load(run.cwd / "out.profcore")
    assert profile.total_seconds("burn_a") > 0.25
    assert all(sample.complete for sample in samples_in(profile, "burn_a"))


@pytest.mark.parametrize("command", ["attach", "top"])
def test_a_killed_visitor_leaves_the_process_as_it_was(run, start, cli, command):
    process = start(BUSY)
    before = footprint(process.pid)
    visitor = run.start(PROFCORE, command, str(process.pid))
    wait_until(lambda: footprint(process.pid) != before)
    assert re.search(rf"\b{process.pid} +attached", cli("ps").stdout)
    visitor.kill()
    wait_until(lambda: footprint(process.pid) == before)
    wait_until(lambda: re.search(rf"\b{process.pid} +ready", cli("ps").stdout))
    assert process.readers() == [] and process.finish().stderr == ""
    assert list(run.cwd.iterdir()) == []


def test_a_visit_changes_nothing_in_a_window_or_an_interval(run, start):
    source = """
        with profcore.profile("block") as session:
            ready()
            start = time.thread_time()
            while not os.path.exists("stop"):
                burn_a(0.05)
            hand_over(seconds=time.thread_time() - start)
        hand_over(block=session.profile)
    """
    process = start(source, PROFCORE="continuous", PROFCORE_OUTPUT="out")
    run.profcore("attach", str(process.pid), "--seconds=0.4", "--mode=wall", "-o", "a.profcore")
    dump(run, process.pid)
    (run.cwd / "stop").touch()
    result = process.finish()
    for profile in result.block, profcore.load(run.cwd / "out"):
        assert profile.mode == "cpu"
        assert profile.total_seconds("burn_a") == pytest.approx(result.seconds, abs=0.15)


def test_top_shows_the_hottest_function_each_second(run, start):
    screens = run.profcore("top", str(start(BUSY).pid), "--seconds=2").stdout.split("pid ")[1:]
    assert screens and all("burn" in screen and "% of a core" in screen for screen in screens)


def test_ps_lists_trees_with_their_states(run, start, cli):
    ready = start("ready(); sys.stdin.read()")
    source = "os.fork() or ready(); sys.stdin.read()"
    service = start(source, PROFCORE="continuous", PROFCORE_SERVICE="shop\x1b[2J")
    closed = start("ready(); sys.stdin.read()", PROFCORE="")
    tree = rf"\b{service.pid} +continuous .*\n.*shop.*every 10 s.*\n +\d+ +continuous {{4}}\S"
    wait_until(lambda: re.search(tree, cli("ps").stdout))
    text = cli("ps").stdout
    assert re.search(rf"\b{ready.pid} +ready .*program1.py", text) and "\x1b" not in text
    assert not re.search(rf"^ *({closed.pid}|{service.readers()[0]}) ", text, re.M)


@pytest.mark.parametrize("command", ["dump", "top", "attach"])
def test_a_process_that_cannot_be_visited_gets_one_line(run, start, cli, command):
    closed = start("ready(); sys.stdin.read()", PROFCORE="")
    assert "PROFCORE=1" in cli(command, str(closed.pid), status=2).stderr
    # Its pid goes to another program, while its page stays.
    reused = start("ready(); os.execve('/bin/cat', ['cat'], {})")
    wait_until(lambda: Path(f"/proc/{reused.pid}/comm").read_text() == "cat\n")
    assert "gate" in cli(command, str(reused.pid), status=2).stderr
    (gone := start("ready(); sys.stdin.read()")).kill()
    gone.wait()
    assert "no process" in cli(command, str(gone.pid), status=2).stderr
    assert list(run.cwd.iterdir()) == []


def test_a_filter_that_comes_later_and_kills_is_heeded(run, start):
    source = """
        for call in b"perf_event_open", b"process_vm_readv":
            assert helper().forbid_in_all_threads(call, 0) == 0
        burn_a(1)
        ready()
        sys.stdin.read()
    """
    process = start(source)
    assert "<module>" in run.profcore("dump", str(process.pid)).stdout
    process.finish()


def test_a_stopped_process_is_not_waited_for(run, start, cli):
    process = start(BUSY)
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    assert "stopped" in cli("dump", str(process.pid), status=2).stderr


def test_only_the_same_user_or_root_gets_in(run, start):
    if os.geteuid():
        missing("only root can become another user")
    process = start("ready(); sys.stdin.read()")
    source = f"""
        import glob
        from profcore.cli import main
        from profcore.cli.visit import dump, ps
        (page,) = glob.glob(os.environ["TMPDIR"] + "/*/*/{process.pid}-*[!0-9]")
        main(["ps"])
        print("as nobody")
        os.setuid(65534)
        print(os.access(page, os.R_OK), os.access(page, os.W_OK))
        main(["ps"])
        sys.exit(main(["dump", "{process.pid}"]))
    """
    result = run(source, status=2)
    as_root, as_nobody = result.stdout.split("as nobody\n")
    assert str(process.pid) in as_root and str(process.pid) not in as_nobody
    assert as_nobody.startswith("False False") and "another user's" in result.stderr
    dropped = start("os.setuid(65534); ready(); sys.stdin.read()")
    assert "<module>" in run.profcore("dump", str(dropped.pid)).stdout


@pytest.mark.parametrize("gate", ["all", "continuous"])
def test_profcores_own_commands_leave_no_profile_of_themselves(run, gate):
    run.record("burn(0.05)", options="output='../a.profcore'")
    for command in [PROFCORE], [sys.executable, "-m", "profcore"]:
        for words in ["report", "../a.profcore"], ["ps"]:
            assert run.command(*command, *words, PROFCORE=gate).stderr == ""
    assert list(run.cwd.iterdir()) == list(run.tmp.iterdir()) == []
