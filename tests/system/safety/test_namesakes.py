"""The program's own modules have the names of those that profcore needs."""

import pickle
import sys

import pytest
from helpers.running import NO_INTERPRETER, PROFCORE

import profcore

pytestmark = pytest.mark.core

NAMES = {*sys.stdlib_module_names, "attr", "attrs", "org", "elftools", "backports"}
NAMES -= {"distutils"}  # setuptools puts its own in the place of any.
USE_PROFILE = """
def use(profile):
    both = profcore.merge([profile, profile.filter(state="running")])
    changes = profcore.diff(profile, both)
    for suffix in "profcore html json speedscope.json pprof folded pstats txt".split():
        profile.save(f"out.{suffix}")
    changes.save("diff.html")
    assert profcore.read_info("out.profcore").windows == profile.windows
    assert profile.samples[0] and repr(profile) and profile._repr_html_() and profile.__reduce__()
    assert changes.report() and profile.total("burn_a") > profile.self_total("use")
    assert not profile.tasks().total()
    return profcore.load("out.profcore").report(group_by="thread")
"""
IMPORT_ALL = f"""
def import_all():
    '''Returns the names for which the program does not get its own module.'''
    names = {NAMES} - at_start - {{"copyreg"}}  # With that one, Python can copy no object.
    return [name for name in names if not hasattr(__import__(name), "IS_THE_PROGRAMS")]
"""


@pytest.fixture
def crowded(run, tmp_path):
    """Runs a script beside a namesake of every module. Each notes in `sys.ran` that it has run."""
    folder = tmp_path / "crowded"
    folder.mkdir()
    for name in NAMES:
        (folder / f"{name}.py").write_text(
            "import sys; sys.ran.append(__name__); IS_THE_PROGRAMS = True\n"
            "def _shutdown(): 'The interpreter calls that of `threading`.'"
        )
    listing = "import sys; print(*sys.modules, *sys.builtin_module_names)"
    frozen = "import _imp; print(*_imp._frozen_module_names())"
    at_start = set(run.python("-c", f"{listing}; {frozen}").stdout.split())
    head = f"import sys; sys.ran = []; at_start = {at_start}\n{USE_PROFILE}{IMPORT_ALL}"

    def start(source, **options):
        (folder / "app.py").write_text(run.write(source, prelude=head).read_text())
        return run.python(folder / "app.py", **options)

    return start


@pytest.mark.parametrize(
    ("when", "reader"), [("before", "process"), ("after", "process"), ("after", "program")]
)
def test_a_profile_is_made_and_used_beside_namesakes(run, crowded, when, reader):
    result = crowded(
        f"""
        {NO_INTERPRETER * (reader == "program")}
        assert {when == "after"} or not import_all()
        ran = sys.ran[:]
        import profcore

        def burn_a():
            for _ in range(3_000_000):
                pass

        profcore.start_profiling("a name / b", output="{{name}}.html")
        burn_a()
        print(use(profcore.stop_profiling()))
        assert sys.ran == ran, sys.ran[len(ran):]
        assert not import_all(), import_all()
        assert len(sys.ran) == len(set(sys.ran)) > 150
        """,
        PROFCORE="1",
        PROFCORE_OUTPUT="run.profcore",
    )
    assert "burn_a" in result.stdout and len(list(run.cwd.glob("a_name*.html"))) == 1
    assert result.stderr == f"profcore: saved {run.cwd / 'run.profcore'}\n"
    assert "burn_a" in profcore.load(run.cwd / "run.profcore")


@pytest.mark.parametrize("perf", [False, True], ids=["alone", "with perf"])
def test_recording_and_saving_import_only_built_in_modules(run, request, perf):
    if perf:
        request.getfixturevalue("with_perf")
    listing = "print(*set(sys.modules) - {*sys.builtin_module_names})"
    at_start = run.python("-c", f"import sys; {listing}").stdout.split()
    result = run(
        f"""
        import os, sys, profcore
        with profcore.profile("a name / b", output="{{name}}.txt", mode="wall"):
            profcore.profile(output="call.txt")(lambda: sum(range(10**6)))()
            if not (pid := os.fork()):
                os._exit(0)
            os.waitpid(pid, 0)
        profcore.shutdown()
        {listing}
        """,
        prelude="",
        PROFCORE="all",
        PROFCORE_RATE="to warn of",
        PROFCORE_PERF=perf,
        PROFCORE_PERF_FLAGS="-e 'page-faults'",
        PROFCORE_PERF_DATA="kept/data",
    )
    others = {name for name in result.stdout.split() if not name.startswith("profcore")}
    others.discard("encodings.ascii")  # A debug build imports it to load any extension.
    assert others - {*at_start} == {"_cffi_backend"}
    assert len(list(run.cwd.glob("*.txt"))) == 2 and "is ignored" in result.stderr
    assert len(list(run.cwd.glob("kept/data/*"))) == perf


def test_other_threads_and_the_programs_own_code_get_its_modules_meanwhile(crowded):
    crowded("""
        import _thread, builtins
        from profcore.options.own_imports import own_imports

        def on_thread():
            seen.append(eval("__import__('copy')", {"__name__": "profcore"}))
            done.release()

        seen, done, before = [], _thread.allocate_lock(), builtins.__import__
        done.acquire()
        with own_imports():
            assert eval("__import__('copy')", {"__name__": "profcore"}).deepcopy
            _thread.start_new_thread(on_thread, ())
            done.acquire()
            import copy, token
        assert seen == [copy] and sys.ran == ["copy", "token"], sys.ran
        assert builtins.__import__ is before
        """)


@pytest.mark.parametrize("start", [["-m", "profcore"], [PROFCORE]], ids=["-m", "command"])
def test_the_command_runs_no_namesake_in_the_working_directory(run, start):
    # Python itself imports some for any -m, and for a command's script.
    (run.cwd / "empty.py").write_text("import re, sys; print(*sys.modules)")
    of_python = run.python("-m", "empty").stdout.split()
    for name in {"copy", "token", "argparse", "attr", "org", "__future__"} - {*of_python}:
        (run.cwd / f"{name}.py").write_text(f"print({name!r})")
    assert (
        run.python(*start, "run", "-o", "out.profcore", "copy.py", PYTHONPATH=".").stdout
        == "copy\n"
    )
    assert "Quality" in run.python(*start, "report", "out.profcore", PYTHONPATH=".").stdout


def test_a_warning_runs_no_namesake(crowded):
    source = "import profcore; profcore.start_profiling(); assert not sys.ran, sys.ran"
    result = crowded(
        f"import os; os.environ['PROFCORE'] = 'maybe'; {source}", PYTHONWARNINGS="always"
    )
    assert "ProfcoreWarning" in result.stderr


def test_a_pickled_profile_runs_no_namesake(run):
    (run.cwd / "profile.pickle").write_bytes(pickle.dumps(run.record("burn_a(0.02)").profile))
    (run.cwd / "attr.py").write_text("raise SystemExit(3)")
    run.python("-c", "import pickle; assert pickle.load(open('profile.pickle', 'rb')).windows")
