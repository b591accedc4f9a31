"""Reads what `profcore.record.perf.supervisor` wrote into a spool about its perf children."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from profcore.spool.file import Spool

_OPEN_ENDED = 1 << 62


class FileInfo(NamedTuple):
    file: str
    events: list[str]
    wants_kernel: bool
    parents: list[list[int]]
    """The pid and parent of each descendant that lived before perf."""
    doubtful_tids: list[int]
    tick_ns: int
    """The most CPU time that a thread can spend in the kernel before it is due a sample."""
    boot_id: str
    paranoia: str


class Span(NamedTuple):
    """A time during which windows wanted perf."""

    start_ns: int
    end_ns: int
    file: FileInfo | None
    problems: list[tuple[str, str]]
    """The code and message of each."""


def _between(spool: Spool, kind: str, field: str, low: int, high: int) -> list[dict[str, Any]]:
    entries, key = spool.metadata.get(kind, []), itemgetter(field)
    return entries[bisect_left(entries, low, key=key) : bisect_right(entries, high, key=key)]


def spans(spool: Spool, start_ns: int, end_ns: int) -> Iterator[Span]:
    """Those that touch the given time."""
    starts, files = spool.metadata["perf-span"], spool.metadata["perf-file"]
    first = max(bisect_right(starts, start_ns, key=itemgetter("start_ns")) - 1, 0)
    for start in starts[first : bisect_right(starts, end_ns, key=itemgetter("start_ns"))]:
        number = start["span"]
        ends, ons, problems = (
            _between(spool, kind, "span", number, number)
            for kind in ("perf-end", "perf-on", "perf-problem")
        )
        latest = bisect_right(files, number, key=itemgetter("span")) - 1
        file = None
        if ons and latest >= 0 and files[latest]["file"] == ons[0]["file"]:
            file = FileInfo._make(files[latest][field] for field in FileInfo._fields)
        yield Span(
            start["start_ns"],
            ends[0]["end_ns"] if ends else _OPEN_ENDED,
            file,
            [(problem["code"], problem["message"]) for problem in problems],
        )


def perf_cpu_ns(spool: Spool, start_ns: int, end_ns: int) -> int:
    """What the spool's perf children used themselves."""
    used = _between(spool, "perf-cpu", "time_ns", start_ns + 1, end_ns)
    return sum(entry["cpu_ns"] for entry in used)


def perf_processes(spool: Spool) -> list[tuple[int, int]]:
    """The pid of each of its perf children, and a time at which that lived."""
    return [(entry["pid"], entry["time_ns"]) for entry in spool.metadata["perf-process"]]
