"""What /proc says about this process's rights, and about its child."""

from __future__ import annotations

import os

_CAP_SYS_ADMIN, _CAP_PERFMON = 21, 38


def _text(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return file.read().decode("ascii", "replace")
    except OSError:
        return None


def _own_status(field: str) -> str:
    for line in (_text("/proc/thread-self/status") or "").splitlines():
        name, _, value = line.partition(":")
        if name == field:
            return value.strip()
    return "0"


def setting(name: str) -> str:
    """The value of the sysctl `kernel.<name>`."""
    return (_text(f"/proc/sys/kernel/{name}") or "unknown").strip()


def is_filtered() -> bool:
    """Whether a seccomp filter is in force, which may kill for a system call that it lacks."""
    return _own_status("Seccomp") != "0"


def may_see_kernel(perf_path: str) -> bool:
    """Whether asking for kernel stacks is worth a try."""
    if setting("perf_event_paranoid") in ("-1", "0", "1"):
        return True
    if int(_own_status("CapEff"), 16) & (1 << _CAP_SYS_ADMIN | 1 << _CAP_PERFMON):
        return True
    try:
        return bool(os.getxattr(perf_path, "security.capability"))
    except OSError:
        return False


def birth_tick(pid: int) -> str | None:
    """When a process started, which tells it from a later one with the same pid."""
    text = _text(f"/proc/{pid}/stat")
    return text.rpartition(")")[2].split()[19] if text else None


def thread_ids() -> set[int]:
    try:
        return set(map(int, os.listdir("/proc/self/task")))
    except OSError:
        return set()
