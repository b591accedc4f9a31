"""Records at 10 kHz while code, threads and tasks get ever-new names, and logs resident memory.

Exits with 1 if recording took more than the cap that docs/platforms.md gives.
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


def new_function(number):
    scope = {}
    exec("async def work():\n    return sum(i for i in range(2000))", scope)
    # Python 3.12 never frees an identifier, so the name is not one.
    names = {"co_qualname": f"work {number} {'x' * 100}", "co_filename": f"<made {number}>"}
    scope["work"].__code__ = scope["work"].__code__.replace(**names)
    return scope.pop("work")


async def run_tasks(numbers):
    for number in itertools.islice(numbers, 20):
        await asyncio.create_task(new_function(number)(), name=f"task {number}")


def work(seconds, numbers):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        name = f"thread {next(numbers)}"
        thread = threading.Thread(target=asyncio.run, args=[run_tasks(numbers)], name=name)
        thread.start()
        thread.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    seconds = parser.parse_args().seconds
    numbers = itertools.count()
    work(0.2, numbers)
    before_mb, peak_mb = resident_mb(), 0
    with profcore.profile(enabled=True, rate=10_000) as session:
        for line in range(1, LOG_LINES + 1):
            work(seconds / LOG_LINES, numbers)
            added_mb = resident_mb() - before_mb
            peak_mb = max(peak_mb, added_mb)
            elapsed = line * seconds / LOG_LINES
            print(f"{elapsed:6.1f} s {next(numbers):9,} names {added_mb:+6.1f} MB", flush=True)
    print(f"{len(session.profile.samples):,} samples; recording took {peak_mb:.1f} MB at most")
    for diagnostic in session.profile.diagnostics:
        print(f"{diagnostic.code}: {diagnostic.count:,}")
    return int(peak_mb > CAP_MB)


if __name__ == "__main__":
    sys.exit(main())
