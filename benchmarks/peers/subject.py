"""The process that is profiled. compare.py gives it a job, and reads its answer from a file."""

import json
import os
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))

import workloads
from profilers import PROFILERS, Unavailable

PROCESS_CLOCK = 2
WARM_UP_SECONDS = 0.085


def tree_cpu(profiler):
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = time.process_time() + reaped.ru_utime + reaped.ru_stime
    if profiler.process:
        seconds += time.clock_gettime(~profiler.process.pid << 3 | PROCESS_CLOCK)
    return seconds


def repeat_for(seconds, work):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        work()


def timed(work, profiler):
    # Where the heap's free blocks lie is worth some points, so no profiler may keep one layout.
    ballast = list(range(1000, 1000 + random.randrange(2000)))
    cpu, start = tree_cpu(profiler), time.perf_counter()
    work()
    times = time.perf_counter() - start, tree_cpu(profiler) - cpu
    del ballast
    return times


def timed_under(work, profiler):
    profiler.start()
    repeat_for(WARM_UP_SECONDS, work)  # The cost of a start is a figure of its own.
    times = timed(work, profiler)
    profiler.stop()
    repeat_for(profiler.linger_seconds, work)
    return times


def slowdown(job, folder):
    """Ratios of elapsed and CPU time for each pair. The profilers take turns within one run."""
    work = workloads.WORKLOADS[job["workload"]]()
    profilers = {name: PROFILERS[name](job["rate"], folder) for name in job["profilers"]}
    ratios = {name: [] for name in profilers}
    work()
    for pair in range(job["pairs"]):
        for name, profiler in profilers.items():
            if pair % 2:
                plain, profiled = timed(work, profiler), timed_under(work, profiler)
            else:
                profiled, plain = timed_under(work, profiler), timed(work, profiler)
            ratios[name].append([a / b for a, b in zip(profiled, plain, strict=True)])
    for profiler in profilers.values():
        profiler.close()
    return ratios


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def record_once(job, folder):
    """One recording of three phases whose true shares are known, and of 40 callbacks."""
    profiler = PROFILERS[job["profiler"]](job["rate"], folder)
    nested = workloads.callbacks(40)
    memory, began = resident_mb("self"), time.perf_counter()
    profiler.start()
    started, cpu = time.perf_counter(), time.thread_time()
    truth = workloads.phases(2.4, 0.01)
    for _ in range(15):
        nested()
    cpu = time.thread_time() - cpu
    own = resident_mb(profiler.process.pid) if profiler.process else 0
    memory, stopping = resident_mb("self") - memory + own, time.perf_counter()
    profiler.stop()
    profiler.report()
    figures = {"start": started - began, "stop": time.perf_counter() - stopping, "memory": memory}
    if stacks := profiler.stacks():
        figures["size"] = profiler.output.stat().st_size / 1e3
        measured = {name: sum(w for stack, w in stacks if name in stack) for name in truth}
        if all(measured.values()):
            figures["error"] = workloads.worst_share_error(truth, measured)
        if profiler.root:
            whole = sum(weight for stack, weight in stacks if profiler.root in stack)
            figures["whole"] = 100 * whole / sum(weight for _, weight in stacks)
        names = [name for stack, _ in stacks for name in stack]
        figures["named"] = 100 * sum(not name.startswith("0x") for name in names) / len(names)
    if profiler.samples:
        figures["rate"] = profiler.samples / cpu
    return figures


if __name__ == "__main__":
    job = json.loads(os.environ["BENCHMARK_JOB"])
    with tempfile.TemporaryDirectory() as scratch:
        try:
            answer = (slowdown if "workload" in job else record_once)(job, Path(scratch))
        except (Unavailable, ImportError) as error:
            answer = {"unavailable": str(error)}
    Path(job["answer"]).write_text(json.dumps(answer))
