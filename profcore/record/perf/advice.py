"""Says what went wrong with perf, in its own words, and what would help."""

import _signal  # type: ignore[import-not-found]

from profcore.options import real
from profcore.options.private_modules import private_module
from profcore.options.real import posix
from profcore.record.perf import system

INSTALL = (
    "Install perf 5.10 or later: the package is linux-perf on Debian and conda-forge, "
    "linux-tools-$(uname -r) on Ubuntu, and perf on Fedora, Arch and Alpine."
)
_resource = private_module("resource")
_LOG_BYTES = 1 << 16
_MAX_WORDS = 500
_ROUTINE = (
    "Event ",
    "Events ",
    "[ perf record: Woken",
    "[ perf record: Captured",
    "WARNING: Ignored open failure",
    "WARNING: The use of --call-graph=dwarf may require",
)
_REFUSALS = ("perf_event_paranoid", "No permission", "not permitted", "Permission denied")


def log_lines(log_path: str, offset: int = 0) -> list[str]:
    """The last lines that perf printed, from `offset` on."""
    try:
        start = max(offset, real.stat(log_path).st_size - _LOG_BYTES)
        return real.fsdecode(real.read_part(log_path, start, _LOG_BYTES)).splitlines()
    except OSError:
        return []


def perfs_words(log_path: str, events: list[str]) -> str:
    lines = []
    for line in log_lines(log_path):
        if line.lstrip().startswith("Usage:"):
            break
        if line not in events and not line.startswith(_ROUTINE):
            lines.append(line)
    return " ".join(" ".join(lines).split())


def is_refusal(words: str) -> bool:
    return any(sign in words for sign in _REFUSALS)


def quote(words: str) -> str:
    if not words:
        return "It printed nothing."
    shown = words if len(words) <= _MAX_WORDS else f"{words[:_MAX_WORDS]}..."
    return f'It said: "{"".join(c if c.isprintable() else "?" for c in shown)}"'


def ending(status: int | None) -> str:
    if status is None:
        return "ended"
    if posix.WIFSIGNALED(status):
        number = posix.WTERMSIG(status)
        return f"was ended by signal {number} ({_signal.strsignal(number)})"
    return f"ended with status {posix.WEXITSTATUS(status)}"


def remedy(words: str, status: int | None = None) -> str:
    """What to do about a perf that would not start."""
    if "Too many" in words:
        return (
            "perf needs a descriptor for each thread, processor and event, and RLIMIT_NOFILE "
            f"is {_limit(_resource.RLIMIT_NOFILE)}: raise it with `ulimit -n`."
        )
    if "perf_event_mlock_kb" in words or "failed to mmap" in words:
        return (
            "perf's buffers are locked memory: "
            f"RLIMIT_MEMLOCK is {_limit(_resource.RLIMIT_MEMLOCK)}"
            f" and kernel.perf_event_mlock_kb is {system.setting('perf_event_mlock_kb')}. "
            "Raise one (`ulimit -l`), or ask for smaller buffers with perf_flags='-m 8'."
        )
    if "event syntax error" in words or "not supported" in words:
        return "Check the events in perf_flags against `perf list`."
    if "unknown option" in words or "unknown switch" in words:
        return "Check perf_flags against `perf record -h`; profcore needs perf 5.10 or later."
    if "not found for kernel" in words or "is not installed" in words:  # Ubuntu's, Debian 11's
        return INSTALL
    killed = (
        status is not None
        and posix.WIFSIGNALED(status)
        and posix.WTERMSIG(status) == _signal.SIGSYS
    )
    if killed or is_refusal(words) or "not implemented" in words or "sys_perf_event_open" in words:
        sandbox = "A seccomp filter is in force: it must allow perf_event_open. "
        return (sandbox if system.is_filtered() else "") + (
            f"kernel.perf_event_paranoid is {system.setting('perf_event_paranoid')}: "
            "perf needs 2 or less, or CAP_PERFMON."
        )
    return "See whether `perf record true` works here, and check perf_flags."


def _limit(which: int) -> str:
    soft, hard = (
        "unlimited" if n == _resource.RLIM_INFINITY else str(n) for n in _resource.getrlimit(which)
    )
    return soft if soft == hard else f"{soft} (hard limit {hard})"
