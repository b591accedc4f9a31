"""From a line of the C file that Cython wrote to the line that it was made from."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from profcore.symbols.builds import Build
from profcore.symbols.files import UnusableFile

C_FILES = (".c", ".cc", ".cpp", ".cxx", ".h")
_LARGEST_FILE = 64 << 20
_POSITION = re.compile(rb' */\* "(.+)":(\d+)')
_DEFINITION = re.compile(rb"(?!static .*;)(?=\w).*?\b(__pyx_\w+)\((?!.*;)")
_HELPER = re.compile(r"__[Pp]yx_(?!U?(pw|pf|f|gb)_|lambda_|fuse_)")
_MAPPING = re.compile(rb'<LineNumber c_linenos="([\d ]+)" src_path="([^"]+)" src_lineno="(\d+)"')
_C_FILE = re.compile(rb'<Module [^>]*c_filename="([^"]+)"')

Position = tuple[str, int]


def is_helper(c_name: str) -> bool:
    """Whether Cython wrote it without a position of its own."""
    return bool(_HELPER.match(c_name))


class CythonLines:
    """Empty unless what it reads is older than the library."""

    def __init__(self, c_file: str, build: Build) -> None:
        self.build = build
        """With the time at which Cython ran, which the sources must be older than."""
        self._c_file = c_file
        self._starts: list[int] = []
        self._spans: list[tuple[str | None, Position | None]] = []
        """From each start on: the C function, if that is known, and the position."""
        self._paths: dict[bytes, str] = {}
        for read in (self._read_comments, self._read_debugger_file):
            with suppress(OSError, ValueError, UnusableFile):
                read(build)
            if any(position for _, position in self._spans):
                return
            self._starts, self._spans = [], []

    @property
    def size(self) -> int:
        return 200 * len(self._starts)

    def position(self, function: str, line: int) -> Position | None:
        index = bisect_right(self._starts, line) - 1
        holder, position = self._spans[index] if index >= 0 else (None, None)
        return position if holder in (None, function.partition(".")[0]) else None

    def _add(self, line: int, function: str | None, position: Position | None) -> None:
        self._starts.append(line)
        self._spans.append((function, position))

    def _read_comments(self, build: Build) -> None:
        content, status = build.read_source(self._c_file, _LARGEST_FILE)
        function, position = "", None
        for number, text in enumerate(content.split(b"\n"), 1):
            if found := _POSITION.match(text):
                position = self._path(found[1]), int(found[2])
            elif found := _DEFINITION.match(text):
                function = found[1].decode()
                position = None if is_helper(function) else position
            else:
                continue
            self._add(number, function, position)
        self.build = build.not_after(status)

    def _path(self, name: bytes) -> str:
        """It is relative to some folder above the C file, which may be in a build directory."""
        if name not in self._paths:
            text = os.fsdecode(name)
            paths = (str(folder / text) for folder in PurePath(self._c_file).parents)
            found = (path for path in paths if os.path.isfile(self.build.root + path))
            self._paths[name] = next(found, text)
        return self._paths[name]

    def _debugger_files(self) -> Iterator[str]:
        module = PurePath(self._c_file).stem
        for folder in (f"{parent}/cython_debug" for parent in PurePath(self._c_file).parents):
            with suppress(OSError):
                for name in os.listdir(self.build.root + folder):
                    if name.endswith((f"_info_{module}", f".{module}")):
                        yield f"{folder}/{name}"

    def _read_debugger_file(self, build: Build) -> None:
        """What `gdb_debug=True` leaves, for a C file that is gone or has no comments."""
        from html import unescape

        for path in self._debugger_files():
            content, status = build.read_source(path, _LARGEST_FILE)
            described = _C_FILE.search(content)
            if not described or unescape(os.fsdecode(described[1])) != self._c_file:
                continue
            positions: dict[int, Position | None] = {}
            for numbers, file, line in _MAPPING.findall(content):
                position = unescape(os.fsdecode(file)), int(line)
                positions |= dict.fromkeys(map(int, numbers.split()), position)
            for number in sorted({*positions, *(number + 1 for number in positions)}):
                if positions.get(number) != positions.get(number - 1):
                    self._add(number, None, positions.get(number))
            self.build = build.not_after(status)
            return
