"""Reads /proc. What cannot be read is empty."""

from profcore.options import real

# Positions in `stat_fields`.
FLAGS, CPU_TIMES, THREAD_COUNT, START_TICK = 6, slice(11, 15), 17, 19


def read(path: str) -> bytes:
    try:
        return real.read_file(f"/proc/{path}")
    except OSError:
        return b""


def stat_fields(pid: int | str) -> list[bytes]:
    """Those after the process's name, which may hold spaces."""
    return read(f"{pid}/stat").rpartition(b")")[2].split()


def stat_number(pid: int | str, position: int) -> int | None:
    fields = stat_fields(pid)
    return int(fields[position]) if position < len(fields) else None


def thread_ids(pid: int | str = "self") -> set[int]:
    try:
        return set(map(int, real.listdir(f"/proc/{pid}/task")))
    except OSError:
        return set()
