"""What the scripts of these tests do and look at."""

import mmap
import os
import time
from pathlib import Path

import profcore


def start(name=None, **options):
    assert profcore.start_profiling(name, enabled=True, perf=True, **options)


def window(name=None, **options):
    return profcore.profile(name, enabled=True, perf=True, **options)


def save(profile, name="profile"):
    profile.save(f"{name}.profcore")


def stop(name="profile"):
    save(profcore.stop_profiling(), name)


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def read_zero(seconds, size=1 << 18):
    buffer = bytearray(size)
    end = time.thread_time() + seconds
    with open("/dev/zero", "rb", buffering=0) as zero:
        while time.thread_time() < end:
            zero.readinto(buffer)


def touch_pages(count):
    with mmap.mmap(-1, count * mmap.PAGESIZE) as memory:
        for page in range(count):
            memory[page * mmap.PAGESIZE] = 1


def stat_fields(pid):
    """From the state on, or None for a process that is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None


def children():
    """Zombies too."""
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return [pid for pid in pids if (stat_fields(pid) or "??")[1] == str(os.getpid())]


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def has_ended(pid):
    return (stat_fields(pid) or "Z")[0] == "Z"
