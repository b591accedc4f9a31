import os

import pytest
from helpers.machine import require_perf, succeeds


@pytest.fixture(scope="session")
def perf():
    return require_perf()


@pytest.fixture
def pausing(perf):
    if not succeeds(perf, "record", "--buildid-mmap", "--no-buildid-mmap", "--dry-run"):
        pytest.skip("a perf before 5.12 does not pause")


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
