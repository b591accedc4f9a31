"""The cost and truth of memory=True: pip install --group peers; python benchmarks/memory.py"""

import argparse
import ctypes
import math
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "peers"))

import heap
import twins
import workloads
from subject import resident_mb
from table import measurement, parse, show

import profcore
from profcore.views.memory import Amount

SIZES = [95, 223] * 250_000


@measurement
def slowdown(options):
    show("Times as long", " | ".join(options.profilers))
    for workload in options.workloads:
        cells = []
        for profiler in options.profilers:
            seconds = options.seconds * (4 if profiler.startswith(("pass", "profcore")) else 1)
            with tempfile.TemporaryDirectory() as folder:
                slower = twins.slowdown(profiler, workload, options.rate, seconds, Path(folder))
            cells.append(f"{1 + slower.elapsed / 100:.3f} ± {slower.error / 100:.3f}")
        show(heap.WORKLOADS[workload].__doc__, " | ".join(cells))


@measurement
def rates(options):
    counter = heap.PassThrough(0, Path())
    counter.counts, counted = True, ctypes.c_long.in_dll(workloads.native(), "counted")
    for workload in options.workloads:
        work = heap.WORKLOADS[workload]()
        seconds, counted.value = min(timeit.repeat(work, "gc.enable()", number=1, repeat=20)), 0
        counter.start(), work(), counter.stop()
        count = counted.value / seconds / 1e6
        show(heap.WORKLOADS[workload].__doc__, f"{count:.1f} million Python allocations a second")


@measurement
def hooks(_):
    def allocators():
        table = (ctypes.c_void_p * 5)()
        ctypes.pythonapi.PyMem_GetAllocator(2, table)
        return list(table), imported()

    imported = workloads.native().imported_malloc
    imported.restype = ctypes.c_void_p
    plain = allocators()
    for memory in (False, True):
        with profcore.profile(enabled=True, memory=memory):
            changed = sum(a != b for a, b in zip(plain, allocators(), strict=True))
        show(f"Allocators hooked with memory={memory}, of Python's and malloc", changed)


def small():
    return [b"x" * size for size in SIZES]


def medium():
    return [bytearray(50_000) for _ in range(2000)]


def in_c():
    workloads.native().allocate_and_free(200_000)


def sizes_in_c(count):
    random = 1
    for _ in range(count):
        yield 16 + (random >> 8) % 1024
        random = (random * 1664525 + 1013904223) % 2**32


def size_of(rows):
    return sys.getsizeof(rows) + sum(map(sys.getsizeof, rows))


@measurement
def truth(options):
    """Without a pause, these lines free so many young blocks that their sampling is thinned."""
    true = {"small": size_of(small()), "medium": size_of(medium())}
    true["in_c"] = sum(sizes_in_c(200_000))
    found = {name: [] for name in true}
    for _ in range(options.runs):
        with profcore.profile(enabled=True, memory=True) as session:
            small(), medium(), in_c()
        allocated = session.profile.event("allocated")
        for name, amounts in found.items():
            amounts.append(amount_under(name, allocated))
        time.sleep(options.pause)
    for name, amounts in found.items():
        ratios = [amount.size / true[name] for amount in amounts]
        spread, stated = statistics.stdev(ratios), statistics.mean(a.error for a in amounts)
        beyond = sum(abs(amount.size - true[name]) > 3 * amount.error for amount in amounts)
        show(
            f"{name}, {true[name] / 2**20:.0f} MiB",
            f"mean {statistics.mean(ratios) - 1:+.2%} ± {spread / math.sqrt(len(ratios)):.2%} | "
            f"spread {spread:.1%}, stated {stated / true[name]:.1%} | "
            f"{beyond} of {len(ratios)} beyond 3 errors",
        )


def amount_under(name, event):
    rows = [n for n, s in enumerate(event.samples) if any(f.name == name for f in s.stack)]
    return Amount.of(event._tables.samples.take(rows))


def hold(gigabytes, memory):
    """Prints the size of the process."""
    library = workloads.native()
    with profcore.profile(enabled=memory, memory=True):
        library.hold(ctypes.c_long(int(gigabytes * 1e9) // 104), ctypes.c_long(104))
        time.sleep(1)
        print(resident_mb("self"))


@measurement
def own_memory(options):
    def size(memory):
        source = f"import memory; memory.hold({options.gigabytes}, {memory})"
        command = [sys.executable, "-c", source]
        return float(subprocess.check_output(command, cwd=Path(__file__).parent))

    added = size(True) - size(False)
    show(
        f"Added to a process with {options.gigabytes} GB in blocks of 104 bytes", f"{added:.1f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profilers", nargs="+", choices=heap.PROFILERS, default=[*heap.PROFILERS])
    parser.add_argument("--workloads", nargs="+", choices=heap.WORKLOADS, default=[*heap.WORKLOADS])
    parser.add_argument("--seconds", type=float, default=3, help="for each cell of `slowdown`")
    parser.add_argument("--rate", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--pause", type=float, default=0.3, help="between the runs of `truth`")
    parser.add_argument("--gigabytes", type=float, default=10)
    options, chosen = parse(parser, __name__)
    for each in chosen:
        each(options)
