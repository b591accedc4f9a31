"""The profilers and the workloads of benchmarks/memory.py."""

import ctypes
import json
import threading

import workloads
from profilers import Profcore, Profiler


class PassThrough(Profiler):
    """The floor: hooks on Python's allocators, and on one workload's malloc, that only pass on."""

    counts = False

    def start(self):
        ctypes.PyDLL(workloads.native()._name).pass_through_start(self.counts)

    def stop(self):
        ctypes.PyDLL(workloads.native()._name).pass_through_stop()


class ProfcoreMemory(Profcore):
    memory = True


class Memray(Profiler):
    """Without small objects and native frames."""

    sees_all = False

    def start(self):
        import memray

        self.tracker = memray.Tracker(
            destination=memray.FileDestination(self.output, overwrite=True, compress_on_exit=False),
            native_traces=self.sees_all,
            trace_python_allocators=self.sees_all,
        )
        self.tracker.__enter__()

    def stop(self):
        self.tracker.__exit__(None, None, None)


class MemrayWhole(Memray):
    sees_all = True


class Tracemalloc(Profiler):
    def start(self):
        import tracemalloc

        tracemalloc.start(25)

    def stop(self):
        import tracemalloc

        tracemalloc.stop()


def objects():
    """small dicts, lists and strings"""

    def build():
        for _ in range(10):
            rows = [{"id": n, "tags": [n, n + 1000], "name": f"row {n}"} for n in range(2000)]
        return rows

    return lambda: workloads.under_frames(30, build)


def mixed():
    """the same among calls that allocate nothing"""
    build = objects()
    return lambda: (build(), workloads.many_calls(450_000))


def round_trip():
    """JSON round trips"""
    rows = objects()()
    return lambda: [len(json.loads(json.dumps(rows))) for _ in range(3)]


def arrays():
    """NumPy with temporary arrays of 8 kB to 8 MB"""
    import numpy as np

    columns = [np.random.default_rng(0).random(10**power) for power in (3, 4, 5, 6)]

    def compute():
        for column in columns:
            for _ in range(10**6 // len(column) // 4 + 1):
                np.sqrt(column * column + 1).sum()

    return compute


def frames():
    """a pandas join, group-by and sort"""
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    sales = pd.DataFrame({"shop": random.integers(0, 999, 200_000), "sum": random.random(200_000)})
    shops = pd.DataFrame({"shop": range(999), "town": [f"town {n % 50}" for n in range(999)]})
    return lambda: sales.merge(shops).groupby("town")["sum"].mean().sort_values()


def malloc_threads():
    """four threads that do nothing but malloc and free"""
    barrier = threading.Barrier(5)

    def serve():
        while True:
            barrier.wait()
            workloads.native().allocate_and_free(300_000)
            barrier.wait()

    workloads.native()
    for _ in range(4):
        threading.Thread(target=serve, daemon=True).start()
    return lambda: (barrier.wait(), barrier.wait())


PROFILERS = {
    "pass-through": PassThrough,
    "profcore": Profcore,
    "profcore-memory": ProfcoreMemory,
    "memray": Memray,
    "memray-whole": MemrayWhole,
    "tracemalloc": Tracemalloc,
}
WORKLOADS = {
    each.__name__: each for each in (objects, mixed, round_trip, arrays, frames, malloc_threads)
}
