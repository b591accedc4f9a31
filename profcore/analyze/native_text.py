"""The text of sampled lines of the user's native code, from files that are older than the build."""

from __future__ import annotations

import re
from collections import defaultdict

from attrs import evolve

from profcore.analyze.source_files import LARGEST_FILE
from profcore.analyze.source_text import LONGEST_LINE
from profcore.model.tables import Tables
from profcore.model.trim import sampled_frames
from profcore.symbols import NativeFrames
from profcore.symbols.builds import Build
from profcore.symbols.files import UnusableFile
from profcore.symbols.origins import Origin, origin_of
from profcore.views.own import is_borrowed

_SOURCE = re.compile(
    r"\.([ch](c|h|pp|xx|\+\+)?|in[cl]|[it]pp|tcc|cuh?|s|rs|zig|go|f(or|\d\d)?|pyx?|px[di])$", re.I
)
"""A library can name any file as its source, also one of secrets."""
_OTHERS_READ = 0o004


def _read(file: str, builds: set[Build | None]) -> tuple[list[bytes], bool]:
    """Its lines, or none, and whether it is private."""
    try:
        read = [build.read_source(file, LARGEST_FILE) for build in builds if build]
    except (OSError, ValueError, UnusableFile):
        return [], False
    if None in builds or len({content for content, _ in read}) > 1:
        return [], False
    return read[0][0].split(b"\n"), any(not status.st_mode & _OTHERS_READ for _, status in read)


def with_native_text(tables: Tables, native: NativeFrames, unproved: dict[str, set[int]]) -> Tables:
    """For the frames that no earlier call has seen. `unproved` gains the lines that have none."""
    numbers: dict[str, set[int]] = defaultdict(set)
    builds: dict[str, set[Build | None]] = defaultdict(set)
    for index in list(native.unread):
        frame = tables.frames[index]
        is_source = _SOURCE.search(frame.file or "")
        # An installed library's time is that of its installation, which proves nothing.
        if not is_source or is_borrowed(frame) or origin_of(frame.library or "") is not Origin.OWN:
            del native.unread[index]
    for index in native.unread.keys() & sampled_frames(tables) if native.unread else ():
        frame = tables.frames[index]
        assert frame.file and frame.line
        numbers[frame.file].add(frame.line)
        builds[frame.file] |= native.unread.pop(index)
    sources, private = dict(tables.sources), set(tables.private_sources)
    for file, wanted in numbers.items():
        lines, is_private = _read(file, builds[file])
        texts = {
            number: lines[number - 1].decode(errors="replace").rstrip()[:LONGEST_LINE]
            for number in sorted(wanted)
            if number <= len(lines)
        }
        if missing := wanted - texts.keys():
            unproved.setdefault(file, set()).update(missing)
        if texts:
            sources[file] = {**sources.get(file, {}), **texts}
            private |= {file} if is_private else set()
    return evolve(tables, sources=sources, private_sources=frozenset(private))
