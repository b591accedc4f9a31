"""Each workload prepares itself, and returns a function that does 10 ms of work or more."""

import ctypes
import functools
import io
import itertools
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import zlib
from pathlib import Path


@functools.cache
def native():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("native.c"), Path(folder, "libbenchmark.so")
        flags = ["-shared", "-fPIC", "-O2", "-fomit-frame-pointer"]
        flags += ["-I", sysconfig.get_path("include")]
        subprocess.run(["cc", *flags, "-o", library, source], check=True)
        # Under a lasting name, so that peers that read it late find it too.
        lasting = Path(tempfile.gettempdir(), f"profcore-benchmark-{os.getuid()}.so")
        os.replace(library, lasting)
        return ctypes.CDLL(str(lasting))


def add(a, b):
    return a + b


def many_calls(count=200_000):
    """It allocates nothing, as the heap's layout would then be worth some points."""
    total = 0
    for number in itertools.repeat(0, count):
        total = add(total, number)
    return total


def under_frames(depth, function=many_calls):
    return under_frames(depth - 1, function) if depth else function()


def calls():
    """call-heavy Python, 30 frames deep"""
    return lambda: under_frames(30)


def recursion():
    """Python recursion 1,000 deep"""
    sys.setrecursionlimit(5000)
    return lambda: under_frames(1000)


def callbacks(depth=200):
    """200 nested C-to-Python callbacks"""
    sys.setrecursionlimit(5000)
    call_back, level = native().call_back, 0

    @ctypes.CFUNCTYPE(None)
    def nest():
        nonlocal level
        level += 1
        call_back(nest) if level < depth else many_calls()
        level -= 1

    return lambda: call_back(nest)


def numpy():
    """NumPy with BLAS threads"""
    import numpy as np

    matrix = np.random.default_rng(0).random((500, 500))
    return lambda: [np.sort(np.sin(matrix @ matrix), axis=1) for _ in range(2)]


def system_calls():
    """system calls"""
    zero, buffer = os.open("/dev/zero", os.O_RDONLY), [bytearray(1 << 16)]

    def read_zeros():
        for _ in range(10_000):
            os.readv(zero, buffer)

    return read_zeros


def threads():
    """200 threads"""
    barrier, data = threading.Barrier(201), random.Random(0).randbytes(20_000)

    def serve():
        while True:
            barrier.wait()
            zlib.compress(data)
            barrier.wait()

    for _ in range(200):
        threading.Thread(target=serve, daemon=True).start()
    return lambda: (barrier.wait(), barrier.wait())


def pool():
    """a process pool"""
    import multiprocessing

    def map_in_a_new_pool():
        workers = multiprocessing.get_context("fork").Pool(2)
        workers.map(many_calls, [600_000] * 4, chunksize=1)
        workers.close()
        workers.join()

    return map_in_a_new_pool


def test_suite():
    """CPython's tests of fractions, textwrap and difflib"""
    import unittest

    from test import test_difflib, test_fractions, test_textwrap

    def run_tests():
        modules = test_fractions, test_textwrap, test_difflib
        suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromModule, modules))
        assert unittest.TextTestRunner(io.StringIO()).run(suite).wasSuccessful()

    return run_tests


WORKLOADS = {
    workload.__name__: workload
    for workload in (calls, recursion, callbacks, numpy, system_calls, threads, pool, test_suite)
}

PARALLEL = ("numpy", "threads", "pool", "malloc_threads")

TEXT = random.Random(0).randbytes(500).hex().encode()


def python_phase(end):
    while time.thread_time() < end:
        many_calls(1000)


def c_phase(end):
    while time.thread_time() < end:
        zlib.compress(TEXT * 8)


def system_phase(end):
    while time.thread_time() < end:
        os.getrandom(1 << 15)


def phases(seconds, phase_seconds):
    """Alternates three phases, and returns the CPU time of each by the thread's own clock."""
    used = dict.fromkeys((python_phase, c_phase, system_phase), 0.0)
    rng = random.Random(0)
    while sum(used.values()) < seconds:
        for phase in used:
            start = time.thread_time()
            phase(start + phase_seconds * rng.uniform(0.5, 1.5))
            used[phase] += time.thread_time() - start
    return {phase.__name__: total for phase, total in used.items()}


def worst_share_error(truth, measured):
    """In points."""
    true_total, total = sum(truth.values()), sum(measured.values())
    return 100 * max(abs(measured[name] / total - truth[name] / true_total) for name in truth)
