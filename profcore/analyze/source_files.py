"""Finds the text that a Python frame's file name stands for now."""

from __future__ import annotations

import linecache
import marshal
import os
import re
import stat
import struct
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path
from types import CodeType
from typing import NamedTuple

LARGEST_FILE = 2 << 20
_CELL = re.compile(r"ipython-input-|/ipykernel_\d+/")
_NEVER = 1 << 63


class SourceFile(NamedTuple):
    content: bytes | str
    changed_ns: int
    """When the name last came to stand for other bytes. Unlike mtime, no copy can set this back."""
    is_private: bool = False
    is_cell: bool = False
    """A notebook names a cell by a hash of its text, so the name alone proves the text."""


def _last_change_ns(path: Path, status: os.stat_result) -> int:
    """A deployment may point a link at another release, whose files are old."""
    links = (part.lstat() for part in (path, *path.parents) if part.is_symlink())
    return max(each.st_ctime_ns for each in (status, *links))


def _read_member(archive: Path, member: Path) -> bytes | None:
    import zipfile

    with zipfile.ZipFile(archive) as opened:
        info = opened.getinfo(member.as_posix())
        return opened.read(info) if info.file_size <= LARGEST_FILE else None


def cached_code(name: str, file: SourceFile, optimize: int) -> CodeType | None:
    """That of the `.pyc`, if it was written after the file last changed. It saves compiling."""
    try:
        cache = Path(cache_from_source(name, optimization=optimize or ""))
        status, data = os.stat(name), cache.read_bytes()
        is_fresh = status.st_ctime_ns <= file.changed_ns < cache.stat().st_mtime_ns
    except (OSError, ValueError):
        return None
    header = MAGIC_NUMBER + struct.pack("<3I", 0, int(status.st_mtime) % 2**32, status.st_size)
    return marshal.loads(data[len(header) :]) if is_fresh and data.startswith(header) else None


def read(name: str) -> SourceFile | None:
    """From a file, a zip archive or `linecache`. Raises what reading those raises."""
    cached = linecache.cache.get(name, ())
    text = "".join(cached[2]) if len(cached) == 4 and cached[1] is None else None
    if text is not None and _CELL.search(name):
        return SourceFile(text, 0, is_cell=True)
    path = Path(name)
    holder = next(filter(os.path.isfile, (path, *path.parents)), None)
    if holder is None:
        return None if text is None else SourceFile(text, _NEVER)
    if holder != path:
        content = _read_member(holder, path.relative_to(holder))
    else:
        content = path.read_bytes() if path.stat().st_size <= LARGEST_FILE else None
    status = holder.stat()  # After the reading, so that it shows a change in the middle of it.
    if content is None:
        return None
    return SourceFile(content, _last_change_ns(holder, status), not status.st_mode & stat.S_IROTH)
