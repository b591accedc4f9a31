"""What the two readers of DWARF share: their answers, and the limits on their processes."""

from __future__ import annotations

import os
import resource
import sys
from contextlib import suppress
from typing import NamedTuple

TIME_LIMIT = 60
"""In seconds, for a process that reads one file's DWARF."""


class Place(NamedTuple):
    """A function, and its line that runs or that calls the next place's function."""

    symbol: str
    file: str | None
    line: int | None

    @classmethod
    def of(cls, symbol: str, file: str | None, line: int) -> Place:
        """Thousands of addresses keep each text."""
        path = sys.intern(os.path.normpath(file)) if file else None
        return cls(sys.intern(symbol), path, line if path and line > 0 else None)


Places = tuple[Place, ...]
"""The outermost first. Each of the others is inlined into the one before it."""


class Unread(Exception):
    """Sound DWARF that cannot be read here. The message has the cause and the remedy."""


def restrain(pid: int) -> None:
    """It ends in time even as an orphan, leaves no core, and goes first if memory is short."""
    for limit, most in (resource.RLIMIT_CORE, 0), (resource.RLIMIT_CPU, TIME_LIMIT + 1):
        with suppress(OSError, ValueError):
            resource.prlimit(pid, limit, (most, most))
    with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb") as score:
        score.write(b"1000")
