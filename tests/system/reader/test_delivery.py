"""The profile arrives however the program ends, and the program only records."""

import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from helpers.machine import require
from helpers.samples import codes
from helpers.tolerances import about

import profcore

LAST_SLICE = 0.1
STREAMING = """
from processes import wait_until
def until_streamed():
    "A backlog makes a chunk due long before its time. The first may end before the work began."
    sizes = set()
    def has_two_chunks():
        burn_a(0.05)
        sizes.update(e.stat().st_size for e in os.scandir() if e.name.endswith(".partial"))
        return sum(size > 100 for size in sizes) > 1
    wait_until(has_two_chunks)
"""


@pytest.fixture
def run(run):
    run.prelude += STREAMING
    return run


def listings(run):
    return sorted(os.listdir(run.cwd)), os.listdir(run.tmp)


@pytest.mark.core
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV])
def test_a_program_that_a_signal_ends_leaves_all_its_files(run, number):
    source = f"""
        profcore.profile(output="calls.txt")(burn_b)(0.05)
        with profcore.profile(output="block.html"):
            burn_a(0.3)
            os.kill(os.getpid(), {number})
        """
    run(source, status=-number, PROFCORE="all", PROFCORE_OUTPUT="run.profcore")
    assert listings(run) == (["block.html", "calls.txt", "run.profcore"], [])
    profile = profcore.load(run.cwd / "run.profcore")
    assert 0.3 - LAST_SLICE < profile.total_seconds("burn_a") < 0.32
    assert codes(profile) >= {"process-cut-short"} and "file-cut-short" not in codes(profile)
    assert "burn_b" in (run.cwd / "calls.txt").read_text()


def test_a_decorated_call_that_follows_another_is_saved_when_it_is_killed(run):
    source = """
        @profcore.profile()
        def call(seconds):
            burn_a(seconds)
            seconds and os.kill(os.getpid(), 9)
        call(0), call(0), call(0.3)
        """
    run(source, status=-9, PROFCORE="1", PROFCORE_OUTPUT="run.profcore")
    assert profcore.load(run.cwd / "run.profcore").total_seconds("burn_a") > 0.3 - LAST_SLICE


def test_a_program_that_has_run_out_of_memory_leaves_its_file(run):
    source = """
        import resource
        burn_a(0.1)
        resource.setrlimit(resource.RLIMIT_AS, (1, 1))
        hoard = []
        while True:
            hoard.append([0] * 10)
        """
    run(source, status=1, PROFCORE="all", PROFCORE_OUTPUT="run.profcore")
    assert listings(run) == (["run.profcore"], [])
    assert profcore.load(run.cwd / "run.profcore").total_seconds("burn_a") == about(0.1)


def test_a_uvicorn_that_ends_itself_by_its_signal_leaves_its_file(run):
    uvicorn = require(str(Path(sys.executable).with_name("uvicorn")))
    (run.cwd / "app.py").write_text(
        "import work\nasync def app(scope, receive, send):\n"
        "    await receive(); work.burn_a(0.1); await send({'type': 'lifespan.startup.complete'})\n"
        "    print(flush=True); await receive(); await send({'type': 'lifespan.shutdown.complete'})"
    )
    words = uvicorn, "--host=127.0.0.1", "--port=0", "app:app"
    server = run.start(*words, PROFCORE="all", PROFCORE_OUTPUT="run.profcore")
    server.stdout.readline()
    server.terminate()
    server.finish(-signal.SIGTERM)
    assert profcore.load(run.cwd / "run.profcore").total_seconds("burn_a") == about(0.1)


def test_killed_with_its_reader_a_run_leaves_a_cut_file_and_the_old_one(run):
    (run.cwd / "run.profcore").write_text("an earlier run's")
    source = "until_streamed(); os.kill(reader_pid(), 9); os.kill(os.getpid(), 9)"
    run(source, status=-9, PROFCORE="all", PROFCORE_OUTPUT="run.profcore", PROFCORE_RATE=10_000)
    assert (run.cwd / "run.profcore").read_text() == "an earlier run's"
    profile = profcore.load(run.cwd / "run.profcore.partial")
    assert "burn_a" in profile and "file-cut-short" in codes(profile)
    assert "file-cut-short" in run.profcore("report", "run.profcore.partial").stdout


@pytest.mark.parametrize("mode", ["cpu", "wall"])
def test_a_streamed_run_has_each_sample_and_window_once(run, mode):
    result = run(
        """
        import subprocess
        with profcore.profile("long") as session:
            began = time.thread_time()
            until_streamed()
            burn_b(0.3)
            spent = time.thread_time() - began
            subprocess.run(["sh", "-c", "i=0; while [ $i -lt 200000 ]; do i=$((i+1)); done"])
        hand_over(profile=session.profile, spent=spent)
        """,
        PROFCORE="1",
        PROFCORE_MODE=mode,
        PROFCORE_RATE=10_000,
        PROFCORE_OUTPUT="run.profcore",
    )
    saved = profcore.load(run.cwd / "run.profcore")
    assert saved.windows == result.profile.windows
    running = saved.filter(state="running")
    times = [sample.time_ns for sample in running.samples if sample.stack[-1].kind != "note"]
    assert len(times) == len(set(times))
    assert running.total_seconds() == about(result.spent)
    assert saved.total_seconds() == pytest.approx(result.profile.total_seconds(), rel=0.02)
    assert [d.code for d in saved.diagnostics].count("uncaptured-child") == 1
    assert "for _ in range(2000)" in saved.report()


def test_a_window_whose_segments_are_gone_is_read_from_its_stream(run):
    result = run(
        """
        burn_child(0.1)
        with profcore.profile("long") as session:
            burn_b(0.1)
            first = os.environ["PROFCORE_RUN"] + ".1"
            wait_until(lambda: burn_a(0.05) or not os.path.exists(first))
            hand_over(snapshot=session.snapshot())
        hand_over(profile=session.profile)
        """,
        PROFCORE="all",
        PROFCORE_RATE=10_000,
        PROFCORE_SPOOL_LIMIT_MB=1,
    )
    for profile in result.snapshot, result.profile:
        assert [window.name for window in profile.windows] == ["long"]
        assert profile.total_seconds("burn_b") == about(0.1) and "burn_child" not in profile


def test_a_spool_says_that_its_earlier_samples_have_been_delivered(run):
    source = """
        burn_b(0.3)
        os.unlink(os.environ["PROFCORE_RUN"] + ".1")  # as the reader does, some seconds later
        wait_until(lambda: burn_a(0.05) or os.path.exists(os.environ["PROFCORE_RUN"] + ".2"))
        burn_a(0.1)
        os.kill(reader_pid(), 9), os.kill(os.getpid(), 9)
        """
    run(source, status=-9, PROFCORE="all", PROFCORE_RATE=5000, PROFCORE_SPOOL_LIMIT_MB=2)
    profile = profcore.load(*run.tmp.iterdir())
    assert "burn_a" in profile and "burn_b" not in profile
    assert any(".partial" in diagnostic.message for diagnostic in profile.diagnostics)


def test_a_run_outlasts_the_removal_of_its_spool(run):
    source = """
        import shutil
        burn_a(0.1)
        reader_pid()
        shutil.rmtree(*os.scandir(os.environ["TMPDIR"]), ignore_errors=True)
        burn_b(0.1)
        """
    run(source, PROFCORE="all", PROFCORE_OUTPUT="run.profcore")
    profile = profcore.load(run.cwd / "run.profcore")
    assert [profile.total_seconds(name) for name in ("burn_a", "burn_b")] == [about(0.1)] * 2


def test_the_run_of_a_child_joins_that_of_a_parent_which_begins_later(run):
    source = """
        go, went = os.pipe()
        if not os.fork():
            with profcore.profile("child"):
                burn_child(0.1)
                until_streamed()
                os.write(went, b".")
                burn_b(0.3)
            os._exit(0)
        os.read(go, 1)
        with profcore.profile("parent"):
            os.wait()
        """
    result = run(source, PROFCORE="1", PROFCORE_RATE=10_000)
    assert listings(run) == ([f"profcore-program1-{result.pid}.profcore"], [])
    profile = profcore.load(*run.cwd.iterdir())
    assert [window.name for window in profile.windows] == ["child", "parent"]
    assert (profile.total_seconds("burn_child"), profile.total_seconds("burn_b")) == (
        about(0.1),
        about(0.3),
    )


def test_a_killed_job_has_its_file_while_its_launcher_lives(run):
    source = """
        import subprocess
        job = "import os, profcore, work; profcore.start_profiling(); work.burn_a(0.2); os.abort()"
        subprocess.run([sys.executable, "-c", job], env=os.environ | {"PROFCORE_OUTPUT": "job.txt"})
        wait_until(lambda: os.path.exists("job.txt"))
        """
    run(source, PROFCORE="1")
    assert "burn_a" in (run.cwd / "job.txt").read_text()


@pytest.mark.core
def test_saving_imports_nothing_that_reads(run):
    source = """
        import atexit
        with profcore.profile(output="block.html"):
            burn_a(0.02)
        profcore.shutdown()
        print([name for name in sys.modules if name.startswith(("attr", "profcore.model"))])
        """
    assert run(source, PROFCORE="1", PROFCORE_OUTPUT="run.txt").stdout == "[]\n"
    assert listings(run) == (["block.html", "run.txt"], [])


def test_a_file_gets_the_umask_of_the_moment_at_which_it_is_saved(run):
    source = "until_streamed(); os.umask(0o027)"
    run(source, PROFCORE="all", PROFCORE_OUTPUT="run.profcore", PROFCORE_RATE=10_000)
    assert (run.cwd / "run.profcore").stat().st_mode & 0o777 == 0o640


@pytest.mark.core
@pytest.mark.parametrize(
    "obstacle",
    [
        "sys.frozen = True",
        "sys.base_exec_prefix = '/missing'; sys.executable = sys._base_executable = '/bin/true'",
        "sys.base_exec_prefix = '/missing'; sys._base_executable = os.path.abspath('../python')",
        "helper().forbid_in_all_threads(b'execve', 0)",
    ],
    ids=["frozen", "no interpreter", "a broken one", "exec kills"],
)
def test_where_no_reader_can_run_the_program_delivers(run, obstacle):
    (run.folder / "python").symlink_to(require("false"))
    source = f"""
        {obstacle}
        with profcore.profile(output="block.profcore") as session:
            burn_a(0.1)
        hand_over(profile=session.profile, is_here="profcore.reader.service" in sys.modules)
        """
    result = run(source, PROFCORE="1", PROFCORE_OUTPUT="run.profcore")
    assert result.is_here and listings(run) == (["block.profcore", "run.profcore"], [])
    for profile in result.profile, *map(profcore.load, run.cwd.iterdir()):
        assert profile.total_seconds("burn_a") == about(0.1)


def test_a_reader_that_is_stopped_does_not_hold_the_exit(run):
    source = """
        from profcore.record import mailbox
        mailbox._STILL_LOOKS = 10
        burn_a(0.1)
        os.kill(reader_pid(), 19)
        """
    process = run.start(sys.executable, run.write(source), PROFCORE="all")
    assert process.wait() == 0
    os.kill(*process.readers(), signal.SIGCONT)
    assert f"does not answer). The samples stay in {run.tmp}" in process.finish().stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
@pytest.mark.parametrize("master_records", [False, True])
def test_a_worker_without_privileges_saves_as_itself(run, master_records):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        source = f"""
            if {master_records}:
                profcore.start_profiling()
            else:  # The worker may be unable to run the interpreter, or to import.
                import profcore.reader.service, profcore.record.answers
                from profcore.options import importer, namesakes, private_modules
                private_modules.load_ahead()
            if not os.fork():
                os.setgid(65534), os.setuid(65534)
                with profcore.profile(output="{folder}/worker.profcore"):
                    burn_a(0.1)
                os._exit(0)
            assert not os.wait()[1]
            """
        run(source, PROFCORE="1", PROFCORE_OUTPUT=f"{folder}/run.profcore")
        assert Path(folder, "worker.profcore").stat().st_uid == 65534
        for name in "worker.profcore", "run.profcore":
            assert profcore.load(Path(folder, name)).total_seconds("burn_a") == about(0.1)
    assert listings(run) == ([], [])


def test_a_notebooks_text_and_a_relative_file_have_their_lines(run):
    (run.cwd / "near.py").write_text("import work\nwork.burn_b(0.05)\n")
    body = """
        linecache.cache["<ipython-input-1-ab>"] = 13, None, ["burn_a(0.05)\\n"], "cell"
        exec(compile("burn_a(0.05)", "<ipython-input-1-ab>", "exec"))
        runpy.run_path("near.py")
        """
    sources = run.record(body, setup="import linecache, runpy").profile._tables.sources
    assert sources["<ipython-input-1-ab>"] == {1: "burn_a(0.05)"}
    assert sources["near.py"] == {2: "work.burn_b(0.05)"}


@pytest.mark.parametrize("gone", [".*", "*"], ids=["its segments", "its page too"])
def test_a_child_whose_samples_have_left_a_spool_is_not_called_uncaptured(run, gone):
    source = f"""
        import glob
        with profcore.profile(enabled=True):
            if not (child := os.fork()):
                burn_child(0.3)
                os._exit(0)
            os.wait()
            folder = os.path.dirname(os.environ["PROFCORE_RUN"])
            os.kill(reader := reader_pid(), 19)
        time.sleep(0.2)
        for path in glob.glob(f"{{folder}}/{{child}}-*.spool{gone}"):  # as the reader does
            os.unlink(path)
        os.kill(reader, 9), os.kill(os.getpid(), 9)
        """
    run(source, status=-9)
    found = codes(profcore.load(*run.tmp.iterdir()))
    assert "samples-lost" in found and "uncaptured-child" not in found
