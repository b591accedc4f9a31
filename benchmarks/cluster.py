"""What profiling a Dask cluster gets right, and what it costs.

    python benchmarks/cluster.py [ROUNDS [SECONDS]]

Weights: each kind of task reads its own CPU clock, which is compared with the weight of its
function, and with that of its prefix. The prefix includes Dask's bookkeeping around the call.
Slowdown: a dataframe job runs with and without a block at 100 Hz, in turns.
A block's first hand-in reads symbol tables and costs the most, so a longer job is slowed less.
"""

import math
import os
import statistics
import sys
import threading
import time
import zlib

import dask.datasets
from distributed import Client, LocalCluster

import profcore.dask


def python_loop():
    sum(number * number for number in range(400_000))


def native_code():
    zlib.compress(os.urandom(1 << 20))


def system_calls():
    for _ in range(40):
        os.urandom(1 << 18)


def brief():
    sum(range(100_000))


def clocked(work):
    start = time.thread_time()
    work()
    return time.thread_time() - start


def measure_weights(client):
    kinds = {python_loop: 40, native_code: 40, system_calls: 40, brief: 1000}
    with profcore.dask.profile(client, enabled=True, interval=1) as session:
        futures = {
            work.__name__: client.map(clocked, [work] * count, key=work.__name__, pure=False)
            for work, count in kinds.items()
        }
        clocks = client.gather(futures)
    for name, seconds in clocks.items():
        tasks, clock = session.profile.filter(task=name), sum(seconds)
        weight, whole = tasks.total_seconds("clocked"), tasks.total_seconds()
        print(
            f"{name:13} {len(seconds):4} tasks  clock {clock:6.3f} s  "
            f"function {weight / clock - 1:+.1%}  prefix {whole / clock - 1:+.1%}"
        )


def query():
    frame = dask.datasets.timeseries(end="2000-01-31", seed=1)
    frame = frame.assign(key=frame.name.str.upper(), z=frame.x * frame.y)
    frame.groupby("key").z.agg(["sum", "std"], split_out=1).compute()


def hand_in_seconds():
    ours = [thread.ident for thread in threading.enumerate() if thread.name == "profcore"]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(ident)) for ident in ours)


def timed(client, repeats, enabled):
    """The job's elapsed time, the workers' CPU time, the block's edges, and the hand-ins."""
    entered = time.perf_counter()
    with profcore.dask.profile(client, enabled=enabled, rate=100):
        cpu, start = sum(client.run(time.process_time).values()), time.perf_counter()
        for _ in range(repeats):
            query()
        elapsed = time.perf_counter() - start
        cpu = sum(client.run(time.process_time).values()) - cpu
        hand_ins = sum(client.run(hand_in_seconds).values())
    return elapsed, cpu, time.perf_counter() - entered - elapsed, hand_ins


def measure_slowdown(client, rounds=2, seconds=9):
    query()
    repeats = math.ceil(seconds / timed(client, 1, False)[0])
    pairs = []
    for number in range(rounds):
        order = (False, True) if number % 2 else (True, False)
        runs = {enabled: timed(client, repeats, enabled) for enabled in order}
        pairs.append((runs[False], runs[True]))
    for column, title in enumerate(("elapsed time", "workers' CPU time")):
        changes = [on[column] / off[column] - 1 for off, on in pairs]
        plain = statistics.median(off[column] for off, _ in pairs)
        print(
            f"{title:18} {plain:5.1f} s  {statistics.median(changes):+.1%} at 100 Hz  "
            f"(rounds: {', '.join(f'{change:+.1%}' for change in changes)})"
        )
    share = statistics.median(on[3] / on[1] for _, on in pairs)
    print(f"hand-ins, by their threads' clocks: {share:.1%} of the workers' CPU time")
    print(f"entering and leaving the block: {statistics.median(on[2] for _, on in pairs):.2f} s")


def main():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster) as client:
        measure_weights(client)
        measure_slowdown(client, *map(int, sys.argv[1:]))


if __name__ == "__main__":
    main()
