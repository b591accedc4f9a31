"""The plugin, in real pytest sessions."""

import re
import textwrap

import pytest
from helpers.paths import ROOT
from helpers.samples import codes
from helpers.tolerances import about

import profcore

PLUGINS = ("-p", "profcore.integrations.pytest.plugin", "-p", "xdist.plugin")
BURNERS = "".join(f"def burner_{n}(): burn(0.08)\ndef test_{n}(): burner_{n}()\n" for n in range(8))
BURNER_IDS = [f"test_suite.py::test_{n}" for n in range(8)]


@pytest.fixture
def suite(run):
    def run_suite(source, *flags, **arguments):
        prelude = "import os, sys, time, pytest, profcore\nfrom work import *\n"
        (run.cwd / "test_suite.py").write_text(prelude + textwrap.dedent(source), encoding="utf-8")
        words = ("-m", "pytest", "-p", "no:cacheprovider", *PLUGINS, *flags)
        return run.python(*words, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **arguments)

    return run_suite


def summarised(done):
    return re.findall(r"^ +[\d.]+s +[\d.]+s  (.*)", done.stdout, re.MULTILINE)


def window_names(path):
    return sorted(window.name for window in profcore.read_info(path).windows)


def assert_each_test_has_only_its_own_samples(profile):
    for number, nodeid in enumerate(BURNER_IDS):
        own = profile.filter(window=nodeid)
        assert [n for n in range(8) if f"burner_{n}" in own] == [number]
        assert own.total_seconds(f"burner_{number}") == about(0.08, pieces=4)


@pytest.mark.parametrize("workers", ["0", "3"])
def test_each_test_is_a_window_of_one_file(run, suite, workers):
    done = suite(BURNERS, "-n", workers, "--profcore")
    (saved,) = run.cwd.glob("*.profcore")
    assert done.stderr == f"profcore: saved {saved}\n"
    assert "8 passed" in done.stdout
    assert sorted(summarised(done)) == window_names(saved) == BURNER_IDS
    assert re.search(r"::test_3\n.*\d+%  burner_3 > burn  work.py", done.stdout, re.DOTALL)
    assert_each_test_has_only_its_own_samples(profcore.load(saved))
    assert not list(run.tmp.glob("profcore-*"))


def test_crashed_worker_loses_no_other_test(run, suite):
    crash = """
def test_doomed(): burn_a(0.2); os.kill(os.getpid(), 9)
def test_after(): pass
"""
    done = suite(BURNERS + crash, "-n1", "--profcore-output=out.profcore", status=1)
    assert "1 failed, 9 passed" in done.stdout
    assert [file.name for file in run.cwd.glob("*.profcore")] == ["out.profcore"]
    profile = profcore.load(run.cwd / "out.profcore")
    assert_each_test_has_only_its_own_samples(profile)
    assert len(profile.windows) == 10
    assert "burn_a" in profile.filter(window="test_suite.py::test_doomed")
    assert "process-cut-short" in codes(profile)
    assert not list(run.tmp.glob("profcore-*"))


def test_tests_just_before_a_crash_are_in_the_file(run, suite):
    source = """
        @pytest.mark.parametrize("n", range(30))
        def test_quick(n): pass
        def test_fatal(): os.kill(os.getpid(), 9)
    """
    suite(source, "--profcore", "-p", "no:terminal", "--capture=no", status=-9)
    (path,) = run.cwd.glob("*.profcore")
    assert sum("quick" in name for name in window_names(path)) == 30


def test_name_in_the_output_gives_each_test_a_file_in_its_folder(run, suite):
    source = """
        IDS = ["a/b", "a_b", "..", "../../up", "🔥", "{pid}", "x" * 399 + "a", "x" * 399 + "b"]
        @pytest.mark.parametrize("text", IDS)
        def test_id(text): os.chdir("/"); burn_a(0.03)
    """
    done = suite(source, "--profcore-output", "new/folder/{name}.profcore")
    assert "8 passed" in done.stdout
    files = list(run.folder.rglob("*.profcore"))
    assert {file.parent for file in files} == {run.cwd / "new" / "folder"}
    assert len({tuple(window_names(file)) for file in files}) == 8
    assert all("burn_a" in profcore.load(file) for file in files)


OUTCOMES = """
    import subprocess, threading, unittest, warnings
    @pytest.fixture
    def broken(): raise OSError
    def test_passes(): burn(0.02)
    def test_fails(): assert 1 == 2
    def test_errors(broken): pass
    def test_skips(): pytest.skip()
    @pytest.mark.xfail(strict=True)
    def test_fails_as_expected(): sys.exit(1)
    def test_warns(): warnings.warn("fatal here")
    def test_prints_nothing_else(capfd, monkeypatch):
        monkeypatch.delenv("PROFCORE_RATE", raising=False)
        subprocess.run([sys.executable, "-c", "import profcore; profcore.start_profiling()"])
        assert capfd.readouterr() == ("", "") and threading.active_count() == 1
    def test_clears_the_environment(monkeypatch):
        for name in list(os.environ): monkeypatch.delenv(name)
    @pytest.mark.profcore(rate=0)
    def test_has_a_bad_marker(): pass
    class TestCase(unittest.TestCase):
        def test_method(self): self.assertTrue(True)
"""


def test_outcomes_do_not_change(suite):
    flags = ("-v", "--tb=short", "-W", "error", "--strict-markers")
    plain = suite(OUTCOMES, *flags, status=1)
    profiled = suite(OUTCOMES, *flags, "--profcore", status=1, PROFCORE_RATE="fast")
    before, after = (done.stdout.partition("= profcore: ")[0] for done in (plain, profiled))
    assert "2 failed, 5 passed, 1 skipped, 1 xfailed, 1 error" in plain.stdout
    assert before.startswith(after.rstrip("="))
    assert len(summarised(profiled)) == 9
    assert "PROFCORE_RATE='fast' is ignored" in profiled.stderr
    assert "test_has_a_bad_marker, rate must be a whole number" in profiled.stderr


def test_without_flag_or_variable_it_loads_nothing(run):
    del run.variables["PROFCORE_SYMBOL_CACHE"]
    (run.cwd / "test_off.py").write_text(
        "import os, sys, pytest\n"
        "@pytest.mark.profcore\n"
        "def test_off(profcore_session):\n"
        "    assert profcore_session.snapshot() is None\n"
        "    assert {name for name in sys.modules if name.startswith('profcore.')} == {\n"
        "        'profcore.api', 'profcore.options.config', 'profcore.errors',\n"
        "        'profcore.options.fakes', 'profcore.options.variables', 'profcore.version',\n"
        "        'profcore.options', 'profcore.integrations',\n"
        "        'profcore.integrations.pytest', 'profcore.integrations.pytest.plugin'}\n"
        "    assert not any(name.startswith('PROFCORE') for name in os.environ)\n"
    )
    done = run.python("-m", "pytest", "-q", "--strict-markers")
    assert "profcore" not in done.stdout + done.stderr
    assert not list(run.cwd.glob("*.profcore"))


def test_closed_gate_overrides_the_flag_with_one_line(run, suite):
    done = suite("def test_a(): pass", "-n1", "--profcore-output=out.html", PROFCORE="0")
    assert done.stderr == "profcore: PROFCORE=0 overrides --profcore: nothing is recorded\n"
    assert not (run.cwd / "out.html").exists()


def test_variable_profiles_the_tests_that_ask(run, suite):
    source = (ROOT / "examples" / "test_word_count.py").read_text()
    done = suite(source, PROFCORE="1", PROFCORE_OUTPUT="out.profcore")
    assert "3 passed" in done.stdout
    assert window_names(run.cwd / "out.profcore") == [
        "test_suite.py::test_downloaded_text",
        "test_suite.py::test_tokenizing_is_the_main_cost",
    ]
    assert re.search(r"download  test_suite.py:\d+  \[waiting\]", done.stdout)


def test_variable_without_a_marked_test_points_to_the_flag(run, suite):
    assert "--profcore profiles them all" in suite("def test_a(): pass", PROFCORE="1").stdout
    assert not list(run.cwd.glob("*.profcore"))


def test_marker_fixture_and_calls_under_the_flag(run, suite):
    source = """
        pytestmark = pytest.mark.profcore(enabled=False)
        def test_left_out(): burn_a(0.05)
        @pytest.mark.profcore(enabled=True, output="own.txt")
        def test_kept(profcore_session):
            with profcore.profile("inner"):
                burn_b(0.05)
            profile = profcore_session.snapshot()
            assert "burn_b" in profile and "burn_a" not in profile
    """
    done = suite(source, "--profcore-output", "out.profcore")
    assert window_names(run.cwd / "out.profcore") == ["inner", "test_suite.py::test_kept"]
    assert summarised(done) == ["test_suite.py::test_kept"]
    assert "burn_b" in (run.cwd / "own.txt").read_text()


def test_inside_a_whole_program_run_both_files_are_saved(run, suite):
    variables = {"PROFCORE": "all", "PROFCORE_OUTPUT": "all.profcore"}
    suite("burn_b(0.05)\ndef test_a(): burn_a(0.05)", "--profcore-output=out.txt", **variables)
    assert "burn_a" in (run.cwd / "out.txt").read_text()
    assert all(name in profcore.load(run.cwd / "all.profcore") for name in ("burn_a", "burn_b"))


def test_one_perf_serves_all_tests(run, suite, with_perf):
    source = """
        seen = set()
        @pytest.mark.parametrize("n", range(3))
        def test_child(n):
            seen.add(open(f"/proc/self/task/{os.getpid()}/children").read())
            for _ in range(20): b"x" * (40 << 20)
        def test_same(): assert len(seen) == 1, seen
    """
    variables = {"PROFCORE_PERF": "1", "PROFCORE_PERF_FLAGS": "-e page-faults"}
    done = suite(source, "--profcore-output=out.profcore", **variables)
    profile = profcore.load(run.cwd / "out.profcore")
    assert "perf-unavailable" not in codes(profile)
    assert "4 passed" in done.stdout
    last = profile.filter(window="test_suite.py::test_child[2]")
    assert "test_child" in last.report(event=profile.events[0])


def test_frozen_clock_does_not_move_windows(run, suite):
    source = """
        import freezegun
        @pytest.fixture(scope="module", autouse=True)
        def frozen():
            with freezegun.freeze_time("2001-01-01"): yield
        def test_first(): pass
        def test_inside(): burn_a(0.1)
        def test_own_window():
            with profcore.profile() as session: burn_b(0.1)
            assert "burn_b" in session.profile
    """
    suite(source, "--profcore-output=out.profcore")
    inside = profcore.load(run.cwd / "out.profcore").filter(window="test_suite.py::test_inside")
    assert inside.total_seconds("burn_a") == about(0.1)


def test_interrupted_suite_is_saved(run, suite):
    source = "def test_a(): burn_a(0.1); raise KeyboardInterrupt"
    suite(source, "--profcore-output=out.html", status=pytest.ExitCode.INTERRUPTED)
    assert "burn_a" in (run.cwd / "out.html").read_text()


def test_sessions_in_one_process_stay_apart_and_leave_nothing(run):
    del run.variables["PROFCORE_SYMBOL_CACHE"]
    (run.cwd / "test_two.py").write_text("def test_a(): pass\ndef test_b(): pass\n")
    source = f"""
        import pytest
        for name in "ab":
            flags = [f"test_two.py::test_{{name}}", f"--profcore-output={{name}}.profcore"]
            assert pytest.main([*{PLUGINS}, *flags]) == 0
        assert not any(name.startswith("PROFCORE") for name in os.environ)
        assert len(os.listdir("/proc/self/task")) == 1
    """
    run(source, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert window_names(run.cwd / "b.profcore") == ["test_two.py::test_b"]


def test_being_imported_before_pytest_gives_no_warning(run):
    """pytest marks the package of an installed plugin for rewriting, as `-p` does here."""
    (run.cwd / "test_one.py").write_text("def test_a(): pass\n")
    source = "import pytest; sys.exit(pytest.main(['-p', 'profcore', '-W', 'error']))"
    assert "1 passed" in run(source, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1").stdout


def test_bad_output_stops_the_session_before_any_test(run, suite):
    done = suite("def test_a(): pass", "--profcore-output=new/out.svg", status=4)
    assert "--profcore-output: cannot tell a format" in done.stderr
    assert not (run.cwd / "new").exists()
