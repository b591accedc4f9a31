"""A spool goes only once its samples are safe in a file, and a failure names it."""

import pytest
from helpers.samples import codes
from helpers.tolerances import about

import profcore

STARVED = """
    import resource
    sys.frozen = True  # No reader can start, so its code runs in the program.
    def starve():
        # Too little memory for the samples, with the code of the analysis loaded.
        import profcore.reader.service, profcore.record.answers
        status = open("/proc/self/status").read()
        used = int(status.partition("VmData:")[2].split()[0]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (used + (1 << 20), -1))
    def varied(seconds):
        for number in range(int(seconds * 2000)):
            exec(compile("burn(0.0005)", f"{number:03000}", "exec"))
    """


def the_spool(run, result):
    (spool,) = run.tmp.iterdir()
    assert str(spool) in result.stderr
    assert "profcore: saved" not in result.stderr
    return profcore.load(spool)


@pytest.mark.parametrize(("gate", "output"), [("1", None), ("", "out.profcore")])
def test_an_analysis_that_runs_out_of_memory_keeps_the_spool_and_the_old_file(run, gate, output):
    (run.cwd / "out.profcore").write_text("an earlier run's")
    source = f"""{STARVED}
    with profcore.profile(enabled=True, rate=10_000, output={output!r}):
        varied(1)
        starve()
    """
    result = run(source, PROFCORE=gate, PROFCORE_OUTPUT="out.profcore")
    assert "out of memory" in result.stderr
    assert [path.read_text() for path in run.cwd.iterdir()] == ["an earlier run's"]
    assert the_spool(run, result).total_seconds("burn") >= 0.9


def test_a_profile_whose_analysis_failed_names_the_spool_that_stays(run):
    result = run(f"""{STARVED}
    with profcore.profile(enabled=True, rate=10_000) as session:
        varied(1)
    starve()
    session.profile.diagnostics
    resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))
    hand_over(profile=session.profile)
    """)
    (spool,) = run.tmp.iterdir()
    assert codes(result.profile) == {"analysis-failed"}
    assert str(spool) in result.profile.diagnostics[0].message
    assert profcore.load(spool).total_seconds("burn") >= 0.9


@pytest.mark.parametrize(
    "recording",
    [
        "with profcore.profile(enabled=True, output='gone/x.txt'): work()",
        "profcore.profile(enabled=True, output='gone/x.txt')(work)()",
        "os.environ.update(PROFCORE='1', PROFCORE_OUTPUT='gone/x.txt'); profcore.profile()(work)()",
        """with profcore.profile(enabled=True):
            if not os.fork():
                with profcore.profile(enabled=True, output='gone/x.txt'): work()
                os._exit(0)
            os.wait()""",
    ],
    ids=["block", "decorator", "run", "child"],
)
def test_a_file_that_cannot_be_written_keeps_the_spool(run, recording):
    result = run(f"""
        os.mkdir("gone")
        def work():
            os.rmdir("gone")
            burn_a(0.1)
        {recording}
        """)
    assert the_spool(run, result).total_seconds("burn_a") == about(0.1)


@pytest.mark.parametrize("forks", [False, True], ids=["its own", "its workers'"])
def test_a_run_whose_save_is_interrupted_is_saved_after_the_exit(run, forks):
    source = f"""
        import ctypes
        def interrupt(frame, event, argument):
            if frame.f_code.co_name == "_await":
                raise KeyboardInterrupt
        if not {forks} or not ctypes.PyDLL(None).fork():
            with profcore.profile():
                burn_a(0.1)
            if {forks}:
                os._exit(0)
        if {forks}:
            os.wait()
        sys.setprofile(interrupt)
        """
    assert "KeyboardInterrupt" in run(source, PROFCORE="1").stderr
    (path,) = run.cwd.iterdir()
    assert profcore.load(path).total_seconds("burn_a") == about(0.1)
    assert not list(run.tmp.iterdir())
