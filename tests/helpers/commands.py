"""Runs commands as a user would type them, in the folders of the `run` fixture."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

PROFCORE = Path(sys.executable).with_name("profcore")


def start(run, *command, variables=None, **arguments):
    defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        command,
        cwd=run.cwd,
        env=run.environment(**variables or {}),
        text=True,
        errors="backslashreplace",
        start_new_session=True,
        **defaults | arguments,
    )


def finish(process, status=0):
    try:
        stdout, stderr = process.communicate(timeout=170)
    finally:
        process.kill()
    assert process.returncode == status, f"status {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def command(run, *words, status=0, **variables):
    return finish(start(run, *words, variables=variables), status)


def on_a_terminal(run, *words, **variables):
    """All that the command wrote to its terminal."""
    ours, theirs = pty.openpty()
    variables = {"TERM": "xterm", "NO_COLOR": "", **variables}
    process = start(run, *words, variables=variables, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(1 << 16):
            shown += chunk
    process.wait()
    return shown.decode()
