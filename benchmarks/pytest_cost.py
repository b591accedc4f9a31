"""What `pytest --profcore` adds to each test, and whether that grows with the tests before it.

python benchmarks/pytest_cost.py [TESTS]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

CONFTEST = """
import json, time
starts = []
def pytest_runtest_logstart():
    starts.append((time.perf_counter(), time.process_time()))
def pytest_sessionfinish():
    with open("starts.json", "w") as file:
        json.dump(starts, file)
"""
SUITE = """
import pytest
@pytest.mark.parametrize("number", range({tests}))
def test_nothing(number):
    pass
"""


def run_suite(folder, *flags):
    """By clock, the seconds that each test took, and those between the last test and the exit."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PROFCORE")}
    command = [sys.executable, "-m", "pytest", "-qq", "-p", "no:cacheprovider", *flags]
    cpu_before = children_cpu()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    end = time.perf_counter(), children_cpu() - cpu_before
    moments = zip(*json.loads((folder / "starts.json").read_text()), end, strict=True)
    spans = ([after - before for before, after in pairwise(clock)] for clock in moments)
    return dict(zip(("elapsed", "CPU"), spans, strict=True))


def children_cpu():
    return os.times().children_user + os.times().children_system


def main():
    tests = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "conftest.py").write_text(CONFTEST)
        (folder / "test_suite.py").write_text(SUITE.format(tests=tests))
        plain, profiled = run_suite(folder), run_suite(folder, "--profcore")
    tenth = tests // 10
    parts = {"all": slice(-1), "first tenth": slice(tenth), "last tenth": slice(-tenth - 1, -1)}
    print(f"{tests:,} empty tests. Mean milliseconds for each, plain and with --profcore:")
    for clock in plain:
        for title, part in parts.items():
            before, after = (statistics.mean(run[clock][part]) * 1e3 for run in (plain, profiled))
            print(f"  {clock:<8} {title:<12} {before:6.3f} {after:6.3f}  {after - before:+.3f}")
    for clock in plain:
        extra = profiled[clock][-1] - plain[clock][-1]
        print(f"Summary and file at the end, {clock}: {extra:+.2f} s")


if __name__ == "__main__":
    main()
