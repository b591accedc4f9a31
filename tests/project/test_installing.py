"""Each way to install, into a new environment outside the checkout, runs the quickstart."""

import os
import subprocess
import sys

import pytest
from helpers.machine import require
from helpers.paths import ROOT

pytestmark = pytest.mark.timeout(600)


def call(*command, **arguments):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PROFCORE")}
    environment |= arguments.pop("env", {})
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def is_the_quickstarts_report(text):
    return all(word in text for word in ("make_order", "archiver", "deflate", "of stacks whole"))


def check_install(requirement, folder):
    python = folder / "env" / "bin" / "python"
    call(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-cache-dir", requirement)
    quickstart = ROOT / "examples" / "quickstart.py"
    assert is_the_quickstarts_report(call(python, quickstart, cwd=folder, env={"PROFCORE": "1"}))
    # Only the .pth file can start this one, and only the packaged viewer can save it.
    variables = {"PROFCORE": "all", "PROFCORE_OUTPUT": "all.html"}
    call(python, "-c", "sum(range(10**6))", cwd=folder, env=variables)
    assert (folder / "all.html").stat().st_size > 10_000


@pytest.fixture
def clone(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    call(require("git"), "clone", "-q", ROOT, tmp_path / "clone")
    return tmp_path / "clone"


def test_an_sdist_and_the_wheel_that_is_built_from_it(tmp_path):
    call(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path, cwd=ROOT)
    (sdist,) = tmp_path.glob("*.tar.gz")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", sdist, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    assert f"-cp3{sys.version_info.minor}-" in wheel.name
    check_install(wheel, tmp_path)


def test_a_git_url(tmp_path, clone):
    check_install(f"git+{clone.as_uri()}", tmp_path)


def test_the_readmes_one_command(clone):
    assert "\n./dev quickstart" in (clone / "README.md").read_text()
    report = call("./dev", "quickstart", cwd=clone, env={"PYTHON": sys.executable})
    assert is_the_quickstarts_report(report)
