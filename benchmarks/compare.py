"""profcore beside its peers and the floor: pip install --group peers; python benchmarks/compare.py

Profiled and plain runs of some tens of ms alternate in one process. A slowdown is the median of
their ratios, with its standard error. Put python3.15 on PATH for CPython's own sampler.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PEERS = Path(__file__).resolve().parent / "peers"
sys.path.insert(0, str(PEERS))

from profilers import PROFILERS  # noqa: E402
from workloads import WORKLOADS  # noqa: E402

CHEAP = ("floor", "profcore", "perf")
"""These are close to each other, so they need many pairs, and take turns in one process."""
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


def launcher(profiler, rate, folder):
    if profiler == "profiling.sampling":
        return [shutil.which("python3.15") or "python3.15"]
    if profiler == "scalene":
        options = ["--off", "--cpu-only", "--cpu-sampling-rate", str(1 / rate)]
        return [sys.executable, "-m", "scalene", "run", *options, "-o", f"{folder}/scalene.json"]
    return [sys.executable]


def ask(profiler, **job):
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        job |= {"profiler": profiler, "answer": str(answer)}
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PROFCORE")}
        try:
            done = subprocess.run(
                [*launcher(profiler, job["rate"], folder), PEERS / "subject.py"],
                env=environment | {"BENCHMARK_JOB": json.dumps(job)},
                capture_output=True,
                text=True,
                timeout=10 + 3 * job.get("pairs", 10),
            )
        except FileNotFoundError as error:
            return {"unavailable": f"{error.filename} is not on PATH"}
        except subprocess.TimeoutExpired as error:
            return {"unavailable": f"not done after {error.timeout:.0f} s"}
        if not answer.exists():
            return {"unavailable": (done.stderr.strip() or "it failed").splitlines()[-1][:200]}
        return json.loads(answer.read_text())


def describe(pairs):
    """The slowdown with its standard error, and the CPU time added to the whole tree."""
    elapsed, cpu = ([100 * (ratio - 1) for ratio in column] for column in zip(*pairs, strict=True))
    low, middle, high = statistics.quantiles(elapsed, n=4, method="inclusive")
    error = 0.93 * (high - low) / len(elapsed) ** 0.5  # of a median, from the quartiles
    return f"{middle:.1f} ± {error:.1f} ({statistics.median(cpu):.1f})"


def slowdowns(workload, rate, options, reasons):
    together = [name for name in options.profilers if name in CHEAP]
    many = options.pairs if workload in WITH_TARGETS else max(options.pairs // 6, 3)
    groups = [(together, many)] if together else []
    groups += [([name], options.peer_pairs) for name in options.profilers if name not in CHEAP]
    cells = {}
    while groups:
        group, pairs = groups.pop(0)
        answer = ask(group[0], profilers=group, workload=workload, rate=rate, pairs=pairs)
        if "unavailable" not in answer:
            cells |= {name: describe(answer[name]) for name in group}
        elif len(group) > 1:
            groups += [([name], pairs) for name in group]
        else:
            reasons.append(f"{group[0]} on {workload}: {answer['unavailable']}")
    return [cells.get(name, "-") for name in options.profilers]


def print_row(*cells, is_head=False):
    print(f"| {' | '.join(cells)} |", flush=True)
    if is_head:
        print("|---" * len(cells) + "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profilers", nargs="+", choices=PROFILERS, default=list(PROFILERS))
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--pairs", type=int, default=50, help=f"for {', '.join(CHEAP)}")
    parser.add_argument("--peer-pairs", type=int, default=3, help="for the others")
    options = parser.parse_args()
    reasons = []

    print("Slowdown in %, with its standard error (and CPU time added to the whole tree, in %)\n")
    print_row("workload", "Hz", *options.profilers, is_head=True)
    for workload in options.workloads:
        for rate in (1000, 100) if workload == "calls" else (1000,):
            cells = slowdowns(workload, rate, options, reasons)
            print_row(WORKLOADS[workload].__doc__, str(rate), *cells)

    print("\nOne recording of 3 s at 1 kHz: Python, C and system-call phases, and 40 callbacks\n")
    answers = [ask(name, rate=1000) for name in options.profilers]
    print_row("", *options.profilers, is_head=True)
    for key, (label, style) in FIGURES.items():
        print_row(label, *(format(a[key], style) if key in a else "-" for a in answers))
    for name, answer in zip(options.profilers, answers, strict=True):
        if "unavailable" in answer:
            reasons.append(f"{name}: {answer['unavailable']}")
    if reasons:
        print("\nCould not run:", *reasons, sep="\n- ")


if __name__ == "__main__":
    main()
