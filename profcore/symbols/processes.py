"""Finds the root directory of a process, which leads to its files only while it lives."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from glob import iglob
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from profcore.options import real

_START_TIME = 19  # in /proc/PID/stat, counted from the field after the name


class ProcessView(NamedTuple):
    pid: int
    """In its own pid namespace."""
    root: str = ""
    """What to put before its paths. Empty if they mean the same here, or if nothing is known."""


def _view(entry: str) -> ProcessView:
    proc = f"/proc/{entry}"
    pids = re.search(rb"\nNSpid:.*\t(\d+)\n", Path(proc, "status").read_bytes())
    same = all(os.path.samefile(f"{proc}/{n}", f"/proc/self/{n}") for n in ("ns/mnt", "root"))
    return ProcessView(int(pids[1] if pids else entry), "" if same else f"{proc}/root")


def find_by_time(pid: int, alive_ns: int) -> ProcessView | None:
    """The process that had `pid` at that time of day. One that started later has reused it."""
    with suppress(OSError, LookupError):
        ticks = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[_START_TIME])
        booted_ns = real.epoch_ns(time.CLOCK_BOOTTIME)
        if booted_ns + ticks * 10**9 // os.sysconf("SC_CLK_TCK") <= alive_ns:
            return _view(str(pid))
    return None


def find_by_mapping(own_pid: int, file_name: str) -> ProcessView | None:
    """The process that maps that file and knows itself by `own_pid`, in any pid namespace."""
    for entry in chain([str(own_pid)], map(os.path.basename, iglob("/proc/[0-9]*"))):
        with suppress(OSError):
            view, maps = _view(entry), Path(f"/proc/{entry}/maps")
            if view.pid == own_pid and os.fsencode(file_name) in maps.read_bytes():
                return view
    return None
