"""Each profiler, with its best settings, behind one interface. It profiles the calling process."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import workloads


class Unavailable(Exception):
    pass


def program(name):
    found = shutil.which(
        name, path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    )
    if not found:
        raise Unavailable(f"{name} is not installed")
    return found


def read_folded(path):
    rows = (line.rpartition(" ") for line in path.read_text(errors="replace").splitlines())
    return [(stack.split(";"), int(count)) for stack, _, count in rows]


class Profiler:
    process = None
    """The profiler's own process, if it has one."""
    root = "record_once"
    """What a stack holds if it reaches the root."""
    linger_seconds = 0
    """For how long something of it runs on after a stop."""
    writes_at_exit = False
    samples = None

    def __init__(self, rate, folder):
        self.rate, self.output = rate, folder / "profile"

    def start(self):
        pass

    def stop(self):
        pass

    def report(self):
        """Does what a user needs to see the result, and writes `output`."""

    def stacks(self):
        """Pairs of names, root first, and a weight. None for a profiler without stacks."""

    def close(self):
        pass

    def reaches_root(self, stack):
        return any(name.rpartition(".")[2] == self.root for name in stack)

    def quality(self, truth, cpu_seconds):
        """Figures of the recording. `truth` has the CPU time of some functions."""
        figures = {}
        if stacks := self.stacks():
            figures["size"] = self.output.stat().st_size / 1e3
            measured = {name: sum(w for stack, w in stacks if name in stack) for name in truth}
            if all(measured.values()):
                figures["error"] = workloads.worst_share_error(truth, measured)
            if self.root:
                whole = sum(w for stack, w in stacks if self.reaches_root(stack))
                figures["whole"] = 100 * whole / sum(weight for _, weight in stacks)
            names = [name for stack, _ in stacks for name in stack]
            figures["named"] = 100 * sum(not name.startswith("0x") for name in names) / len(names)
        if self.samples:
            figures["rate"] = self.samples / cpu_seconds
        return figures


class Floor(Profiler):
    def start(self):
        tids = list(map(int, os.listdir("/proc/self/task")))
        period = ctypes.c_long(10**9 // self.rate)
        if workloads.native().floor_start((ctypes.c_int * len(tids))(*tids), len(tids), period):
            raise Unavailable("perf_event_open is refused")

    def stop(self):
        workloads.native().floor_stop()
        self.samples = ctypes.c_long.in_dll(workloads.native(), "floor_signals").value


class Profcore(Profiler):
    linger_seconds = 0.09
    memory = False

    def start(self):
        import profcore

        self.block = profcore.profile(enabled=True, rate=self.rate, memory=self.memory)
        self.session = self.block.__enter__()

    def stop(self):
        self.block.__exit__()

    def report(self):
        self.session.profile.report()

    def stacks(self):
        profile = self.session.profile
        profile.save(self.output, "profcore")
        self.samples = len(profile.samples)
        return [
            ([f.name if f.named else "0x0" for f in sample.stack], sample.weight_ns)
            for sample in profile.samples
        ]


class Pyinstrument(Profiler):
    def start(self):
        import pyinstrument

        # The timing thread spares it a clock call on each event.
        self.profiler = pyinstrument.Profiler(1 / self.rate, "disabled", use_timing_thread=True)
        self.profiler.start()

    def stop(self):
        self.session = self.profiler.stop()

    def report(self):
        self.profiler.output_text()

    def stacks(self):
        self.session.save(self.output)
        self.samples = self.session.sample_count
        records = self.session.frame_records
        return [([frame.split("\0")[0] for frame in stack], weight) for stack, weight in records]


class CProfile(Profiler):
    root = None

    def start(self):
        import cProfile

        self.profiler = cProfile.Profile()
        self.profiler.enable()

    def stop(self):
        self.profiler.disable()

    def report(self):
        self.profiler.dump_stats(self.output)

    def stacks(self):
        return [([name], row[3]) for (_, _, name), row in self.profiler.stats.items()]


class Scalene(Profiler):
    """twins.py starts the process under `scalene run --off`."""

    writes_at_exit = True

    def start(self):
        from scalene import scalene_profiler

        self.switch = scalene_profiler
        self.switch.start()

    def stop(self):
        self.switch.stop()

    def stacks(self):
        if not self.output.with_suffix(".json").exists():
            return None
        self.output = self.output.with_suffix(".json")
        rows = json.loads(self.output.read_text())["stacks"]
        self.samples = sum(totals["count"] for _, totals in rows)
        return [
            ([frame.rpartition(" ")[2].partition(":")[0] for frame in stack], totals["cpu_samples"])
            for stack, totals in rows
        ]


class Attached(Profiler):
    """A process that attaches, says so on stdout, and writes its file on SIGINT."""

    def start(self):
        self.process = subprocess.Popen(
            self.command(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.await_attached()

    def await_attached(self):
        said = ""
        while "Sampling process" not in said:
            if not (line := self.process.stdout.readline()):
                raise Unavailable(said.strip()[-200:])
            said += line

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.communicate()
        self.process = None

    def stacks(self):
        stacks = read_folded(self.output)
        self.samples = sum(count for _, count in stacks)
        return [([name.split(" (")[0] for name in stack], count) for stack, count in stacks]


class PySpy(Attached):
    flags = ("--nonblocking",)

    def command(self):
        options = ["-p", str(os.getpid()), "-r", str(self.rate), "-f", "raw", "-o", self.output]
        return [program("py-spy"), "record", "--subprocesses", *options, *self.flags]


class PySpyNative(PySpy):
    flags = ("--native",)


class Tachyon(Attached):
    def command(self):
        options = ["-a", "-r", str(self.rate), "--mode", "cpu", "--collapsed", "-o", self.output]
        return [sys.executable, "-m", "profiling.sampling", "attach", *options, str(os.getpid())]

    def await_attached(self):
        """It prints nothing, but once it samples it sleeps between samples."""
        status = Path(f"/proc/{self.process.pid}/status")
        while int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", status.read_text())[1]) < 20:
            if self.process.poll() is not None:
                raise Unavailable(self.process.stdout.read().strip()[-200:])
            time.sleep(0.005)

    def stacks(self):
        stacks = super().stacks()
        return [([n.split(":")[-2] for n in stack if ":" in n], count) for stack, count in stacks]


class Perf(Profiler):
    """One `perf record` that is paused and resumed, which is its cheapest use."""

    root = "_start"

    def start(self):
        if not self.process:
            (control, self.control), (self.answers, answers) = os.pipe(), os.pipe()
            options = ["-e", "cpu-clock", "-F", str(self.rate), "--call-graph", "dwarf", "-D", "-1"]
            options += ["--no-buildid", "--no-bpf-event", "--control", f"fd:{control},{answers}"]
            self.process = subprocess.Popen(
                [program("perf"), "record", "-p", str(os.getpid()), "-o", self.output, *options],
                pass_fds=(control, answers),
                stderr=subprocess.DEVNULL,
            )
            os.close(control)
            os.close(answers)
        self.tell("enable")

    def tell(self, command):
        with contextlib.suppress(BrokenPipeError):
            os.write(self.control, f"{command}\n".encode())
        if not os.read(self.answers, 5):
            raise Unavailable("perf was refused")

    def stop(self):
        self.tell("disable")

    def close(self):
        if self.process:
            self.process.send_signal(signal.SIGINT)
            self.process.wait()
            self.process = None

    def report(self):
        self.close()
        command = [program("perf"), "script", "-i", self.output, "--no-inline", "-F", "ip,sym"]
        self.text = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def stacks(self):
        blocks = [block.splitlines() for block in self.text.split("\n\n") if block.strip()]
        self.samples = len(blocks)
        names = [[line.split(maxsplit=1)[-1] for line in block if line] for block in blocks]
        return [([n.replace("[unknown]", "0x0") for n in reversed(stack)], 1) for stack in names]


PROFILERS = {
    "nothing": Profiler,
    "floor": Floor,
    "profcore": Profcore,
    "perf": Perf,
    "py-spy-native": PySpyNative,
    "py-spy": PySpy,
    "profiling.sampling": Tachyon,
    "pyinstrument": Pyinstrument,
    "scalene": Scalene,
    "cProfile": CProfile,
}
