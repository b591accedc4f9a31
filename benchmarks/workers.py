"""Workers under their callers: pip install --group dev torch; python benchmarks/workers.py"""

import argparse
import ctypes
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "peers"))

import pools
import twins
from table import measurement, parse, show

import profcore


def repeated(query, times):
    start = time.process_time()
    for _ in range(times):
        query()
    return time.process_time() - start


def recorded(query, times):
    """The profile, and the time that the process's CPU clock shows."""
    with profcore.profile(enabled=True) as session:
        seconds = repeated(query, times)
    return session.profile, seconds


def warmed_up(workload, seconds):
    """The query, and how often it runs in that CPU time."""
    query = pools.WORKLOADS[workload]()
    recorded(query, 3)
    return query, max(round(3 * seconds / repeated(query, 3)), 1)


@measurement
def truth(options):
    show("Under the calling function", "of the CPU clock | on workers | spinning")
    for workload in options.workloads:
        profile, seconds = recorded(*warmed_up(workload, options.seconds))
        names = "repeated", "[worker threads]", "[spinning]"
        shares = (f"{profile.total(name) / seconds:.1%}" for name in names)
        show(pools.WORKLOADS[workload].__doc__, " | ".join(shares))


def pause_switch():
    """`pc_callers.idle_due_ns`, the last field. Far in the future, no handler reads any thread."""
    (row,) = (
        r
        for r in Path("/proc/self/maps").read_text().splitlines()
        if "/_core." in r and int(r.split()[2], 16) == 0
    )
    symbols = subprocess.run(["nm", "-S", row.split()[-1]], capture_output=True, text=True).stdout
    address, size = re.search(r"(\w+) (\w+) \w pc_callers\n", symbols).groups()
    end = int(row.partition("-")[0], 16) + int(address, 16) + int(size, 16)
    return ctypes.c_int64.from_address(end - 8)


@measurement
def cost(options):
    """Turns with and without the search for callers, in one window."""
    for workload in options.workloads:
        query, _ = warmed_up(workload, 0)
        switch, ratios, end = pause_switch(), [], time.monotonic() + 15 * options.seconds
        with profcore.profile(enabled=True):
            while time.monotonic() < end:
                seconds = {}
                for switch.value in random.sample([0, 2**62], 2):
                    seconds[bool(switch.value)] = timeit.timeit(query, number=1)
                ratios.append(seconds[False] / seconds[True])
            switch.value = 0
        added, error = statistics.median(ratios) - 1, twins.relative_error(ratios)
        show(pools.WORKLOADS[workload].__doc__, f"{100 * added:.1f} ± {100 * error:.1f} points")


@measurement
def slowdown(options):
    for workload in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            slower = twins.slowdown("profcore", workload, 1000, 8 * options.seconds, Path(folder))
        show(
            pools.WORKLOADS[workload].__doc__, f"{slower.elapsed:.1f} ± {slower.error:.1f}% slower"
        )


@measurement
def alarms(options):
    """As `profcore diff --fail-above 20` judges equal runs."""
    query, times = warmed_up("torch", options.seconds / 2)
    for runs in (1, 3):
        failures = 0
        for _ in range(options.comparisons):
            profiles = [recorded(query, times)[0] for _ in range(2 * runs)]
            failures += bool(profcore.diff(profiles[::2], profiles[1::2]).regressions(20))
        show(
            f"Equal PyTorch runs that fail at 20%, {runs} a side",
            f"{failures} of {options.comparisons}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workloads", nargs="+", choices=pools.WORKLOADS, default=[*pools.WORKLOADS]
    )
    parser.add_argument("--seconds", type=float, default=2, help="of CPU time for each figure")
    parser.add_argument("--comparisons", type=int, default=30)
    options, chosen = parse(parser, __name__)
    for each in chosen:
        each(options)
