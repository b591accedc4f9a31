"""The source around each sampled line, as the recording process can see it."""

from __future__ import annotations

import linecache
import os
import tokenize
from collections import defaultdict
from collections.abc import Iterable

from profcore.model import Frame, FrameKind

_CONTEXT_LINES = 3
_DECORATOR_LINES = 30
_LARGEST_FILE = 8 << 20
_LONGEST_LINE = 500


def _lines_of(path: str, unchanged_since_ns: int) -> list[str]:
    # Notebooks keep their cells only here, with no time.
    cached = linecache.cache.get(path, ())
    if len(cached) == 4 and cached[1] is None:
        return list(cached[2])
    try:
        if not os.path.isfile(path):
            return []
        status = os.stat(path)
        if status.st_size > _LARGEST_FILE or status.st_mtime_ns > unchanged_since_ns:
            return []
        with tokenize.open(path) as file:
            return file.readlines()
    except (OSError, ValueError, SyntaxError, LookupError):
        return []


def _is_defined_there(frame: Frame, lines: list[str]) -> bool:
    """Guards against a file that was edited after it was imported."""
    name, first = frame.name.rpartition(".")[2], (frame.first_line or 1) - 1
    return name.startswith("<") or any(name in x for x in lines[first : first + _DECORATOR_LINES])


def capture(frames: Iterable[Frame], unchanged_since_ns: int) -> dict[str, dict[int, str]]:
    by_file: dict[str, list[Frame]] = defaultdict(list)
    for frame in frames:
        if frame.kind is FrameKind.PYTHON and frame.file and frame.line:
            by_file[frame.file].append(frame)
    sources = {}
    for path, sampled in by_file.items():
        lines = _lines_of(path, unchanged_since_ns)
        wanted: set[int] = set()
        for frame in sampled:
            if frame.line and _is_defined_there(frame, lines):
                wanted.update(range(frame.line - _CONTEXT_LINES, frame.line + _CONTEXT_LINES + 1))
                wanted.add(frame.first_line or 0)
        numbers = sorted(number for number in wanted if 1 <= number <= len(lines))
        if numbers:
            sources[path] = {n: lines[n - 1].rstrip()[:_LONGEST_LINE] for n in numbers}
    return sources
