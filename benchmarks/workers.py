"""Workers under their callers: pip install --group dev torch; python benchmarks/workers.py"""

import argparse
import ctypes
import statistics
import subprocess
import sys
import tempfile
import threading
import time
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


@measurement
def cost(options):
    """A Python thread's handler looks for no caller, so it is the same loop without that work."""
    with tempfile.TemporaryDirectory() as folder:
        source, path = Path(__file__).with_suffix(".c"), Path(folder, "libworkers.so")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", path, source], check=True)
        library = ctypes.CDLL(str(path))
    library.on_a_worker.restype = library.interrupted_share.restype = ctypes.c_double
    length = ctypes.c_double(0.1)

    def on_a_python_thread(caller_runs):
        shares = []
        thread = threading.Thread(target=lambda: shares.append(library.interrupted_share(length)))
        thread.start()
        if caller_runs:
            library.interrupted_share(length)
        thread.join()
        return shares[0]

    def under_frames(depth, caller_runs):
        if depth:  # Through C, as a class's __call__ does.
            return next(map(under_frames, [depth - 1], [caller_runs]))
        return library.on_a_worker(length, caller_runs) - on_a_python_thread(caller_runs)

    cases = (
        ("waits", 0, False),
        ("works too", 0, True),
        ("works, under 10 calls through C", 10, True),
    )
    for caller, depth, caller_runs in cases:
        with profcore.profile(enabled=True):
            added = [under_frames(depth, caller_runs) for _ in range(round(10 * options.seconds))]
        show(f"Of a worker's time, where the caller {caller}", f"{statistics.median(added):.2%}")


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
