"""Runs programs in interpreters of their own, and reads what they recorded."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import textwrap
from types import SimpleNamespace

from helpers.paths import PROGRAMS

PRELUDE = "import os, sys, threading, time; import profcore; from work import *\n"


class Runner:
    """Each program gets an empty working directory, `cwd`, and temporary directory, `tmp`."""

    def __init__(self, folder, helper):
        self.folder = folder
        self.cwd, self.tmp = folder / "cwd", folder / "tmp"
        self.cwd.mkdir()
        self.tmp.mkdir()
        self._helper = helper
        self._count = 0
        self.on_thread = False

    def environment(self, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PROFCORE")}
        ours = {"PYTHONPATH": PROGRAMS, "TMPDIR": self.tmp, "TEST_HELPER": self._helper}
        return inherited | {name: str(value) for name, value in (ours | variables).items()}

    def write(self, source, prelude=PRELUDE):
        self._count += 1
        script = self.folder / f"program{self._count}.py"
        script.write_text(prelude + textwrap.dedent(source), encoding="utf-8")
        return script

    def __call__(self, source, *, status=0, prefix=(), flags=(), prelude=PRELUDE, **variables):
        """Returns `stdout`, `stderr`, `pid`, and whatever the program gave to `hand_over`."""
        script = self.write(source, prelude)
        values = script.with_suffix(".pickle")
        process = subprocess.Popen(
            [
                *prefix,
                sys.executable,
                *flags,
                *[PROGRAMS / "on_thread.py"] * self.on_thread,
                script,
            ],
            cwd=self.cwd,
            env=self.environment(TEST_VALUES=values, **variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="backslashreplace",
            start_new_session=True,
        )
        try:
            stdout, stderr = process.communicate(timeout=150)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise
        assert process.returncode == status, f"status {process.returncode}\n{stdout}\n{stderr}"
        result = SimpleNamespace(stdout=stdout, stderr=stderr, pid=process.pid)
        with contextlib.suppress(FileNotFoundError, EOFError), open(values, "rb") as file:
            while True:
                vars(result).update(pickle.load(file))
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
