"""Reads saved profiles."""

from __future__ import annotations

import os
import sys

from profcore.errors import FormatError
from profcore.formats.profcore.file import read_file, read_header
from profcore.formats.profcore.intervals import IntervalFile, files_in
from profcore.model.recount import recounted
from profcore.model.tables import Tables
from profcore.model.times import end_of, select_span
from profcore.model.values import ProfileInfo
from profcore.options.format_names import PARTIAL
from profcore.options.own_imports import own_imports
from profcore.options.times import Duration, Moment, TimeFilter
from profcore.profiles.intervals import latest_ns, read_intervals
from profcore.profiles.profile import Profile
from profcore.views.progress import Work, progress


def _read_spools(path: str | os.PathLike[str]) -> Tables:
    if sys.platform != "linux":
        raise FormatError(
            f"{os.fsdecode(path)} is a directory. A crashed run's spool can be read only on Linux: "
            "load it where it was recorded, and save it as a .profcore file"
        )
    with own_imports():
        from profcore.analyze.run import read_directory

        return read_directory(path)


def _existing(path: str | os.PathLike[str]) -> str:
    name = os.path.expanduser(os.fsdecode(path))
    if not os.path.exists(name) and os.path.isfile(name + PARTIAL):
        raise FormatError(
            f"{name!r} is not there, as its recording is still going or was killed: read "
            f"{name + PARTIAL!r}, which has it so far"
        )
    return name


def _interval_files(path: str) -> list[IntervalFile]:
    """Empty unless it is the directory of a continuous recording."""
    try:
        return files_in(path)
    except OSError:
        return []


def load_span(path: str | os.PathLike[str], times: TimeFilter, earlier_ns: int = 0) -> Profile:
    """With `earlier_ns`, the span lies that much before the one that `times` selects."""
    path = _existing(path)
    times.span(0)  # Any mistake in it is named before the long work.
    with progress(f"reading {path}") as work:
        profile = _read_span(path, times, earlier_ns, work)
        work.size = 0
    return profile


def _size(path: str) -> int:
    try:
        return os.path.getsize(path) if os.path.isfile(path) else 0
    except OSError:
        return 0


def _read_span(path: str, times: TimeFilter, earlier_ns: int, work: Work) -> Profile:
    if files := _interval_files(path):
        end_ns = latest_ns(path, files) if times.is_given else 0
    else:
        work.size, work.done = _size(path), 0
        tables = _read_spools(path) if os.path.isdir(path) else read_file(path)
        end_ns = end_of(tables)
    since_ns, until_ns = times.span(end_ns)
    if times.last is not None:  # Before the clock was set back, it showed later times.
        until_ns = min(until_ns, end_ns + 1)
    if earlier_ns:
        since_ns, until_ns = since_ns - earlier_ns, min(until_ns, end_ns) - earlier_ns
    if files:
        wanted = (f.name for f in files if f.end_ns > since_ns and f.start_ns < until_ns)
        work.size, work.done = sum(_size(os.path.join(path, name)) for name in wanted), 0
        tables = read_intervals(path, files, (since_ns, until_ns))
    return Profile._of(
        recounted(select_span(tables, since_ns, until_ns)) if times.is_given else tables
    )


def load(
    path: str | os.PathLike[str],
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    last: Duration | None = None,
) -> Profile:
    """Reads a `.profcore` file, a continuous recording's directory, or a crashed run's spool.

    The times are those of `Profile.filter`, and here spare it the files of other intervals. Raises
    FormatError for one that is missing, damaged or too new.
    """
    return load_span(path, TimeFilter(since, until, last))


def read_info(path: str | os.PathLike[str]) -> ProfileInfo:
    """The processes, libraries, windows and diagnostics of a file, without decoding a sample."""
    if files := _interval_files(path := _existing(path)):
        tables = read_intervals(path, files, TimeFilter().span(0), samples=False)
    else:
        tables = _read_spools(path) if os.path.isdir(path) else read_header(path)
    return ProfileInfo(tables.processes, tables.libraries, tables.windows, tables.diagnostics)
