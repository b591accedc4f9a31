"""The one way in which a test runs Python, profcore, or a command that starts them."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

from programs.processes import has_ended, wait_until

from helpers.paths import PROGRAMS

PROFCORE = Path(sys.executable).with_name("profcore")
PRELUDE = "import os, sys, threading, time; import profcore; from work import *\n"
NO_INTERPRETER = "import sys; sys.base_exec_prefix = sys.executable = sys._base_executable = ''\n"
"""As in a program that embeds Python: the reader's code then runs in the program."""


class Runner(contextlib.ExitStack):
    """Its programs share an empty working directory, `cwd`, and temporary directory, `tmp`.

    They inherit no PROFCORE variable, and can import from tests/programs. In every method, a
    keyword in capitals sets an environment variable, and any other goes to `subprocess.Popen`.
    Closing the runner kills what still runs.
    """

    def __init__(self, folder, **variables):
        super().__init__()
        self.folder, self.cwd, self.tmp = folder, folder / "cwd", folder / "tmp"
        self.cwd.mkdir()
        self.tmp.mkdir()
        self.variables = {"PYTHONPATH": PROGRAMS, "TMPDIR": self.tmp, **variables}
        self.prelude = PRELUDE
        self.on_thread = False  # Scripts run on a thread other than the main one.
        self.silent = False  # Scripts must print nothing.
        self._scripts = self._processes = 0

    def __call__(self, source, *, prefix=(), flags=(), prelude=None, **options):
        """Runs `source` as a script, to its end. `flags` are the interpreter's."""
        launcher = [PROGRAMS / "on_thread.py"] if self.on_thread else []
        script = self.write(source, prelude)
        result = self.command(*prefix, sys.executable, *flags, *launcher, script, **options)
        if self.silent:
            assert result.stdout + result.stderr == "", result.stdout + result.stderr
        return result

    def record(self, body, *, setup="", options="", **arguments):
        """Runs `setup`, then `body` in a window. The result has the window's `profile` too."""
        source = (
            f"{textwrap.dedent(setup)}\n"
            'if __name__ == "__main__":\n'
            f"    with profcore.profile(enabled=True, {options}) as session:\n"
            f"{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\n"
            "    hand_over(profile=session.profile)\n"
        )
        return self(source, **arguments)

    def python(self, *words, **options):
        return self.command(sys.executable, *words, **options)

    def profcore(self, *words, **options):
        return self.command(PROFCORE, *words, **options)

    def command(self, *words, status=0, **options):
        return self.start(*words, **options).finish(status)

    def start(self, *words, **options):
        """Leaves the command running, for the test to talk to it and then to `finish` it."""
        self._processes += 1
        values = self.folder / f"values{self._processes}.pickle"
        variables = {name: options.pop(name) for name in list(options) if name.isupper()}
        environment = self.environment(TEST_VALUES=values, **variables)
        process = Process(words, values, **{"cwd": self.cwd, "env": environment, **options})
        self.callback(process.end)
        return process

    def write(self, source, prelude=None):
        self._scripts += 1
        script = self.folder / f"program{self._scripts}.py"
        prelude = self.prelude if prelude is None else prelude
        script.write_text(prelude + textwrap.dedent(source), encoding="utf-8")
        return script

    def environment(self, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PROFCORE")}
        return inherited | {k: str(v) for k, v in (self.variables | variables).items()}


class Process(subprocess.Popen):
    """Its descendants are found by its session or, like the reader, by its environment."""

    def __init__(self, words, values, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        super().__init__(
            words, text=True, errors="backslashreplace", start_new_session=True, **pipes | options
        )
        self._values, self._is_gone = values, False

    def finish(self, status=0):
        """Waits for that exit status, and checks that no descendant stays behind.

        Returns `stdout`, `stderr`, `pid`, and whatever the program gave to `hand_over`.
        """
        stdout, stderr = self.communicate()
        assert self.returncode == status, f"status {self.returncode}\n{stdout}\n{stderr}"
        wait_until(lambda: not self._members(), "the program left a process behind")
        self._is_gone = True
        result = SimpleNamespace(stdout=stdout, stderr=stderr, pid=self.pid)
        with contextlib.suppress(FileNotFoundError, EOFError), open(self._values, "rb") as file:
            while True:
                vars(result).update(pickle.load(file))
        return result

    def end(self):
        """Kills what is left of the session. Once that is gone, its id may be someone else's."""
        with self:
            for pid in [] if self._is_gone else self._members():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def readers(self):
        """Without the children that a reader forks to read debug files."""
        found = [pid for pid in self._members() if b"reader/start.py" in _proc(pid, "cmdline")]
        forkers = {b"%d" % pid for pid in found if _proc(pid, "comm") == b"profcore-reader\n"}
        return [pid for pid in found if forkers.isdisjoint(_parent(pid))]

    def _members(self):
        members, mark = [], f"TEST_VALUES={self._values}\0".encode()
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(ProcessLookupError):
                is_ours = os.getsid(pid) == self.pid or mark in _proc(pid, "environ")
                if is_ours and not has_ended(pid):
                    members.append(pid)
        return members


def _parent(pid):
    """Its id in a list, which is empty if the process is gone."""
    return _proc(pid, "stat").rpartition(b")")[2].split()[1:2]


def _proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""
