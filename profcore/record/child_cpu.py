"""The kernel's times of this process and its descendants, to compare with what was captured."""

from __future__ import annotations

import os
import resource
import time
from io import FileIO

from profcore.record import clock

RESOLUTION_NS = 20_000_000
"""In a shorter window, what the kernel counts for a child means nothing."""
_NS_PER_TICK = 1_000_000_000 // os.sysconf("SC_CLK_TCK")
_TIMES = slice(11, 15)  # utime, stime, cutime and cstime, counted from the field after the name
_FLAGS, _START = 6, 19
_FORKED_WITHOUT_EXEC = 0x40


def _read(path: str) -> bytes:
    try:
        with FileIO(path) as file:  # A test may have put a mock in the place of `open`.
            return file.read()
    except OSError:
        return b""


def _children_of(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    lists = (_read(f"/proc/{pid}/task/{tid}/children") for tid in threads)
    return [int(child) for listed in lists for child in listed.split()]


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def descendants() -> dict[int, int]:
    """Those that live, each with its parent."""
    parents = {}
    pending = [os.getpid()] if _has_children() else []
    while pending:
        parent = pending.pop()
        for child in _children_of(parent):
            parents[child] = parent
            pending.append(child)
    return parents


def _stat_fields(pid: int | str) -> list[bytes]:
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def process_cpu_ns(pid: int) -> int:
    """With that of the children that it has reaped."""
    return sum(map(int, _stat_fields(pid)[_TIMES])) * _NS_PER_TICK


def program_start_ns() -> int:
    """The time of day at which this process began, or 0 if it runs the program of an older one."""
    fields = _stat_fields("self")
    if len(fields) <= _START or int(fields[_FLAGS]) & _FORKED_WITHOUT_EXEC:
        return 0
    booted_ns = clock.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return booted_ns + (int(fields[_START]) + 1) * _NS_PER_TICK  # The kernel rounds it down.


def _reaped_ns() -> int:
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    return int((reaped.ru_utime + reaped.ru_stime) * 1e9)


def own_and_reaped_ns() -> int:
    return time.process_time_ns() + _reaped_ns()


def descendants_cpu_ns() -> int:
    """Of those that were reaped, and of those that live."""
    return _reaped_ns() + sum(map(process_cpu_ns, descendants()))
