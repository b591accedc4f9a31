"""Shares and totals against the thread's own CPU clock: python benchmarks/accuracy.py [SETTING...]

Python, zlib and `read` take turns by the wall clock, as in a loop that keeps a pace. The cycles lie
at and beside the multiples and fractions of the sampling period and of the kernel's tick.
"""

import argparse
import ctypes
import errno
import multiprocessing
import os
import platform
import struct
import time
import zlib
from concurrent.futures import ProcessPoolExecutor

import profcore

SETTINGS = {
    "events": {},
    "container": {"refuses_events": True},
    "user": {"signals": "user"},
    "container-user": {"refuses_events": True, "signals": "user"},
    "none": {"signals": "none"},
}
ROUND_CYCLES_MS = (
    0.1,
    0.125,
    0.2,
    0.25,
    1 / 3,
    0.5,
    2 / 3,
    0.8,
    1,
    1.25,
    4 / 3,
    2,
    3,
    4,
    8,
    10,
    20,
)
OFFSETS = (0, 0.001, -0.006)
LONG_CYCLE_MS = 1500
PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
DATA = bytes(4096)


def refuse_events():
    """With a seccomp filter, as a container does."""
    load, if_equal, answer, allow, fail = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000
    steps = [(load, 0, 0, 0), (if_equal, 0, 1, PERF_EVENT_OPEN[platform.machine()])]
    steps += [(answer, 0, 0, fail | errno.EPERM), (answer, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, set_seccomp, as_filter = 38, 22, 2
    prctl, program = ctypes.CDLL(None).prctl, struct.pack("HP", len(steps), ctypes.addressof(code))
    if prctl(no_new_privileges, 1, 0, 0, 0) or prctl(set_seccomp, as_filter, program, 0, 0):
        raise OSError("no seccomp filter can be set")


def in_python(until, _):
    while time.perf_counter() < until:
        pass
    return time.thread_time()


def in_zlib(until, _):
    while time.perf_counter() < until:
        zlib.crc32(DATA)
    return time.thread_time()


def in_read(until, descriptor):
    while time.perf_counter() < until:
        os.read(descriptor, len(DATA))
    return time.thread_time()


def take_turns(cycle, seconds):
    ends = {in_python: 0.3, in_zlib: 0.7, in_read: 1}
    used, descriptor = dict.fromkeys(ends, 0), os.open("/dev/urandom", os.O_RDONLY)
    start, cpu = time.perf_counter(), time.thread_time()
    for number in range(round(seconds / cycle)):
        for phase, end in ends.items():
            before, cpu = cpu, phase(start + (number + end) * cycle, descriptor)
            used[phase] += cpu - before
    return {phase.__name__: total for phase, total in used.items()}


def measure(cycle_ms, seconds, refuses_events=False, signals="auto"):
    """The worst share's error in points, the total's in percent, and the share of whole stacks."""
    os.environ["PROFCORE_SIGNALS"] = signals
    if refuses_events:
        refuse_events()
    with profcore.profile(enabled=True) as session:
        truth = take_turns(cycle_ms / 1000, seconds)
    profile, true_total = session.profile, sum(truth.values())
    found = {name: profile.total_seconds(name) for name in truth}
    worst = max(abs(found[n] / sum(found.values()) - truth[n] / true_total) for n in truth)
    native = sum(sample.weight_ns for sample in profile.samples if sample.stack[0].kind == "native")
    total = profile.total_seconds()
    return 100 * worst, 100 * (total / true_total - 1), native / 1e7 / total


def print_setting(name, options):
    cycles = options.cycles or [ms * (1 + offset) for ms in ROUND_CYCLES_MS for offset in OFFSETS]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, spawn, max_tasks_per_child=1) as pool:
        futures = {
            ms: pool.submit(measure, ms, options.seconds, **SETTINGS[name])
            for ms in (LONG_CYCLE_MS, *cycles)
        }
    results = {ms: future.result() for ms, future in futures.items()}
    for ms, (share, total, native) in results.items() if options.verbose else ():
        print(f"{ms:9.4f} ms: {share:5.1f} points, total {total:+.2f}%, native {native:.0f}%")
    worst = max(cycles, key=lambda ms: results[ms][0])
    missed = sum(results[ms][0] > 2 for ms in cycles)
    print(
        f"| {name} | {results[LONG_CYCLE_MS][0]:.1f} | {results[worst][0]:.1f}, at {worst:.4g} ms "
        f"| {missed} of {len(cycles)} | {max(abs(r[1]) for r in results.values()):.2f} "
        f"| {min(r[2] for r in results.values()):.0f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help=f"of {', '.join(SETTINGS)}; all by default")
    parser.add_argument("--seconds", type=float, default=9, help="for each cycle")
    parser.add_argument("--cycles", type=float, nargs="+", help="in ms")
    parser.add_argument("--jobs", type=int, default=1, help="cycles to run at once")
    parser.add_argument("--verbose", action="store_true", help="print each cycle")
    options = parser.parse_args()
    if unknown := set(options.settings) - set(SETTINGS):
        parser.error(f"no such setting: {', '.join(unknown)}")
    print(
        "| Setting | Long phases, points off | Worst cycle, points off | Cycles over 2 points ",
        end="",
    )
    print("| Worst total, % off | Least time with native frames, % |\n" + "|---" * 6 + "|")
    for name in options.settings or SETTINGS:
        print_setting(name, options)


if __name__ == "__main__":
    main()
