"""Measures a slowdown on a noisy machine, whose speed holds only for some tens of milliseconds.

Two processes take short turns at the same work. First one is profiled, then the other, so whatever
else tells them apart cancels out.
"""

import contextlib
import json
import math
import os
import select
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from profilers import Unavailable

HERE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 30
SWAP_AFTER_SECONDS = 1
FEWEST_PAIRS = 3


def launcher(profiler, rate, folder):
    if profiler == "profiling.sampling":
        return [shutil.which("python3.15") or "python3.15"]
    if profiler == "scalene":
        options = ["--off", "--cpu-only", "--stacks", "--cpu-sampling-rate", str(1 / rate)]
        return [sys.executable, "-m", "scalene", "run", *options, "-o", folder / "profile.json"]
    return [sys.executable]


class Subject:
    """A process that runs subject.py. Its files go to `folder`."""

    def __init__(self, profiler, rate, folder):
        folder.mkdir()
        self._log = folder / "log"
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PROFCORE")}
        environment["BENCHMARK_JOB"] = json.dumps([profiler, rate, str(folder)])
        environment["OPENBLAS_THREAD_TIMEOUT"] = "20"  # Or its threads spin in the twin's turn.
        # By name, as Scalene passes no descriptor on.
        with socket.socket(socket.AF_UNIX) as listener, self._log.open("w") as log:
            listener.bind(str(folder / "socket"))
            listener.listen()
            try:
                self._process = subprocess.Popen(
                    [*launcher(profiler, rate, folder), HERE / "subject.py"],
                    env=environment | {"TMPDIR": str(folder)},
                    stdout=log,
                    stderr=log,
                    process_group=0,
                )
            except FileNotFoundError as error:
                raise Unavailable(f"{error.filename} is not on PATH") from None
            while not select.select([listener], [], [], 0.1)[0]:
                if self._process.poll() is not None:
                    raise self._failure()
            self._socket = listener.accept()[0]
        self._socket.settimeout(PATIENCE_SECONDS)
        self._answers = self._socket.makefile()

    def _failure(self):
        return Unavailable((self._log.read_text().strip() or "it failed").splitlines()[-1][:200])

    def ask(self, *request):
        try:
            self._socket.sendall(f"{json.dumps(request)}\n".encode())
            return json.loads(self._answers.readline())
        except TimeoutError:
            raise Unavailable(f"no answer within {PATIENCE_SECONDS} s") from None
        except (OSError, ValueError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            raise self._failure() from None

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self._answers.close()
        self._socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if failure else PATIENCE_SECONDS)
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


class Slowdown(NamedTuple):
    """The first three are in percent."""

    elapsed: float
    error: float
    cpu: float
    rate: float | None
    """Samples for each second that the work takes without the profiler."""


def take_turns(profiled, plain):
    """Ratios of the times of neighbouring turns."""
    ratios, end = [], time.monotonic() + SWAP_AFTER_SECONDS
    while time.monotonic() < end or len(ratios) < FEWEST_PAIRS:
        order = (profiled, plain) if len(ratios) % 2 else (plain, profiled)
        seconds = {subject: subject.ask("turn") for subject in order}
        ratios.append(seconds[profiled] / seconds[plain])
    return ratios


def relative_error(ratios):
    """The standard error of their median, from the quartiles."""
    low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return 0.93 * (high - low) / middle / math.sqrt(len(ratios))


def slowdown(profiler, workload, rate, seconds, folder, *, with_rate=False):
    with Subject(profiler, rate, folder / "a") as a, Subject(profiler, rate, folder / "b") as b:
        ratios, busy, plain_busy = {a: [], b: []}, [], []
        for subject in ratios:
            subject.ask("prepare", workload)
            plain_busy.append(subject.ask("cores_used"))
        sampled = a.ask("samples_a_second") if with_rate else None
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for profiled, plain in (a, b), (b, a):
                profiled.ask("start")
                busy.append(profiled.ask("cores_used"))
                ratios[profiled] += take_turns(profiled, plain)
                profiled.ask("stop")
    ratio = statistics.geometric_mean(map(statistics.median, ratios.values()))
    error = ratio * math.hypot(*map(relative_error, ratios.values())) / 2
    cpu = ratio * statistics.median(busy) / statistics.median(plain_busy)
    return Slowdown(100 * (ratio - 1), 100 * error, 100 * (cpu - 1), sampled and sampled * ratio)
