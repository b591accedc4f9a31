import pytest

TOOLS = """
import glob
from processes import has_ended, wait_until

def files(folder="out"):
    return glob.glob(f"{folder}/*.profcore")

def await_files(more=1, folder="out"):
    "That were not there at the call."
    known = set(files(folder))
    wait_until(lambda: len(set(files(folder)) - known) >= more)
"""


@pytest.fixture
def continuous(run):
    """Its programs record into `out`, in short intervals."""
    run.prelude += TOOLS
    run.variables |= {"PROFCORE": "continuous", "PROFCORE_INTERVAL": 0.2, "PROFCORE_OUTPUT": "out"}
    return run
