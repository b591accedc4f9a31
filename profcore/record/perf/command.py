"""perf's command line and environment."""

from __future__ import annotations

import os
from typing import NamedTuple

from profcore.options.perf_flags import CLOCK_EVENT, parse_flags
from profcore.record.perf.child import ACK_FD, CONTROL_FD

_MANAGED = (
    *("--clockid=CLOCK_MONOTONIC", "--sample-identifier", "--buildid-mmap"),
    # Without these, stopping takes a second and copies libraries to ~/.debug.
    *("--no-buildid", "--no-buildid-cache", "--no-bpf-event"),
    *("--delay=-1", f"--control=fd:{CONTROL_FD},{ACK_FD}"),
)
# perf's default takes all the memory that a user may lock, which the sampler's events need too.
_RING_SIZE = "256K"
_PRIVILEGED_DWARF_RING_SIZE = "4M"


class Plan(NamedTuple):
    flags: tuple[str, ...]
    rate: int
    limit_mb: int
    kernel: bool
    """Whether to ask for kernel call chains."""
    parents: dict[int, int]
    """The descendants that already live and are to be recorded too, each with its parent."""


def find_perf() -> str | None:
    for directory in os.get_exec_path():
        path = os.path.join(directory, "perf")
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def arguments(plan: Plan, data_path: str) -> list[str]:
    """What follows `perf` on its command line."""
    flags, rate, limit_mb, kernel, parents = plan
    options = parse_flags(flags)
    given = dict(options)
    call_graph = "fp"
    words = []
    for name, value in options:
        if name == "no-call-graph" or (name == "call-graph" and value in ("no", "none")):
            call_graph = ""
        elif name == "call-graph":
            call_graph = value or "fp"
        elif name != "g":
            dashes = "-" if len(name) == 1 else "--"
            words.append(f"{dashes}{name}" if value is None else f"{dashes}{name}={value}")

    # Just off a round rate, so as not to run in step with the kernel's tick or the sampler.
    frequency = given.get("freq") or str(rate - 1 if rate >= 100 else rate)
    if "freq" not in given and "count" not in given:
        words.append(f"--freq={frequency}")
    own_rate = f",freq={frequency}" if frequency.isdecimal() else ""
    words.append(f"--event=cpu-clock/name={CLOCK_EVENT}{own_rate}/")

    if call_graph:
        words.append(f"--call-graph={call_graph}")
        if not kernel:
            words.append("--user-callchains")
    if "user-regs" not in given and not call_graph.startswith("dwarf"):
        # These tell from where the kernel was entered, and for what.
        is_arm = os.uname().machine == "aarch64"
        words.append("--user-regs=pc,sp,x8,x2" if is_arm else "--user-regs=ip,sp,di,dx")
    if "mmap-pages" not in given:
        if not call_graph.startswith("dwarf"):
            words.append(f"--mmap-pages={_RING_SIZE}")
        elif os.geteuid() == 0 and kernel:
            words.append(f"--mmap-pages={_PRIVILEGED_DWARF_RING_SIZE}")
    if "max-size" not in given:
        words.append(f"--max-size={limit_mb}M")
    pids = ",".join(map(str, (os.getpid(), *parents)))
    return ["record", *words, *_MANAGED, f"--pid={pids}", f"--output={data_path}"]


def environment() -> dict[str, str]:
    """The program's, less what would make perf join the run, read a configuration or translate."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PROFCORE", "_PROFCORE", "DEBUGINFOD"))
    }
    return {**inherited, "PERF_CONFIG": os.devnull, "LC_ALL": "C"}
