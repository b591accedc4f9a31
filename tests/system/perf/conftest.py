import os

import pytest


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
