"""Each way to install, into a new environment outside the checkout, runs the quickstart."""

import sys

import pytest
from helpers.machine import require
from helpers.paths import ROOT

pytestmark = pytest.mark.timeout(600)


def is_the_quickstarts_report(text):
    return all(word in text for word in ("make_order", "archiver", "deflate", "of stacks whole"))


def check_install(run, requirement):
    python = run.cwd / "env" / "bin" / "python"
    run.python("-m", "venv", "--without-pip", "env")
    run.python("-m", "pip", "--python", python, "install", "--no-cache-dir", requirement)
    done = run.command(python, ROOT / "examples" / "quickstart.py", PROFCORE="1")
    assert is_the_quickstarts_report(done.stdout)
    # Only the .pth file can start this one, and only the packaged viewer can save it.
    run.command(python, "-c", "sum(range(10**6))", PROFCORE="all", PROFCORE_OUTPUT="all.html")
    assert (run.cwd / "all.html").stat().st_size > 10_000


@pytest.fixture
def clone(run):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    run.command(require("git"), "clone", "-q", ROOT, "clone")
    return run.cwd / "clone"


def test_an_sdist_and_the_wheel_that_is_built_from_it(run):
    run.python("-m", "hatchling", "build", "-t", "sdist", "-d", run.cwd, cwd=ROOT)
    (sdist,) = run.cwd.glob("*.tar.gz")
    run.python("-m", "pip", "wheel", "--no-deps", "--no-cache-dir", sdist)
    (wheel,) = run.cwd.glob("*.whl")
    assert f"-cp3{sys.version_info.minor}-" in wheel.name
    check_install(run, wheel)


def test_a_git_url(run, clone):
    check_install(run, f"git+{clone.as_uri()}")


def test_the_readmes_one_command(run, clone):
    assert "\n./dev quickstart" in (clone / "README.md").read_text()
    done = run.command("./dev", "quickstart", cwd=clone, PYTHON=sys.executable)
    assert is_the_quickstarts_report(done.stdout)
