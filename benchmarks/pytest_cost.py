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
    """The elapsed seconds of each test, their mean CPU time, and the seconds after the last."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PROFCORE")}
    command = [sys.executable, "-m", "pytest", "-qq", "-p", "no:cacheprovider", *flags]
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    end = time.perf_counter()
    starts, cpu = zip(*json.loads((folder / "starts.json").read_text()), strict=True)
    elapsed = [after - before for before, after in pairwise(starts)]
    return elapsed, (cpu[-1] - cpu[0]) / len(elapsed), end - starts[-1]


def show(title, before, after):
    print(f"  {title:<26} {before * 1e3:6.3f} {after * 1e3:6.3f}  {(after - before) * 1e3:+.3f}")


def main():
    tests = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "conftest.py").write_text(CONFTEST)
        (folder / "test_suite.py").write_text(SUITE.format(tests=tests))
        plain, plain_cpu, plain_ending = run_suite(folder)
        profiled, cpu, ending = run_suite(folder, "--profcore")
    tenth = tests // 10
    print(f"{tests:,} empty tests. Milliseconds for each, plain and with --profcore:")
    for title, part, average in (
        ("mean of all", slice(None), statistics.mean),
        ("median of the first tenth", slice(tenth), statistics.median),
        ("median of the last tenth", slice(-tenth, None), statistics.median),
    ):
        show(title, average(plain[part]), average(profiled[part]))
    show("CPU time, all threads", plain_cpu, cpu)
    extra = ending - plain_ending
    print(f"Summary and file at the end: {extra:.2f} s, {extra / tests * 1e3:.3f} ms for each test")


if __name__ == "__main__":
    main()
