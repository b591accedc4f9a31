"""Colour and progress, for a terminal only."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import TextIO

from profcore.views.text import printable

_PATIENCE_SECONDS = 0.5
_ERASE_LINE = "\r\x1b[K"


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def wants_color() -> bool:
    return is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")


@contextmanager
def progress(step: str) -> Iterator[SimpleNamespace]:
    """Shows the current `step` and the time on stderr, once the work has proved to be long."""
    state, done, start = SimpleNamespace(step=step), threading.Event(), time.monotonic()

    def show() -> None:
        if done.wait(_PATIENCE_SECONDS):
            return
        with suppress(OSError):
            while not done.is_set():
                # A line that wraps could not be erased.
                width = max((os.get_terminal_size(2).columns or 80) - 12, 10)
                line = f"{printable(state.step, width)} ({time.monotonic() - start:.0f} s)"
                print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
                done.wait(_PATIENCE_SECONDS)
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    if is_terminal(sys.stderr):
        thread.start()
    try:
        yield state
    finally:
        done.set()
        if thread.is_alive():
            thread.join()
