"""What delivery costs the program and the reader: python benchmarks/reader.py [NAME...]

A long run is recorded at 10 kHz, so that each second has the samples of ten at the default rate.
Its row says what it stands for. --full gives an hour's worth before an exit, which takes 6 minutes,
and 24 hours' worth for each row of memory, which takes 2.4 hours. --seconds gives any other length.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from pytest_cost import SUITE
from table import measurement, parse, show

import profcore

PROGRAMS = Path(__file__).resolve().parent / "peers" / "recorded.py"
FAST_RATE = 10_000
HOUR, DAY = 360, 8640
"""In seconds at that rate."""
WARM_UP_SECONDS = 9
"""By then the first chunk is written, and the symbols are read."""


def length(default, full=None):
    return OPTIONS.seconds or (OPTIONS.full and full) or default


def worth(seconds):
    minutes = seconds * FAST_RATE / 1000 / 60
    return f"{minutes / 60:.3g} hours' worth" if minutes >= 60 else f"{minutes:.3g} minutes' worth"


def status_mb(pid, field):
    return int(Path(f"/proc/{pid}/status").read_text().split(field)[1].split()[1]) * 1024 / 1e6


def cpu_of(pid):
    return time.clock_gettime(~pid << 3 | 2)


class Moment(NamedTuple):
    time: float
    program_cpu: float
    reader_cpu: float
    program_mb: float
    reader_mb: float
    reader_peak_mb: float
    spool_mb: float


class Run:
    """One program, watched from its start to its end, in a folder that lasts as long as this."""

    def __init__(self, *words, pause=0.25, **variables):
        self._temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self._temporary.name)
        self.output, self.spools = self.folder / "out.profcore", self.folder / "tmp"
        self.spools.mkdir()
        (self.folder / "test_suite.py").write_text(SUITE.format(tests=20_000))
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PROFCORE")}
        environment |= {"TMPDIR": self.spools, "PROFCORE_OUTPUT": self.output, **variables}
        self.moments, self._reader = [], None
        with open(log := self.folder / "log", "w") as file:
            self.program = subprocess.Popen(
                [sys.executable, *map(str, words if words[0] == "-m" else (PROGRAMS, *words))],
                env={name: str(value) for name, value in environment.items()},
                cwd=self.folder,
                stdout=file,
                stderr=file,
            )
        while self.program.poll() is None:
            with contextlib.suppress(OSError, LookupError):  # Something has just ended.
                if not self.moments or time.time() > self.moments[-1].time + pause:
                    self.moments.append(self._look())
            with contextlib.suppress(OSError, LookupError):
                self.last_peak_mb = status_mb(self.program.pid, "VmHWM")
            time.sleep(0.005 if log.stat().st_size else 0.05)
        self.gone = time.time()
        if self.program.returncode > 0:
            sys.exit(log.read_text())
        lines = [line for line in log.read_text().splitlines() if line.startswith("{")]
        self.said = json.loads(lines[-1]) if lines else {}

    def _find_reader(self):
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if os.fsencode(self.spools) in path.read_bytes():
                    return int(path.parent.name)
        raise LookupError("no reader")

    def _look(self):
        pid = self.program.pid
        reader = self._reader = self._reader or self._find_reader()
        return Moment(
            time.time(),
            *map(cpu_of, (pid, reader)),
            *(status_mb(each, "VmRSS") for each in (pid, reader)),
            status_mb(reader, "VmHWM"),
            sum(path.stat().st_blocks for path in self.spools.glob("*/*/*")) * 512 / 1e6,
        )

    def steady(self):
        """The first and the last moment of the steady state."""
        start, end = self.moments[0].time + WARM_UP_SECONDS, self.said.get("ended", self.gone)
        moments = [moment for moment in self.moments if start < moment.time < end - 1]
        return moments[0], moments[-1]

    def reader_share(self, clock):
        """In percent of the field of that name."""
        first, last = self.steady()
        passed = getattr(last, clock) - getattr(first, clock)
        return 100 * (last.reader_cpu - first.reader_cpu) / passed

    def show_memory(self, label):
        """The most in each quarter of the run."""
        size = len(self.moments) // 4
        quarters = [self.moments[n * size : (n + 1) * size] for n in range(4)]
        for name in "program", "reader", "spool":
            peaks = (max(getattr(moment, f"{name}_mb") for moment in each) for each in quarters)
            figures = ", ".join(f"{peak:.0f}" for peak in peaks)
            show(f"{label}: the {name}, by quarter", f"{figures} MB")
        show(f"{label}: the reader's peak", f"{self.moments[-1].reader_peak_mb:.0f} MB")

    def show_samples(self, label):
        tables = profcore.load(self.output)._tables
        codes = sorted({diagnostic.code for diagnostic in tables.diagnostics})
        size = self.output.stat().st_size / 1e6
        show(f"{label}: its file", f"{len(tables.samples):,} samples, {size:.1f} MB, {codes}")


@measurement
def exit():
    long = length(12, HOUR)
    for label, seconds, rate in ("1 s", 1, 1000), (worth(long), long, FAST_RATE):
        run = Run("varied", seconds, PROFCORE="all", PROFCORE_RATE=rate)
        waited, grown = run.gone - run.said["ended"], run.last_peak_mb - run.said["peak_mb"]
        show(f"Exit after {label}", f"{waited:.2f} s, and {max(grown, 0):.1f} MB more")
        show(
            "    CPU time in the file", f"{profcore.load(run.output).total_seconds('varied'):.2f} s"
        )


@measurement
def kill():
    waits, lacks = [], []
    for seconds in 0.5, 2, 3.5, 5, length(6.5):
        run = Run("killed", seconds, PROFCORE="all")
        while not run.output.exists():
            time.sleep(0.005)
        waits.append(time.time() - run.said["ended"])
        lacks.append(run.said["ended"] - profcore.load(run.output).samples[-1].time_ns / 1e9)
    show("From SIGKILL to a whole file, the worst of 5", f"{max(waits):.2f} s")
    show("    What the file lacks, at most", f"{max(lacks) * 1e3:.0f} ms")


def long_run(label, program, **variables):
    seconds = length(60, DAY)
    run = Run(program, seconds, pause=seconds / 1000, PROFCORE_RATE=FAST_RATE, **variables)
    run.show_memory(label := f"{label}, {worth(seconds)}")
    if run.output.exists() and seconds <= HOUR:
        run.show_samples(label)


@measurement
def memory_all():
    long_run("`PROFCORE=all`", "churning", PROFCORE="all")


@measurement
def memory_block():
    long_run("One block with `output=`", "one_block")


@measurement
def memory_loop():
    long_run("Start, stop, save and drop", "loop")


@measurement
def memory_gated_loop():
    long_run("The same loop with `PROFCORE=1`", "loop", PROFCORE=1)


@measurement
def pytorch():
    if importlib.util.find_spec("torch"):
        long_run("PyTorch at work", "pytorch", PROFCORE="all")
    else:
        show("PyTorch at work", "not installed")


@measurement
def cpu():
    for program in "simple", "varied":
        for rate in 100, 1000:
            run = Run(program, length(45), PROFCORE="all", PROFCORE_RATE=rate)
            share = run.reader_share("program_cpu")
            show(f"The reader, beside a {program} thread at {rate} Hz", f"{share:.2f}% of a core")


@measurement
def idle():
    for label, program in ("one idle process", "idle"), ("50 idle processes", "idle_pool"):
        run = Run(program, length(45), PROFCORE="all")
        show(f"The reader, beside {label}", f"{run.reader_share('time'):.3f}% of a core")


@measurement
def start():
    used = [Run("idle", 1.5, PROFCORE="all").moments[-1] for _ in range(5)]
    show(
        "The reader's start", f"{statistics.median(m.reader_cpu for m in used) * 1e3:.0f} ms of CPU"
    )
    show("    Its memory then", f"{statistics.median(m.reader_mb for m in used):.0f} MB")


@measurement
def output_block():
    said = Run("blocks", length(5)).said
    for label, key in (
        ("CPU time of its start and end, the most that can hold the GIL", "used"),
        ("another thread's longest wait during its end", "stalls"),
        ("its end, until the file is there", "ends"),
    ):
        first, *later = (seconds * 1e3 for seconds in said[key])
        figures = f"median {statistics.median(later):.2f} ms, at most {max(later):.2f} ms"
        show(f"A block with `output=`: {label}", f"{figures}; the first {first:.0f} ms")


@measurement
def suite():
    run = Run("-m", "pytest", "-qq", "-p", "no:cacheprovider", "--profcore")
    run.show_memory("20,000 tests")
    last = run.moments[-1]
    show("20,000 tests: CPU time", f"{last.program_cpu:.1f} s, and {last.reader_cpu:.1f} s to read")


@measurement
def server():
    run = Run("server", length(60, HOUR), PROFCORE=1)
    run.show_memory(label := f"A decorated function, {run.said['calls']:,.0f} calls a second")
    show(f"{label}: the reader", f"{run.reader_share('time'):.1f}% of a core")
    show(f"{label}: exit", f"{run.gone - run.said['ended']:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--seconds", type=float)
    OPTIONS, chosen = parse(parser, __name__)
    for each in chosen:
        each()
