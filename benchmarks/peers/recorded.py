"""The programs that reader.py watches: python recorded.py NAME SECONDS

Each prints its figures as a line of JSON, just before it ends.
"""

import argparse
import ast
import asyncio
import inspect
import itertools
import json
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import workloads

import profcore

TEXT = inspect.getsource(argparse)
NUMBERS = itertools.count()


def until(seconds, work):
    """By the CPU time of all threads, as that decides how many samples there are."""
    end = time.process_time() + seconds
    while time.process_time() < end:
        work()


def parse_and_print():
    """Deep recursion through Python and C, in which most samples have a new stack."""
    tree = ast.parse(TEXT)
    json.loads(json.dumps(ast.unparse(tree).split(), indent=1)), compile(tree, "x", "exec")


def run_new_code():
    name = f"generated_{next(NUMBERS)}"
    source = f"def {name}(depth):\n  return {name}(depth - 1) if depth else many_calls(20_000)"
    exec(compile(source, f"<{name}>", "exec"), names := {"many_calls": workloads.many_calls})
    names[name](random.randrange(8))


async def new_tasks():
    async def task():
        await asyncio.sleep(0)
        run_new_code()

    await asyncio.gather(*(task() for _ in range(10)))


def churn():
    """About 0.1 s of work, with code, a thread, tasks and a child that never come again."""
    parse_and_print()
    thread = threading.Thread(target=lambda: [run_new_code() for _ in range(5)])
    thread.start()
    thread.join()
    asyncio.run(new_tasks())
    if not (child := os.fork()):
        workloads.many_calls(50_000)
        os._exit(0)
    os.waitpid(child, 0)


def simple(seconds):
    until(seconds, workloads.calls())


def varied(seconds):
    until(seconds, parse_and_print)


def churning(seconds):
    until(seconds, churn)


def one_block(seconds):
    with profcore.profile(enabled=True, output="out.profcore"):
        churning(seconds)


def loop(seconds):
    def start_stop_save_and_drop():
        profcore.start_profiling(**{} if "PROFCORE" in os.environ else {"enabled": True})
        churn()
        profcore.stop_profiling().save("dropped.profcore")

    until(seconds, start_stop_save_and_drop)


def pytorch(seconds):
    import torch
    from torch import nn

    torch.set_num_threads(1)
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(2), nn.Linear(900, 32)
    model = nn.Sequential(*layers, nn.TransformerEncoderLayer(32, 4, 64), nn.Flatten())
    optimizer = torch.optim.Adam(model.parameters())

    def train():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(torch.rand(8, 3, 32, 32)), torch.arange(8)).backward()
        optimizer.step()

    until(seconds, train)


def server(seconds):
    handle = profcore.profile()(workloads.many_calls)
    start = time.monotonic()
    for calls in range(0, int(5000 * seconds), 50):
        for _ in range(50):
            handle(2000)
        time.sleep(max(0, start + calls / 5000 - time.monotonic()))
    return {"calls": 5000 * seconds / (time.monotonic() - start)}


def idle(seconds, processes=1):
    children = []
    while len(children) < processes - 1:
        if not (child := os.fork()):
            workloads.many_calls()
            time.sleep(seconds)
            os._exit(0)
        children.append(child)
    workloads.many_calls()
    time.sleep(seconds)
    for child in children:
        os.waitpid(child, 0)


def idle_pool(seconds):
    idle(seconds, 50)


def killed(seconds):
    varied(seconds)
    say_last_words(None)
    os.kill(os.getpid(), signal.SIGKILL)


def blocks(seconds):
    """A thread holds the GIL only while it runs, or waits in a call that does not give it up."""
    used, ends, stalls, ticks = [], [], [], []

    def tick():
        while True:
            ticks.append(time.perf_counter())
            time.sleep(0.0001)

    threading.Thread(target=tick, daemon=True).start()
    for _ in range(int(seconds / 0.05)):
        cpu = time.thread_time()
        with profcore.profile(enabled=True, output="out.profcore"):
            began = time.thread_time()
            until(0.05, lambda: workloads.under_frames(random.randrange(30)))
            time.sleep(0.001)
            del ticks[:-1]
            cpu, start = cpu + time.thread_time() - began, time.perf_counter()
        used.append(time.thread_time() - cpu)
        ends.append(time.perf_counter() - start)
        stalls.append(max(b - a for a, b in itertools.pairwise([*ticks, start + ends[-1]])))
    return {"used": used, "ends": ends, "stalls": stalls}


def say_last_words(figures):
    peak_kb = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    times = {"ended": time.time(), "cpu": time.process_time(), "peak_mb": peak_kb * 1024 / 1e6}
    print(json.dumps(times | (figures or {})), flush=True)


if __name__ == "__main__":
    say_last_words(globals()[sys.argv[1]](float(sys.argv[2])))
