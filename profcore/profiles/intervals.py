"""Reads the directory of a continuous recording as one profile."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from attrs import evolve

from profcore.errors import FormatError
from profcore.formats.profcore.file import read_files, read_header
from profcore.formats.profcore.intervals import IntervalFile, by_recording, joined_windows
from profcore.model.context import as_pairs
from profcore.model.tables import Tables
from profcore.model.times import end_of
from profcore.profiles.merge import merge_tables


def latest_ns(directory: str, files: Sequence[IntervalFile]) -> int:
    """The end of the interval that was written last, which the names tell only to a second."""
    latest = 0
    for own in sorted(by_recording(files), key=lambda own: -own[-1].end_ns):
        for file in reversed(own) if own[-1].end_ns > latest else ():
            with suppress(FormatError):
                latest = max(latest, end_of(read_header(os.path.join(directory, file.name))))
                break
    return latest


def _with_service(tables: Tables, service: str) -> Tables:
    contexts = [
        evolve(c, pairs=as_pairs({"service": service, **dict(c.pairs)})) for c in tables.contexts
    ]
    return evolve(tables, contexts=contexts)


def read_intervals(
    directory: str, files: Sequence[IntervalFile], span: tuple[int, int], *, samples: bool = True
) -> Tables:
    """Of `files`, it opens those that touch the span. Several services get a label each."""
    is_shared = len({file.service for file in files}) > 1

    def read(own: list[IntervalFile]) -> Tables:
        tables = read_files([os.path.join(directory, file.name) for file in own], samples=samples)
        tables = evolve(tables, windows=joined_windows(tables.windows))
        return _with_service(tables, own[0].service) if is_shared else tables

    recordings = by_recording(f for f in files if f.end_ns > span[0] and f.start_ns < span[1])
    return read(recordings[0]) if len(recordings) == 1 else merge_tables(map(read, recordings))
