"""What the programs that tests run have in common."""

import ctypes
import os
import pickle
import time

from processes import has_ended, wait_until

__all__ = ["burn", "burn_a", "burn_b", "burn_child", "hand_over", "helper", "host", "reader_pid"]


def burn(seconds):
    """Spins in Python for that much of the thread's CPU time."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(2000):
            pass


def burn_a(seconds):
    burn(seconds)


def burn_b(seconds):
    burn(seconds)


def burn_child(seconds):
    burn(seconds)
    return os.getpid()


def helper():
    """The library compiled from helper.c. Its functions release the GIL."""
    return ctypes.CDLL(os.environ["TEST_HELPER"])


def host():
    """The library compiled from system/safety/host.cc, for the tests there."""
    return ctypes.CDLL(os.environ["TEST_HOST"])


def reader_pid():
    """Waits until the reader is at work, and has seen all that was so before."""
    from profcore.native import lib

    page = lib.pc_control_first_page()
    wait_until(lambda: page.reader_pid and not has_ended(page.reader_pid))
    rounds = page.reader_rounds
    wait_until(lambda: lib.pc_mailbox_ring() or page.reader_rounds > rounds + 1)
    return page.reader_pid


def hand_over(**values):
    """Gives values, profiles too, to the test that runs this program."""
    with open(os.environ["TEST_VALUES"], "ab") as file:
        file.write(pickle.dumps(values))
