"""The installed `profcore.pth` and `profcore.start` (PEP 829), each alone and together."""

import shutil
import site
import sys
import sysconfig
from pathlib import Path

import pytest
from helpers.tolerances import about

import profcore

pytestmark = pytest.mark.core

SITE = Path(sysconfig.get_path("purelib"))
READS_START_FILES = sys.version_info >= (3, 15)
PROGRAM = """
    import subprocess, sys
    from work import burn_a
    burn_a(0.1)
    subprocess.run([sys.executable, "-c", "from work import burn_b; burn_b(0.1)"], check=True)
    """


def environment_with(run, *files):
    """An interpreter that can import all that this one can, but has only these start-up files."""
    run.python("-m", "venv", "--without-pip", "env")
    (folder,) = run.cwd.glob("env/lib/*/site-packages")
    paths = [Path(profcore.__file__).parent.parent, *site.getsitepackages()]
    (folder / "paths.pth").write_text("".join(f"{path}\n" for path in paths))
    for name in files:
        shutil.copy(SITE / name, folder)
    return run.cwd / "env" / "bin" / "python", folder


@pytest.mark.parametrize("files", ["profcore.start", "profcore.pth profcore.start"])
def test_a_program_and_its_child_are_recorded_once(run, files):
    python, folder = environment_with(run, *files.split())
    if not READS_START_FILES:
        module, _, function = (folder / "profcore.start").read_text().strip().partition(":")
        (folder / "start.pth").write_text(f"import {module}; {module}.{function}()\n")
    elif "pth" in files:  # Under its own name, `profcore.start` would turn it off.
        (folder / "profcore.pth").rename(folder / "second.pth")
    script = run.write(PROGRAM, prelude="")
    run.command(python, script, PROFCORE="all", PROFCORE_OUTPUT="out.profcore")
    profile = profcore.load(run.cwd / "out.profcore")
    assert len(profile.processes) == 2
    assert [profile.total_seconds(name) for name in ("burn_a", "burn_b")] == [about(0.1)] * 2
    assert sorted(path.name for path in run.cwd.iterdir()) == ["env", "out.profcore"]


def test_profcore_run_knows_whether_the_start_file_is_enough(run):
    python, _ = environment_with(run, "profcore.start")
    command = [python, "-m", "profcore", "run", "-o", "out.txt", "-c", "pass"]
    run.command(*command, status=0 if READS_START_FILES else 2)
    assert (run.cwd / "out.txt").exists() == READS_START_FILES


def test_behind_a_closed_gate_the_entry_point_imports_nothing_else(run):
    source = """
        import sys
        before = set(sys.modules)
        import _profcore_start
        _profcore_start.start()
        print(*set(sys.modules) - before | {name for name in before if "profcore" in name})
        """
    assert run(source, prelude="").stdout == "_profcore_start\n"


def test_pytest_does_not_warn_of_the_entry_point(run):
    source = "import _profcore_start, pytest; sys.exit(pytest.main(['-Werror']))"
    assert "warning" not in run(source, status=pytest.ExitCode.NO_TESTS_COLLECTED).stdout
