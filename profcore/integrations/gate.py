"""Explicit requests to profile: they open the gate, unless `PROFCORE=0` holds it shut."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from profcore.options import config
from profcore.record.stderr import say


def is_overridden(request: str) -> bool:
    """Whether `PROFCORE=0` forbids `request`, which one line on stderr then says."""
    if config.read_gate() is not config.OFF:
        return False
    say(f"PROFCORE={os.environ['PROFCORE'].strip()} overrides {request}: nothing is recorded")
    return True


@contextmanager
def opened_gate() -> Iterator[None]:
    """Through the variable, so that child processes find it open too."""
    if config.read_gate() is not config.UNSET:
        yield
        return
    try:
        from profcore.record.host.environment import set_variable
    except ImportError:  # Nothing can be recorded here.
        yield
        return
    before = os.environ.get("PROFCORE")
    set_variable("PROFCORE", "1")
    try:
        yield
    finally:
        set_variable("PROFCORE", before)
