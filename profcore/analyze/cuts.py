"""Divides a span of time into parts that fit in memory."""

from __future__ import annotations

from collections.abc import Iterable

from profcore.spool import layout
from profcore.spool.file import Spool


def cuts(spools: Iterable[Spool], since_ns: int, until_ns: int, samples: int) -> list[int]:
    """Times inside the span. A part takes about the memory of that many samples, in all spools."""
    found, size, last_ns = [], 0, since_ns
    for time_ns, more in sorted(m for spool in spools for m in spool.marks(since_ns, until_ns)):
        size += more
        if size > samples * layout.SAMPLE.size and time_ns > last_ns:
            found.append(last_ns := time_ns)
            size = 0
    return found
