"""The CPU time of all descendants by the kernel's count, to compare with what was captured."""

from __future__ import annotations

import os
import resource
from io import FileIO

_NS_PER_TICK = 1_000_000_000 // os.sysconf("SC_CLK_TCK")
_TIMES = slice(11, 15)  # utime, stime, cutime and cstime, counted from the field after the name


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


def process_cpu_ns(pid: int) -> int:
    """With that of the children that it has reaped."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return sum(map(int, fields[_TIMES])) * _NS_PER_TICK


def descendants_cpu_ns() -> int:
    """Of those that were reaped, and of those that live."""
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    total_ns = int((reaped.ru_utime + reaped.ru_stime) * 1e9)
    return total_ns + sum(map(process_cpu_ns, descendants()))
