"""The share of time whose stacks are whole, in both modes: python benchmarks/whole_stacks.py

On an emulated Arm machine: .ci/aarch64 --run python3 benchmarks/whole_stacks.py
"""

import argparse
import asyncio
import collections
import concurrent.futures
import ctypes
import hashlib
import json
import queue
import re
import select
import socket
import sqlite3
import subprocess
import threading
import time
import zlib

import numpy
from table import measurement, parse, show

import profcore

SECONDS = 3
LIBC = ctypes.CDLL(None)
ROWS = [{"id": number, "city": f"city-{number % 97}"} for number in range(2000)]
MATRIX = numpy.random.default_rng(0).random((60, 60))


@measurement
def python():
    sorted(ROWS, key=lambda row: (row["city"], -row["id"]))


@measurement
def standard_library():
    text = json.dumps(ROWS)
    re.findall(r"city-(\d+)", text)
    hashlib.sha256(zlib.compress(text.encode())).digest()
    database = sqlite3.connect(":memory:")
    database.execute("create table t (id, city)")
    database.executemany("insert into t values (:id, :city)", ROWS)
    database.close()


@measurement
def arrays():
    numpy.sort(numpy.linalg.inv(numpy.exp(MATRIX) @ MATRIX))


@measurement
def foreign_calls():
    for _ in range(1000):
        LIBC.random()
    compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(lambda a, b: 0)
    LIBC.qsort(ctypes.create_string_buffer(200), 200, 1, compare)


@measurement
def threads():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for _ in range(10):
            pool.submit(python)


@measurement
def waits():
    time.sleep(0.1)
    select.select([], [], [], 0.1)
    threading.Event().wait(0.1)
    jobs = queue.SimpleQueue()
    threading.Timer(0.1, jobs.put, [None]).start()
    jobs.get()
    near, far = socket.socketpair()
    with near, far:
        threading.Timer(0.1, far.send, [b"."]).start()
        near.recv(1)
    subprocess.run(["sleep", "0.1"], check=True)
    asyncio.run(asyncio.sleep(0.1))


def cause_of(sample):
    notes = [frame.name for frame in sample.stack if frame.kind == "note"]
    return notes[-1] if notes else "[no note]"


def describe(profile):
    missing = collections.Counter()
    for sample in profile.samples:
        if not sample.complete:
            missing[cause_of(sample)] += sample.weight_ns / 1e9 / profile.total_seconds()
    causes = "".join(f", {share:.1%} {cause}" for cause, share in missing.most_common())
    return f"{1 - missing.total():.1%} whole{causes}"


def main():
    _, chosen = parse(argparse.ArgumentParser(description=__doc__), __name__)
    for workload in chosen:
        workload()
        for mode in ("wall",) if workload is waits else ("cpu", "wall"):
            with profcore.profile(enabled=True, mode=mode) as session:
                end = time.monotonic() + SECONDS
                while time.monotonic() < end:
                    workload()
            show(f"{workload.__name__}, {mode}", describe(session.profile))


if __name__ == "__main__":
    main()
