"""What segments and standing records cost: python benchmarks/segments.py

Times are CPU time. The process reads its own spool, as the reader would.
"""

import ast
import inspect
import os
import time
from functools import partial

import profcore
from profcore.native import gil, lib
from profcore.spool.directory import SpoolDirectory
from profcore.spool.file import Spool

STANDING = 100_000
REPEATS = 200
SOURCE = inspect.getsource(ast)


def cost(action, clock=time.thread_time):
    start = clock()
    action()
    return clock() - start


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        ast.unparse(ast.parse(SOURCE))


def resident_mb():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def others_cpu():
    return time.process_time() - time.thread_time()


def read(spool, start_ns):
    spool.update()
    return sum(1 for _ in spool.samples(start_ns, time.monotonic_ns(), 0))


def measure_reading(spool):
    for _ in range(4):
        start_ns = time.monotonic_ns()
        work(5)
        began, count = time.thread_time(), read(spool, start_ns)
        each_us = (time.thread_time() - began) / count * 1e6
        print(f"segment {spool.page.segment}: {each_us:.2f} µs a sample, {resident_mb():.0f} MB")
    idle = sum(cost(spool.update) for _ in range(REPEATS))
    print(f"an update with nothing new: {idle / REPEATS * 1e6:.0f} µs")
    total = 0
    for _ in range(REPEATS):
        start_ns = time.monotonic_ns()
        sum(range(50_000))
        lib.pc_collector_sync()
        total += cost(partial(read, spool, start_ns))
    print(f"the samples of a short block: {total / REPEATS * 1e6:.0f} µs")


def measure_standing(spool):
    keys, unknown_kind, payload = range(3 << 32, (3 << 32) + STANDING), 99, bytes(100)
    standing = cost(lambda: [gil.stand(key, unknown_kind, payload) for key in keys])

    def rotate():
        spool.update()
        newest = spool.page.segment
        while spool.directory.page(spool.name).segment == newest:
            gil.add_record(unknown_kind, bytes(4 << 20))
            time.sleep(0.2)

    rotate()
    rotation = cost(rotate, others_cpu)
    retiring = cost(lambda: [gil.retire(key) for key in keys])
    print(f"stand: {standing / STANDING * 1e9:.0f} ns, retire: {retiring / STANDING * 1e9:.0f} ns")
    print(f"the collector, for a segment with {STANDING:,} standing: {rotation * 1e3:.0f} ms")


def main():
    with profcore.profile(enabled=True, rate=10_000):
        folder, name = os.path.split(os.environ["PROFCORE_RUN"])
        directory = SpoolDirectory(folder)
        spool = Spool(directory, name, directory.page(name))
        measure_reading(spool)
        measure_standing(spool)


if __name__ == "__main__":
    main()
