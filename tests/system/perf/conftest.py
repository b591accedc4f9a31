import os

import pytest
from helpers.machine import missing, require, succeeds


@pytest.fixture(scope="session")
def perf():
    path = require("perf")
    if not succeeds(path, "stat", "-e", "cpu-clock:u", "true"):
        missing("perf is not allowed to record here")
    return path


@pytest.fixture
def kernel(perf):
    if os.geteuid() != 0:
        pytest.skip("kernel stacks need root")


@pytest.fixture
def run(run, perf):
    """Neither perf nor profcore may write to the program's output."""
    run.silent = True
    run.prelude += (
        "import signal, subprocess; from perf_workloads import *; from processes import *\n"
    )
    # The default would make a slow start on a busy machine look like a hang.
    run.variables["PROFCORE_PERF_TIMEOUT"] = "30"
    return run
