import os
import subprocess
import sys

import pytest
from helpers.samples import codes
from helpers.tolerances import about

import profcore


def test_output_is_filled_in_and_made_absolute_when_the_window_opens(run):
    result = run("""
        os.mkdir("elsewhere")
        for name in "../a", "b":
            with profcore.profile(name, enabled=True, output="{{{name}-{pid}-{seq}@{host}.TXT"):
                os.chdir("elsewhere")
                burn_a(0.02)
            os.chdir("..")
        """)
    first, second = sorted(run.cwd.glob("*.TXT"))
    assert first.name.startswith("{_a-")
    assert second.name == f"{{b-{result.pid}-2@{os.uname().nodename}.TXT"
    assert "burn_a" in second.read_text()


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("missing/x.txt", "No such file"),
        ("/proc/x.txt", "cannot write"),
        ("folder.txt", "directory"),
        ("x.doc", ".profcore"),
        ("{user}.txt", "{pid}"),
        ("{.txt", "brace"),
        ("a\0.txt", "cannot write"),
    ],
)
def test_an_output_that_cannot_be_written_fails_at_the_start(run, output, cause):
    (run.cwd / "folder.txt").mkdir()
    result = run(f"""
        try:
            profcore.start_profiling(enabled=True, output={output!r})
        except profcore.ConfigError as error:
            hand_over(message=str(error), threads=len(os.listdir("/proc/self/task")))
        """)
    assert cause in result.message
    assert result.threads == 1


def test_an_output_that_fails_later_is_a_diagnostic(run):
    (run.cwd / "soon-gone").mkdir()
    result = run.record('os.rmdir("soon-gone"); burn_a(0.05)', options='output="soon-gone/x.txt"')
    assert "write-failed" in codes(result.profile)
    assert result.profile.total_seconds("burn_a") == about(0.05)
    assert "soon-gone/x.txt" in result.stderr


def test_a_disk_that_fills_is_a_diagnostic_and_the_earlier_samples_are_returned(run):
    result = run("""
        import resource
        with profcore.profile(enabled=True) as session:
            burn_a(0.1)
            profcore.snapshot().samples
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, -1))
            burn_b(0.1)
        session.profile.total_seconds()
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        hand_over(profile=session.profile)
        """)
    assert codes(result.profile) & {"write-failed", "samples-lost"} == {"write-failed"}
    assert result.profile.total_seconds("burn_a") == about(0.1)


def test_a_name_that_we_choose_never_replaces_a_file(run):
    result = run(
        """
        open(f"profcore-program1-{os.getpid()}.profcore", "w").write("mine")
        with profcore.profile():
            burn_a(0.02)
        """,
        PROFCORE="1",
        flags=["-Wignore"],
    )
    assert (run.cwd / f"profcore-program1-{result.pid}.profcore").read_text() == "mine"
    assert "burn_a" in profcore.load(run.cwd / f"profcore-program1-{result.pid}-2.profcore")


def test_a_later_run_replaces_the_named_file_and_living_runs_do_not_share_it(run):
    source = """
        with profcore.profile(sys.argv[1]):
            print(flush=True)
            sys.stdin.read()
        """
    run.variables.update(PROFCORE="1", PROFCORE_OUTPUT="out.profcore")
    (run.cwd / "out.profcore").write_text("an earlier run's")
    script = run.write(source)
    runs = [run.start(sys.executable, script, name, stdin=subprocess.PIPE) for name in "ab"]
    for process in runs:
        process.stdout.readline()
    for process in runs:
        process.finish()
    found = {path.name: profcore.read_info(path).windows[0].name for path in run.cwd.iterdir()}
    assert found == {"out.profcore": "a", "out-2.profcore": "b"}


@pytest.mark.parametrize("source", [True, False])
def test_source_text_is_captured_unless_left_out(run, source):
    result = run.record("burn_a(0.05)", options=f"source={source}")
    assert ("for _ in range(2000)" in result.profile.report()) == source
