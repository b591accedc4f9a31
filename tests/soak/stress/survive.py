"""A round of the stress command with a fault: `survive.py FOLDER SEED SECONDS FAULT[+FAULT]`.

It runs subject.py, does the fault to it, and prints its counts as JSON.
"""

import collections
import contextlib
import ctypes
import fcntl
import json
import os
import random
import sched
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from audit import RUN, Audit
from faults import FAULTS, Unavailable
from witness import Witness

RATE = 10_000
_SET_CHILD_SUBREAPER = 36
_LOOK_SECONDS = 0.05
_PATIENCE_SECONDS = 60
"""For the processes that outlive the program."""


class Round(contextlib.ExitStack):
    """A fault changes its plan, and hooks into the program's steps, before it is run."""

    def __init__(self, libraries, seed, seconds):
        super().__init__()
        self.libraries, self.seconds, self.rng = libraries, seconds, random.Random(seed)
        self.folder = Path.cwd()
        self.tmp, self.out = self.folder / "tmp", self.folder / "out"
        self.tmp.mkdir()
        self.out.mkdir()
        self.gate = self.rng.choice(["", "1", "all"])
        shares = [
            self.rng.random() ** 2 for _ in range(2 + self.rng.randrange(1 + int(seconds) // 5))
        ]
        self.blocks = [self._block(i, seconds * s / sum(shares)) for i, s in enumerate(shares)]
        self.status = self._own_status = self.rng.choice([0, 3])
        self.prefix = []
        self.excuses = set()
        """The diagnostics that may stand for missing time."""
        self.may_fail = False
        """Whether a message that says where the samples are may stand for a file."""
        self.strikes = collections.Counter()
        self.events = []
        self.witness = Witness(self.tmp)
        self._hooks, self._told, self._watches = [], [], []
        self._timers = sched.scheduler()
        self._strangers = set(os.listdir("/proc"))
        self._readers, self._started_ns = set(), time.monotonic_ns()

    def _block(self, number, seconds):
        forms = [(True, False), (False, True), (True, True), *[(False, False)] * bool(self.gate)]
        has_output, has_session = self.rng.choice(forms)
        forks = self.rng.random() < 0.3
        # An export cannot take an heir's part, which would get a file of its own.
        suffix = "pprof" if number and not forks and self.rng.random() < 0.3 else "profcore"
        return {
            "seconds": seconds,
            "output": self.output(number, suffix) if has_output else None,
            "session": str(self.folder / f"session{number}") if has_session else None,
            "threads": self.rng.choice([1, 2, 2]),
            "forks": forks,
        }

    def output(self, number, suffix="profcore"):
        return str(self.out / f"block{number}.{suffix}")

    def spool(self):
        return next(self.tmp.glob("*/*"), self.tmp)

    def stderr(self):
        return (self.folder / "stderr").read_text(errors="backslashreplace")

    def age(self, time_ns):
        """For a time on a profile's clock."""
        return f"{(time_ns - self.witness.epoch_ns - self._started_ns) / 1e9:.3f} s"

    def on(self, steps, action, block=None):
        """The program waits at the step until `action` is done."""
        self._hooks.append((steps, block, action))

    def after(self, seconds, action):
        self._timers.enter(seconds, 0, action)

    def tell(self, change):
        """In a hook: has the program make one of its `CHANGES`."""
        self._told.append(change)

    def readers(self):
        """Their command names the spool, which is in this round's folder."""
        found = []
        for pid in set(os.listdir("/proc")) - self._strangers:
            with contextlib.suppress(OSError):
                if (
                    f"reader/start.py\0{self.tmp}/".encode()
                    in Path("/proc", pid, "cmdline").read_bytes()
                ):
                    found.append(int(pid))
        return found

    def signal_readers(self, number):
        for pid in (readers := self.readers()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return len(readers)

    def kill_readers(self):
        """Not after the program's end, when nobody is left to start another."""
        killed = self.process.poll() is None and self.signal_readers(signal.SIGKILL)
        self.strikes["readers killed"] += killed
        return killed

    def kill_reader_on(self, folder, change):
        """The kernel sends the signal in the very call that makes the change."""
        for pid in self.readers():
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                self._watches.append(descriptor := os.open(folder, os.O_RDONLY))
                fcntl.fcntl(descriptor, fcntl.F_SETOWN, pid)
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(descriptor, fcntl.F_NOTIFY, change)
                self.strikes["traps set"] += 1

    def run(self):
        """Yields what is wrong with the way in which the processes have ended."""
        plan = {"blocks": self.blocks, "status": self._own_status, "may_fork": True}
        program = [Path(__file__).with_name("subject.py"), self.libraries / "libchurn0.so"]
        variables = {"TMPDIR": self.tmp, "PROFCORE_RATE": RATE}
        if self.gate:
            variables |= {"PROFCORE": self.gate, "PROFCORE_OUTPUT": self.out / RUN}
        with open(self.folder / "stderr", "wb") as stderr:
            self.process = subprocess.Popen(
                [*self.prefix, sys.executable, *program, json.dumps(plan)],
                env=os.environ | {name: str(value) for name, value in variables.items()},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                bufsize=0,
                process_group=0,
            )
        self.callback(self._kill_the_rest)
        self._follow()
        if self.process.wait() != self.status:
            yield f"status {self.process.returncode} instead of {self.status}"
        if not self._await_orphans():
            yield f"a process is left; readers: {self.readers()}"

    def _follow(self):
        rest, stdout = b"", self.process.stdout
        while True:
            due = self._timers.run(blocking=False) or _LOOK_SECONDS
            self.witness.look()
            time.sleep(min(due, 0.01))
            if select.select([stdout], [], [], min(due, _LOOK_SECONDS))[0]:
                if not (data := stdout.read(1 << 16)):
                    return
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    self._take(json.loads(line))

    def _take(self, event):
        self.events.append(event)
        if not event.get("waits"):
            return
        self.witness.look()
        for steps, block, action in self._hooks:
            if event["event"] in steps and block in (None, event.get("block")):
                action()
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{' '.join(self._told)}\n".encode())
        self._told.clear()

    def _await_orphans(self):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            self.witness.look()
            try:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    time.sleep(0.01)
            except ChildProcessError:
                return True
        return False

    def _kill_the_rest(self):
        self.signal_readers(signal.SIGKILL)
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)

    def describe_hang(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGUSR1)
        time.sleep(1)
        sys.exit(f"after {self.events[-1:]}, with the readers {self.readers()}\n{self.stderr()}")


def main(libraries, seed, seconds, fault):
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Whatever is left comes here.
    with Round(libraries, seed, seconds) as round_:
        signal.signal(signal.SIGUSR1, round_.describe_hang)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
        try:
            for name in fault.split("+"):
                FAULTS[name][0](round_)
        except Unavailable as error:
            return {"skipped": str(error)}
        faults = list(round_.run())
        audit = Audit(round_)
        faults += audit.faults
        if faults:
            steps = [e for e in round_.events if e.get("waits")]
            times = (round_.age(e["ns"] + round_.witness.epoch_ns) for e in steps)
            story = ", ".join(f"{e['event']} {age}" for e, age in zip(steps, times, strict=True))
            faults[-1] += f"\nPROFCORE={round_.gate} {round_.blocks}\n{story}\n{round_.stderr()}"
        counts = {"samples": len(audit.times), "done": +round_.strikes, "notices": audit.notices}
        return counts | {"faults": faults}


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), sys.argv[4])))
