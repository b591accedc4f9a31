import pytest
from helpers.tolerances import about

import profcore

EVERY_CALL = """
    @profcore.profile()
    def decorated():
        return 7

    def state():
        status = open("/proc/self/status").read().splitlines()
        return [line for line in status if line.startswith(("Threads", "SigCgt"))]

    before = state(), dict(os.environ)
    with profcore.profile("block", output="block.txt", {options}) as session:
        inside = state(), dict(os.environ)
        seen = [profcore.is_profiling(), profcore.start_profiling({options}), decorated()]
        seen += [profcore.snapshot(), profcore.stop_profiling()]
    profcore.shutdown()
    heavy = ("attr", "attrs", "elftools", "cffi", "_cffi_backend", "profcore._native._core")
    loaded = [name for name in heavy if name in sys.modules]
    hand_over(seen=seen, profile=session.profile, same=inside == before, loaded=loaded)
"""


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({}, ""),
        ({"PROFCORE": ""}, ""),
        ({"PROFCORE": " Off "}, "enabled=True"),
        ({"PROFCORE": "0"}, "enabled=True"),
    ],
)
def test_a_closed_gate_does_nothing(run, variables, options):
    result = run(EVERY_CALL.format(options=options), **variables)
    assert result.seen == [False, False, 7, None, None]
    assert (result.profile, result.same, result.loaded) == (None, True, [])
    assert (result.stdout, result.stderr) == ("", "")
    assert [*run.cwd.iterdir(), *run.tmp.iterdir()] == []


def test_enabled_false_keeps_one_call_off(run):
    result = run("hand_over(started=profcore.start_profiling(enabled=False))", PROFCORE="1")
    assert (result.started, result.stderr) == (False, "")
    assert [*run.cwd.iterdir(), *run.tmp.iterdir()] == []


def test_enabled_alone_writes_and_prints_nothing(run):
    result = run.record("burn_a(0.1)")
    assert result.profile.total_seconds("burn_a") == about(0.1)
    assert result.stderr == ""
    assert [*run.cwd.iterdir(), *run.tmp.iterdir()] == []


@pytest.mark.parametrize("word", ["1", " TRUE", "yes ", "On"])
def test_all_windows_of_a_run_end_in_one_file_without_the_time_between(run, word):
    result = run(
        """
        with profcore.profile("first"):
            burn_a(0.1)
        burn_b(0.02)
        with profcore.profile("second"):
            burn_a(0.1)
        burn_b(0.1)
        profcore.start_profiling("left open")
        burn_child(0.1)
        """,
        PROFCORE=word,
    )
    (path,) = run.cwd.iterdir()
    assert path.name == f"profcore-program1-{result.pid}.profcore"
    assert result.stderr == f"profcore: saved {path}\n"
    profile = profcore.load(path)
    assert [window.name for window in profile.windows] == ["first", "second", "left open"]
    assert profile.total_seconds("burn_a") == about(0.2, 2)
    assert profile.filter(window="left open").total_seconds("burn_child") == about(0.1)
    assert "burn_b" not in profile
    assert list(run.tmp.iterdir()) == []


def test_variables_are_read_when_a_window_opens(run):
    result = run("""
        block = profcore.profile()
        os.environ.update(PROFCORE="1", PROFCORE_NATIVE=" No")
        with block as session:
            burn_a(0.05)
        hand_over(profile=session.profile)
        """)
    assert {f.kind for sample in result.profile.samples for f in sample.stack} == {"python"}


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PROFCORE_RATE", "fast"),
        ("PROFCORE_RATE", "0"),
        ("PROFCORE_MODE", "gpu"),
        ("PROFCORE_NATIVE", "2"),
        ("PROFCORE_PROBABILITY", "nan"),
        ("PROFCORE_OUTPUT", "/no/such/folder/x.profcore"),
        ("PROFCORE_OUTPUT", "{user}.profcore"),
    ],
)
def test_a_bad_variable_gives_one_warning_and_the_default(run, variable, value):
    source = """
        for _ in range(2):
            with profcore.profile():
                burn_a(0.05)
        """
    result = run(source, PROFCORE="1", flags=["-Walways"], **{variable: value})
    (warning,) = [line for line in result.stderr.splitlines() if "ProfcoreWarning:" in line]
    assert variable in warning
    (path,) = run.cwd.glob("profcore-*.profcore")
    assert profcore.load(path).total_seconds("burn_a") == about(0.1, 2)


def test_a_bad_gate_warns_and_stays_closed(run):
    result = run("hand_over(started=profcore.start_profiling())", PROFCORE="maybe")
    assert not result.started
    assert result.stderr.count("ProfcoreWarning: PROFCORE='maybe'") == 1
