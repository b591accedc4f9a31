"""The true wall time of calls, to compare a profile with, however busy the machine is."""

import contextlib
import time
from collections import Counter

elapsed = Counter()


@contextlib.contextmanager
def timed(name):
    start = time.monotonic()
    try:
        yield
    finally:
        elapsed[name] += time.monotonic() - start
