"""What /proc says about this process's rights."""

from profcore.options import real
from profcore.record import procfs

_CAP_SYS_ADMIN, _CAP_PERFMON = 21, 38


def _own_status(field: str) -> str:
    for line in procfs.read("thread-self/status").decode("ascii", "replace").splitlines():
        name, _, value = line.partition(":")
        if name == field:
            return value.strip()
    return "0"


def setting(name: str) -> str:
    """The value of the sysctl `kernel.<name>`."""
    return procfs.read(f"sys/kernel/{name}").decode("ascii", "replace").strip() or "unknown"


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
        return bool(real.posix.getxattr(perf_path, "security.capability"))
    except OSError:
        return False
