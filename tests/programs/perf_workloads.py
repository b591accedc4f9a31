"""What the scripts of the perf tests do."""

import mmap
import time

from work import hand_over

import profcore


def start(name=None, **options):
    assert profcore.start_profiling(name, enabled=True, perf=True, **options)


def window(name=None, **options):
    return profcore.profile(name, enabled=True, perf=True, **options)


def stop(name="profile"):
    hand_over(**{name: profcore.stop_profiling()})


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
