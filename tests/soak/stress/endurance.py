"""Records at 10 kHz while code, threads and tasks get ever-new names, and logs resident memory.

Exits with 1 if recording took more than the cap that docs/safety.md gives.
"""

import argparse
import asyncio
import itertools
import os
import sys
import threading
import time

import profcore

CAP_MB = 64
LOG_LINES = 20


def resident_mb():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def new_function(number, ballast):
    """With `ballast`, it is large and runs long enough to be sampled, so that a leak shows soon."""
    scope = {}
    exec(f"async def work():\n    for _ in range({50_000 if ballast else 5000}): pass", scope)
    # Python 3.12 never frees an identifier, so the name is not one.
    names = {"co_qualname": f"work {number} {'x' * 100}", "co_filename": f"<made {number}>"}
    names["co_linetable"] = scope["work"].__code__.co_linetable + ballast
    scope["work"].__code__ = scope["work"].__code__.replace(**names)
    return scope.pop("work")


async def run_tasks(numbers, ballast):
    for number in itertools.islice(numbers, 20):
        await asyncio.create_task(new_function(number, ballast)(), name=f"task {number}")


def work(seconds, numbers, ballast):
    deadline = time.process_time() + seconds
    while time.process_time() < deadline:
        name = f"thread {next(numbers)}"
        thread = threading.Thread(target=asyncio.run, args=[run_tasks(numbers, ballast)], name=name)
        thread.start()
        thread.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--ballast-kb", type=int, default=0, help="makes each function so large")
    flags = parser.parse_args()
    seconds, ballast = flags.seconds, bytes(flags.ballast_kb << 10)
    numbers = itertools.count()
    work(0.2, numbers, ballast)
    before_mb, peak_mb = resident_mb(), 0
    with profcore.profile(enabled=True, rate=10_000) as session:
        for line in range(1, LOG_LINES + 1):
            work(seconds / LOG_LINES, numbers, ballast)
            added_mb = resident_mb() - before_mb
            peak_mb = max(peak_mb, added_mb)
            elapsed = line * seconds / LOG_LINES
            print(f"{elapsed:6.1f} s {next(numbers):9,} names {added_mb:+6.1f} MB", flush=True)
    print(f"{len(session.profile.samples):,} samples; recording took {peak_mb:.1f} MB at most")
    sampled = {frame.name for frame in session.profile._tables.frames}
    functions = sum(name.startswith("work ") for name in sampled)
    print(f"{functions * len(ballast) >> 20} MB of ballast was sampled, in {functions:,} functions")
    for diagnostic in session.profile.diagnostics:
        print(f"{diagnostic.code}: {diagnostic.count:,}")
    return int(peak_mb > CAP_MB)


if __name__ == "__main__":
    sys.exit(main())
