import os

import pytest
from helpers.machine import require_perf


@pytest.fixture(scope="session")
def perf():
    return require_perf()


@pytest.fixture
def kernel():
    if os.geteuid() != 0:
        pytest.skip("kernel stacks need root")


@pytest.fixture(autouse=True)
def quiet_workloads(run, with_perf):
    """Neither perf nor profcore may write to the program's output."""
    run.silent = True
    run.prelude += "import signal, subprocess\n"
    run.prelude += "from perf_workloads import *; from processes import *\n"
