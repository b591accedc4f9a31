"""How far a sampled figure may be from the truth."""

import math

import pytest

KiB, MiB = 1 << 10, 1 << 20


def about(seconds, pieces=1):
    """CPU time that was burnt in `pieces` stretches: each end of one can be off by a tick."""
    return pytest.approx(seconds, abs=0.05 * seconds + 0.012 * pieces**0.5)


def about_wall(seconds, pieces=1):
    """Wall time: on a busy machine, the collector may see each end of a stretch late."""
    return pytest.approx(seconds, abs=0.1 * seconds + 0.05 * pieces**0.5)


def share_tolerance(share, samples):
    """Five standard deviations of a share that was estimated from `samples` samples."""
    return 5 * math.sqrt(share * (1 - share) / samples)


def about_bytes(size, interval=32 * KiB):
    """Five standard errors of small blocks, and room for what holds them, such as a list."""
    return pytest.approx(size, abs=5 * math.sqrt(size * interval) + 0.03 * size + 4 * interval)
