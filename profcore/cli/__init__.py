"""The `profcore` command."""

from __future__ import annotations

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper

from profcore.cli.parser import parse
from profcore.errors import ProfcoreError
from profcore.record.stderr import say

_TROUBLE = 2
"""As for diff(1) and grep(1): 1 is a finding, such as a regression."""


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(str(message))
            return _run(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:
        _discard_output()
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except ProfcoreError as error:
        _complain(str(error))
    except OSError as error:
        _discard_output()
        target = repr(error.filename) if error.filename else "the output"
        _complain(f"cannot write {target}: {error.strerror or error}")
    except MemoryError:
        _complain("out of memory: select less of the profile, as with --window or --pid")
    return _TROUBLE


def _run(arguments: Sequence[str]) -> int:
    try:
        flags = parse(arguments)
        return int(flags.command(flags) or 0)
    finally:
        if sys.stdout:
            sys.stdout.flush()


def _complain(message: str) -> None:
    from profcore.views.text import printable

    say(printable(message, 2000))


def _discard_output() -> None:
    """Otherwise the interpreter would try to flush it again as it exits, and complain."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
