"""The kernel's times of this process and its descendants, to compare with what was captured."""

from profcore.native import lib
from profcore.options import real
from profcore.options.private_modules import private_module
from profcore.options.real import posix, time
from profcore.record import procfs

RESOLUTION_NS = 20_000_000
"""In a shorter window, what the kernel counts for a child means nothing."""
_NS_PER_TICK = 1_000_000_000 // posix.sysconf("SC_CLK_TCK")
_FORKED_WITHOUT_EXEC = 0x40
_resource = private_module("resource")


def _children_of(pid: int) -> list[int]:
    lists = (procfs.read(f"{pid}/task/{tid}/children") for tid in procfs.thread_ids(pid))
    return [int(child) for listed in lists for child in listed.split()]


def _has_children() -> bool:
    try:
        posix.waitid(posix.P_ALL, 0, posix.WEXITED | posix.WNOHANG | posix.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def descendants() -> dict[int, int]:
    """Those that live, each with its parent. The reader and its keeper are not the program's."""
    parents, first_page = {}, lib.pc_control_first_page()
    pending = [real.getpid()] if _has_children() else []
    while pending:
        parent = pending.pop()
        for child in set(_children_of(parent)) - {first_page.keeper_pid if first_page else 0}:
            parents[child] = parent
            pending.append(child)
    return parents


def process_cpu_ns(pid: int) -> int:
    """With that of the children that it has reaped."""
    return sum(map(int, procfs.stat_fields(pid)[procfs.CPU_TIMES])) * _NS_PER_TICK


def process_start_ns(of_program: bool = False) -> int:
    """The time of day at which this process began, or 0 if that is unknown.

    With `of_program`, it is also 0 if the process runs the program of an older one.
    """
    fields = procfs.stat_fields("self")
    if len(fields) <= procfs.START_TICK or (
        of_program and int(fields[procfs.FLAGS]) & _FORKED_WITHOUT_EXEC
    ):
        return 0
    booted_ns = real.epoch_ns(time.CLOCK_BOOTTIME)
    return booted_ns + (int(fields[procfs.START_TICK]) + 1) * _NS_PER_TICK  # It was rounded down.


def reaped_ns() -> int:
    reaped = _resource.getrusage(_resource.RUSAGE_CHILDREN)
    return int((reaped.ru_utime + reaped.ru_stime) * 1e9)


def own_and_reaped_ns() -> int:
    return time.process_time_ns() + reaped_ns()


def descendants_cpu_ns() -> int:
    """Of those that were reaped, and of those that live."""
    return reaped_ns() + sum(map(process_cpu_ns, descendants()))
