"""How true wall mode is, and what it costs: python benchmarks/wall.py

Each measurement runs in an interpreter of its own. Name some to run only those.
"""

import asyncio
import contextlib
import ctypes
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from pathlib import Path

import profcore

WAITS = Path(__file__).resolve().parent.parent / "tests" / "system" / "wall" / "waits.c"
ROUNDS = 9


def window(mode="wall", **options):
    return profcore.profile(enabled=True, mode=mode, **options)


def seconds_of(function, *arguments):
    start = time.monotonic()
    function(*arguments)
    return time.monotonic() - start


def computes(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(2000):
            pass


def shares():
    lock, (reader, _writer) = threading.Lock(), socket.socketpair()
    lock.acquire()

    def sleeps(seconds):
        time.sleep(seconds)

    def selects(seconds):
        select.select([], [], [], seconds)

    def locks(seconds):
        lock.acquire(timeout=seconds)

    def reads(seconds):
        reader.settimeout(seconds)
        with contextlib.suppress(TimeoutError):
            reader.recv(1)

    parts = {sleeps: 0.3, selects: 0.1, locks: 0.15, reads: 0.2, computes: 0.25}
    for rounds in (1, 100):
        true = dict.fromkeys(parts, 0.0)
        with window() as session:
            for _ in range(rounds):
                for function, share in parts.items():
                    true[function] += seconds_of(function, 2 * share / rounds)
        profile = session.profile
        error = max(
            abs(
                profile.total_seconds(function.__qualname__) / profile.total_seconds()
                - seconds / sum(true.values())
            )
            for function, seconds in true.items()
        )
        print(f"Shares of five activities, {rounds} round(s): off by {100 * error:.2f} points")


def gil():
    true = {}

    def compete():
        start, cpu = time.monotonic(), time.thread_time()
        computes(1)
        share = 1 - (time.thread_time() - cpu) / (time.monotonic() - start)
        true[threading.get_native_id()] = share

    with window() as session:
        threads = [threading.Thread(target=compete) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    for tid, share in true.items():
        own = session.profile.filter(tid=tid)
        shown = own.filter(state="gil").total_seconds() / own.total_seconds()
        print(f"Waiting for the GIL: {shown:.1%}, against {share:.1%} by the clocks")


def gather():
    async def short():
        await asyncio.sleep(0.2)

    async def long():
        await asyncio.sleep(0.6)

    async def both():
        await asyncio.gather(short(), long())

    with window() as session:
        asyncio.run(both())
    shown = [session.profile.tasks().total_seconds(f.__qualname__) for f in (short, long)]
    print(f"Tasks that await 0.2 s and 0.6 s: {shown[0]:.4f} s and {shown[1]:.4f} s")


def fixed_work():
    for _ in range(15_000_000):
        pass


def compare_modes(label):
    ratios = []
    for _ in range(ROUNDS):
        taken = {}
        for mode in ("cpu", "wall"):
            with window(mode):
                cpu = time.process_time() - time.thread_time()
                taken[mode] = seconds_of(fixed_work)
                others = (time.process_time() - time.thread_time() - cpu) / taken[mode]
            time.sleep(0.06)  # Wall mode lingers after its window.
        ratios.append(taken["wall"] / taken["cpu"])
    print(
        f"One busy thread beside {label}: {statistics.median(ratios) - 1:+.1%} against CPU mode; "
        f"the collector takes {others:.1%} of a core"
    )


def idle_threads():
    for _ in range(500):
        threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()
    compare_modes("500 idle threads")


def idle_tasks():
    async def work():
        idle = [asyncio.create_task(asyncio.sleep(1000)) for _ in range(10_000)]
        await asyncio.sleep(0)
        compare_modes(f"{len(idle):,} idle tasks")

    asyncio.run(work())


def steps():
    count = 20_000

    async def take_steps():
        loop = asyncio.get_running_loop()
        for _ in range(count):
            future = loop.create_future()
            loop.call_soon(future.set_result, None)
            await future

    def microseconds():
        runs = timeit.repeat(lambda: asyncio.run(take_steps()), timer=time.thread_time, number=1)
        return min(runs) / count * 1e6

    figures = [f"{microseconds():.2f} µs unprofiled"]
    for mode in ("cpu", "wall"):
        with window(mode):
            figures.append(f"{microseconds():.2f} µs in {mode} mode")
    time.sleep(0.06)
    print(
        f"A task that only awaits, each step: {', '.join(figures)}, {microseconds():.2f} µs after"
    )


def interruptions():
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/libwaits.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", path, WAITS], check=True)
        library = ctypes.CDLL(path)
        with window(rate=10_000):
            count = library.count_interruptions(100_000)
    print(f"EINTR in 100,000 blocking calls at 10,000 Hz: {count}")


MEASUREMENTS = {
    f.__name__: f for f in (shares, gil, gather, idle_threads, idle_tasks, steps, interruptions)
}

if __name__ == "__main__":
    chosen = sys.argv[1:] or list(MEASUREMENTS)
    if len(chosen) == 1:
        MEASUREMENTS[chosen[0]]()
    else:
        for name in chosen:
            subprocess.run([sys.executable, __file__, name], check=True)
