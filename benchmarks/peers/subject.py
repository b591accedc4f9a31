"""The process that is profiled. It answers the requests of twins.py, a line of JSON each."""

import json
import os
import resource
import socket
import sys
import time
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))

import heap
import pools
import workloads
from profilers import PROFILERS

PROCESS_CLOCK = 2
WARM_UP_SECONDS = 0.085
STRETCH_SECONDS = 0.2
PROCESSORS = os.sched_getaffinity(0)


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


class Requests:
    def __init__(self, profiler):
        self.profiler = profiler

    def prepare(self, workload):
        self.work = (workloads.WORKLOADS | heap.WORKLOADS | pools.WORKLOADS)[workload]()
        # Each processor has neighbours of its own, so twins with one thread use the same one.
        is_parallel = workload in (*workloads.PARALLEL, *pools.WORKLOADS)
        self.processors = PROCESSORS if is_parallel else {min(PROCESSORS)}
        self.work()

    def repeat_for(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.work()

    def turn(self):
        start = time.perf_counter()
        self.work()
        return time.perf_counter() - start

    def start(self):
        os.sched_setaffinity(0, PROCESSORS)  # The profiler's threads and processes inherit it.
        self.profiler.start()
        os.sched_setaffinity(0, self.processors)
        self.repeat_for(WARM_UP_SECONDS)  # The cost of a start is a figure of its own.

    def stop(self):
        self.profiler.stop()
        time.sleep(self.profiler.linger_seconds)

    def tree_cpu(self):
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = time.process_time() + reaped.ru_utime + reaped.ru_stime
        if self.profiler.process:
            seconds += time.clock_gettime(~self.profiler.process.pid << 3 | PROCESS_CLOCK)
        return seconds

    def cores_used(self):
        """Without pauses, since a profiler's own work would go on in them."""
        os.sched_setaffinity(0, self.processors)
        cpu, start = self.tree_cpu(), time.perf_counter()
        self.repeat_for(STRETCH_SECONDS)
        return (self.tree_cpu() - cpu) / (time.perf_counter() - start)

    def samples_a_second(self):
        self.start()
        start = time.perf_counter() - WARM_UP_SECONDS
        self.repeat_for(1)
        elapsed = time.perf_counter() - start
        self.stop()
        self.profiler.report()
        self.profiler.stacks()
        return self.profiler.samples and self.profiler.samples / elapsed

    def record_once(self):
        """One recording of three phases whose true shares are known, and of 40 callbacks."""
        profiler, nested = self.profiler, workloads.callbacks(40)
        memory, began = resident_mb("self"), time.perf_counter()
        profiler.start()
        started, cpu = time.perf_counter(), time.thread_time()
        truth = workloads.phases(2.4, 0.01)
        for _ in range(40):
            nested()
        cpu = time.thread_time() - cpu
        own = resident_mb(profiler.process.pid) if profiler.process else 0
        memory, stopping = resident_mb("self") - memory + own, time.perf_counter()
        profiler.stop()
        profiler.report()
        costs = {"start": started - began, "stop": time.perf_counter() - stopping, "memory": memory}
        return costs | profiler.quality(truth, cpu), truth, cpu


if __name__ == "__main__":
    name, rate, folder = json.loads(os.environ["BENCHMARK_JOB"])
    requests = Requests((PROFILERS | heap.PROFILERS)[name](rate, Path(folder)))
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(f"{folder}/socket")
        for line in connection.makefile():
            method, *arguments = json.loads(line)
            connection.sendall(f"{json.dumps(getattr(requests, method)(*arguments))}\n".encode())
    requests.profiler.close()
