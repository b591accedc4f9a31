"""profcore beside its peers and the floor: pip install --group peers; python benchmarks/compare.py

For CPython's own sampler, put a python3.15 that has NumPy on PATH.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "peers"))

import twins
from profilers import PROFILERS, Unavailable
from workloads import WORKLOADS

CHEAP = ("nothing", "floor", "profcore", "perf")
"""These are close to each other, so they get more time where a target is about a point."""
WITH_TARGETS = ("calls", "recursion", "callbacks")
FIGURES = {
    "rate": ("rate reached, Hz", ".0f"),
    "start": ("start, s", ".3f"),
    "stop": ("stop and report, s", ".2f"),
    "memory": ("memory, MB", ".1f"),
    "size": ("file, kB", ".0f"),
    "error": ("worst share, points off", ".1f"),
    "whole": ("stacks to the root, %", ".1f"),
    "named": ("frames named, %", ".1f"),
}

reasons = []


def attempt(label, measure, *arguments):
    """None, and a line in `reasons`, for a profiler that cannot run."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            return measure(Path(folder), *arguments)
        except Unavailable as error:
            reasons.append(f"{label}: {error}")
            return None


def slowdown(folder, profiler, workload, rate, seconds):
    if profiler in CHEAP and workload in WITH_TARGETS:
        seconds *= 4
    return twins.slowdown(profiler, workload, rate, seconds, folder, with_rate=workload == "calls")


def record_once(folder, name):
    with twins.Subject(name, 1000, folder / "a") as subject:
        figures, truth, cpu = subject.ask("record_once")
    profiler = PROFILERS[name](1000, folder / "a")
    if profiler.writes_at_exit:
        del figures["stop"]
        figures |= profiler.quality(truth, cpu)
    return figures


def print_row(*cells, is_head=False):
    print(f"| {' | '.join(cells)} |", flush=True)
    if is_head:
        print("|---" * len(cells) + "|")


def print_slowdowns(profilers, workloads, seconds):
    print("Slowdown in %, with its standard error (and CPU time added to the whole tree, in %)\n")
    print_row("workload", "Hz", *profilers, is_head=True)
    rows = {}
    for workload in workloads:
        for rate in (1000, 100) if workload == "calls" else (1000,):
            row = rows[workload, rate] = [
                attempt(f"{name} on {workload}", slowdown, name, workload, rate, seconds)
                for name in profilers
            ]
            cells = (f"{s.elapsed:.1f} ± {s.error:.1f} ({s.cpu:.1f})" if s else "-" for s in row)
            print_row(WORKLOADS[workload].__doc__, str(rate), *cells)
    if "calls" not in workloads:
        return
    print("\nAt equal rates: µs added by each sample of call-heavy Python (and the rate reached)\n")
    print_row("Hz asked", *profilers, is_head=True)
    for rate in 1000, 100:
        cells = (
            f"{1e4 * s.elapsed / s.rate:.0f} ({s.rate:.0f})" if s and s.rate else "-"
            for s in rows["calls", rate]
        )
        print_row(str(rate), *cells)


def print_recordings(profilers):
    print("\nOne recording of 3 s at 1 kHz: Python, C and system-call phases, and 40 callbacks\n")
    answers = [attempt(name, record_once, name) or {} for name in profilers]
    print_row("", *profilers, is_head=True)
    for key, (label, style) in FIGURES.items():
        print_row(label, *(format(a[key], style) if key in a else "-" for a in answers))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profilers", nargs="+", choices=PROFILERS, default=list(PROFILERS))
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=5, help="for each slowdown, at least")
    options = parser.parse_args()
    print_slowdowns(options.profilers, options.workloads, options.seconds)
    print_recordings([name for name in options.profilers if name != "nothing"])
    if reasons:
        print("\nCould not run:", *reasons, sep="\n- ")


if __name__ == "__main__":
    main()
