"""The directory of a continuous recording: a file for each interval, whose name tells of it."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from attrs import evolve

from profcore.model.values import Window

_NAME = re.compile(r"(.+)-(\d{8}T\d{6}Z)-(\d+)s-([0-9a-f]{12})-(\d+)\.profcore")


class IntervalFile(NamedTuple):
    name: str
    service: str
    start_ns: int
    end_ns: int
    """In whole seconds, rounded outward."""
    recording: str
    """The files of one recording number their processes alike."""
    number: int


def file_name(service: str, start_ns: int, end_ns: int, group: int, number: int) -> str:
    """`service` is harmless in a path."""
    start, seconds = max(start_ns // 10**9, 0), max(-((start_ns - end_ns) // 10**9), 0)
    when = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(start))
    return f"{service}-{when}-{seconds}s-{group % 16**12:012x}-{number}.profcore"


def parse_name(name: str) -> IntervalFile | None:
    if not (found := _NAME.fullmatch(name)):
        return None
    service, when, seconds, recording, number = found.groups()
    try:
        start_ns = int(datetime.fromisoformat(when).timestamp()) * 10**9
    except ValueError:
        return None
    return IntervalFile(
        name, service, start_ns, start_ns + (int(seconds) + 1) * 10**9, recording, int(number)
    )


def files_in(directory: str) -> list[IntervalFile]:
    return [file for file in map(parse_name, os.listdir(directory)) if file]


def by_recording(files: Iterable[IntervalFile]) -> list[list[IntervalFile]]:
    """Each in the order in which it was written, which a step of the clock does not change."""
    recording = attrgetter("service", "recording")
    ordered = sorted(files, key=lambda file: (recording(file), file.number))
    return sorted(
        (list(own) for _, own in groupby(ordered, recording)), key=lambda f: f[0].start_ns
    )


def joined_windows(windows: Iterable[Window]) -> tuple[Window, ...]:
    """Each file has its own part of a window. They come in order of start."""
    joined: list[Window] = []
    by_end: dict[tuple[object, ...], int] = {}
    for w in windows:
        kind = w.process.id, w.name, w.mode, w.memory, w.tid, w.task_scope
        place = by_end.pop((*kind, w.start_ns), len(joined))
        joined[place : place + 1] = [
            evolve(w, start_ns=joined[place].start_ns) if joined[place:] else w
        ]
        by_end[*kind, w.end_ns] = place
    return tuple(joined)
