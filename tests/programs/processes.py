"""Looks at processes and waits for them. Both tests and the programs that they run use it."""

import os
import time

PATIENCE = 100
"""Seconds. Only a fault makes a test wait that long."""


def wait_until(holds, complaint="it never happened"):
    deadline, pause = time.monotonic() + PATIENCE, 0.001
    while not holds():
        assert time.monotonic() < deadline, complaint
        time.sleep(pause := min(2 * pause, 0.1))


def stat_fields(pid):
    """From the state on, or None for a process that is gone."""
    try:
        with open(f"/proc/{pid}/stat", errors="replace") as file:
            return file.read().rpartition(")")[2].split()
    except OSError:
        return None


def has_ended(pid):
    return (stat_fields(pid) or "Z")[0] == "Z"


def children():
    """Zombies too."""
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return [pid for pid in pids if (stat_fields(pid) or "??")[1] == str(os.getpid())]


def descriptors():
    return len(os.listdir("/proc/self/fd"))
