"""`profcore run`."""

import signal
import zipapp

import pytest
from helpers.running import PROFCORE
from helpers.samples import names, samples_in
from helpers.tolerances import about

import profcore

SHOW = """
import os, sys, __main__
print(sys.argv, sys.path, sys.flags, sys.warnoptions, sys.orig_argv[1:], sorted(vars(__main__)))
print(__name__, __package__, __spec__ and __spec__.name, globals().get("__file__"))
print(sys._getframe().f_back and sys._getframe().f_back.f_code.co_name)
"""
BURN = "from work import *\nburn_a(0.2)\n"


@pytest.mark.parametrize(
    "program", [["tool/show.py"], ["-m", "tool.show"], ["-mtool"], ["tool.pyz"], ["-c", SHOW]]
)
def test_program_sees_what_python_would_give_it(run, program):
    (run.cwd / "tool").mkdir()
    for name in ("show.py", "__main__.py"):
        (run.cwd / "tool" / name).write_text(SHOW)
    zipapp.create_archive(run.cwd / "tool")
    program = [*program, "-o", "x", "--", "--help", "two words", ""]
    plain = run.python(*program)
    assert run.profcore("run", "--no-native", "-o", "out.txt", *program).stdout == plain.stdout
    assert (run.cwd / "out.txt").exists()


@pytest.mark.parametrize(
    "launcher", [["-O", "-m", "profcore"], ["-Om", "profcore"], ["-Omprofcore"]]
)
def test_interpreter_flags_reach_the_program(run, launcher):
    code = "import sys; print(sys.orig_argv[1:3])"
    done = run.python(*launcher, "run", "-c", code, PROFCORE="0")
    assert done.stdout == "['-O', '-c']\n"


def test_script_is_the_root_of_its_stacks(run):
    (run.cwd / "app.py").write_text(BURN)
    done = run.profcore("run", "app.py")
    (saved,) = run.cwd.glob("profcore-app-*.profcore")
    assert done.stderr == f"profcore: saved {saved}\n"
    profile = profcore.load(saved)
    assert profile.total_seconds("burn_a") == about(0.2)
    for sample in samples_in(profile, "burn"):
        assert names(sample, "python")[:2] == ["<module>", "burn_a"]
    assert len(profile.processes) == 1
    assert not any(run.tmp.iterdir())


@pytest.mark.parametrize(
    ("ending", "status"),
    [("raise SystemExit(7)", 7), ("1 / 0", 1), ("__import__('os')._exit(9)", 9)],
)
def test_exit_status_is_passed_on(run, ending, status):
    done = run.profcore("run", "-o", "out.folded", "-c", BURN + ending, status=status)
    assert "burn_a" in (run.cwd / "out.folded").read_text()
    assert done.stderr.count('File "') == (status == 1)


def test_spawn_pool_works_and_is_profiled(run):
    (run.cwd / "pool.py").write_text(
        "import multiprocessing, work\n"
        "def in_worker(seconds): return work.burn_child(seconds)\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(*pool.map(in_worker, [0.2]))\n"
    )
    pid = int(run.profcore("run", "-o", "out.profcore", "pool.py").stdout)
    assert profcore.load(run.cwd / "out.profcore").filter(pid=pid).total_seconds("in_worker") > 0.1
    assert [path.name for path in run.cwd.glob("*.profcore")] == ["out.profcore"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_samples_outlive_a_signal(run, number):
    code = f"import signal; signal.signal(2, signal.default_int_handler)\n{BURN}"
    code += "burn_b(0.1); print(flush=True); burn_b(100)"
    process = run.start(PROFCORE, "run", "-o", "out.profcore", "-c", code)
    process.stdout.readline()
    process.send_signal(number)
    process.finish(-number)
    assert "burn_a" in run.profcore("report", "out.profcore").stdout
    assert not list(run.tmp.iterdir())


def test_interrupt_that_a_console_handled_leaves_the_status_alone(run):
    code = """import sys
def console():
    try: raise KeyboardInterrupt
    except KeyboardInterrupt: sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()
console()"""
    assert "saved" in run.profcore("run", "-c", code, status=0).stderr


def test_flags_beat_variables(run):
    flags = ["--mode", "WALL", "--rate=200", "--no-native", "-o", "OUT.Profcore"]
    run.profcore("run", *flags, "-c", "import time; time.sleep(0.2)", PROFCORE_MODE="cpu")
    profile = profcore.load(run.cwd / "OUT.Profcore")
    assert profile.filter(state="waiting").total_seconds() > 0.15
    assert profile._tables.rate == 200
    assert not any(names(sample, "native") for sample in profile.samples)


def test_a_tilde_that_no_shell_expanded_works_in_every_path(run):
    (run.folder / "job.py").write_text("import os; print(os.environ['PROFCORE_RUN'])")
    done = run.profcore(
        "run", "--output=~/run.profcore", "~/job.py", TMPDIR="~/tmp", HOME=run.folder
    )
    assert done.stdout.startswith(str(run.tmp))
    assert (run.folder / "run.profcore").exists()


def test_closed_gate_overrides_it_with_one_line(run):
    done = run.profcore("run", "-o", "out.txt", "-c", "print('ran')", PROFCORE=" Off ")
    assert done.stdout == "ran\n"
    assert done.stderr == "profcore: PROFCORE=Off overrides profcore run: nothing is recorded\n"
    assert not any(run.cwd.iterdir())


def test_it_saves_its_own_file_inside_another_run(run):
    inner = [str(PROFCORE), "run", "-o", "inner.txt", "-c", BURN]
    run(f"import subprocess; subprocess.run({inner}, check=True)", PROFCORE="all")
    assert "burn_a" in (run.cwd / "inner.txt").read_text()


def test_interpreter_without_the_startup_hook_is_refused(cli, monkeypatch):
    monkeypatch.setattr("site.getsitepackages", list)
    monkeypatch.setattr("site.ENABLE_USER_SITE", False)
    assert "profcore.pth" in cli("run", "-c", "pass", status=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give a script"),
        (["-m"], "give a script"),
        (["missing.py"], "'missing.py': No such file"),
        (["python3", "app.py"], "without the interpreter"),
        (["sh", "-c", "a b"], "PROFCORE=all sh -c 'a b'"),
        (["--rate", "0", "-c", "pass"], "from 1 to 10000"),
        (["--rate", "1k", "-c", "pass"], "invalid int value"),
        (["--fast", "-c", "pass"], "--fast"),
        (["-o", "out.svg", "-c", "pass"], ".speedscope.json"),
        (["-o", "{user}.txt", "-c", "pass"], "{pid}"),
        (["-o", "nowhere/out.txt", "-c", "pass"], "directory that exists"),
    ],
)
def test_mistake_is_named_before_the_program_starts(cli, words, message):
    assert message in cli("run", *words, status=2).stderr
