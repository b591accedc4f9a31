import contextlib
import os
from types import SimpleNamespace

import pytest
from helpers.compiling import compile_library
from helpers.machine import require, require_perf, succeeds, unshare
from helpers.paths import PROGRAMS
from helpers.running import Runner

# Hypothesis draws on the constants of whichever modules are imported, which undoes its seed.
with contextlib.suppress(ImportError):
    from hypothesis.internal.conjecture import providers

    providers.constants_from_module = lambda module: providers.Constants()


# Reports follow it, and readline sets it in pytest's own process.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")


@pytest.fixture(scope="session")
def helper_library(tmp_path_factory):
    output = tmp_path_factory.mktemp("helper") / "libhelper.so"
    flags = ["-g", "-fomit-frame-pointer", "-fno-semantic-interposition", "-Wl,-z,now"]
    return compile_library(output, PROGRAMS / "helper.c", flags=flags)


@pytest.fixture
def run(tmp_path, helper_library):
    # To convert the interpreter's DWARF for each test would take longer than most tests.
    cache = helper_library.with_name("symbols")
    with Runner(tmp_path, TEST_HELPER=helper_library, PROFCORE_SYMBOL_CACHE=cache) as runner:
        yield runner


@pytest.fixture
def with_perf(run):
    require_perf()
    # The default would make a slow start on a busy machine look like a hang.
    run.variables["PROFCORE_PERF_TIMEOUT"] = "30"


@pytest.fixture(params=["main thread", "other thread"])
def either_thread(request, run):
    """In a threaded server, profcore is loaded and first used on a worker thread."""
    run.on_thread = request.param == "other thread"


@pytest.fixture
def cli(run, monkeypatch, capfd):
    """The main function of the `profcore` command, which saves starting an interpreter."""
    from profcore.cli import main

    monkeypatch.chdir(run.cwd)
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("the program was started"))

    def call(*words, status=0):
        try:
            returned = main(words)
        except SystemExit as exit:
            returned = exit.code
        stdout, stderr = capfd.readouterr()
        assert returned == status, stderr
        if status == 2:
            assert stderr.startswith("profcore: ") and stderr.count("\n") == 1, stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr)

    return call


@pytest.fixture(scope="session")
def after_mounting():
    """Gives a command prefix that runs shell commands first, in a mount namespace of its own."""
    privileged = succeeds(require("unshare"), "--mount", "true")
    prefix = unshare("--mount") if privileged else unshare("--mount", "--map-root-user")
    return lambda commands: [*prefix, "sh", "-ec", f'{commands}; exec "$@"', "sh"]
