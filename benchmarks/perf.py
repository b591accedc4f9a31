"""What `perf=True` costs, and how well it accounts for time. Run it as root for kernel frames.

python benchmarks/perf.py [--windows 500]
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import profcore


def resources():
    tasks = Path("/proc/self/task").iterdir()
    children = sum(len((task / "children").read_text().split()) for task in tasks)
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    megabytes = resident_pages * os.sysconf("SC_PAGESIZE") / 1e6
    return (
        f"{children} children, {len(os.listdir('/proc/self/fd'))} descriptors, {megabytes:.1f} MB"
    )


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def read_zero(seconds):
    buffer = bytearray(1 << 20)
    end = time.thread_time() + seconds
    with open("/dev/zero", "rb", buffering=0) as zero:
        while time.thread_time() < end:
            zero.readinto(buffer)


def one_window(keep):
    """The milliseconds that starting, stopping and reading take."""
    before = time.perf_counter()
    profcore.start_profiling(enabled=True, perf=True, perf_keep=keep)
    started = time.perf_counter()
    read_zero(0.005)
    worked = time.perf_counter()
    profile = profcore.stop_profiling()
    stopped = time.perf_counter()
    profile.total_seconds()
    spans = (started - before, stopped - worked, time.perf_counter() - stopped)
    return [1000 * span for span in spans]


def many_windows(count, keep):
    print(f"{count} windows, perf_keep={keep} (milliseconds: median, 95th percentile)")
    one_window(keep)
    tenth = max(count // 10, 2)
    for label, size in (("first", tenth), ("middle", max(count - 2 * tenth, 2)), ("last", tenth)):
        columns = zip(*(one_window(keep) for _ in range(size)), strict=True)
        figures = "  ".join(
            f"{name} {statistics.median(ms):6.1f} {statistics.quantiles(ms, n=20)[-1]:6.1f}"
            for name, ms in zip(("start", "stop", "read"), columns, strict=True)
        )
        print(f"  {label:6} {size:4}  {figures}  {resources()}")
    profcore.shutdown()
    print(f"  after shutdown: {resources()}")


def accounting():
    with profcore.profile(enabled=True, perf=True) as session:
        before = time.thread_time()
        spin(1)
        read_zero(1)
        used = time.thread_time() - before
    profile = session.profile
    print(f"total against the thread's CPU clock: {profile.total_seconds() / used:.1%}")
    named = sum(
        sample.weight_ns
        for sample in profile.samples
        if sample.stack[-1].kind == "kernel"
        and sample.stack[-1].named
        and any(frame.kind == "python" and frame.name == "read_zero" for frame in sample.stack)
    )
    whole = sum(
        sample.weight_ns
        for sample in profile.samples
        if any(frame.kind == "python" and frame.name == "read_zero" for frame in sample.stack)
    )
    print(f"reading /dev/zero, weight with a named kernel leaf: {named / whole:.1%}")
    for diagnostic in profile.diagnostics:
        if diagnostic.code.startswith(("perf", "kernel")):
            print(f"{diagnostic.code}: {diagnostic.message}")
    profcore.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=500)
    count = parser.parse_args().windows
    accounting()
    many_windows(count, keep=True)
    many_windows(count, keep=False)


if __name__ == "__main__":
    main()
