"""Fits functions and lines into the room that a row has left."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from profcore.formats.report.style import Style
from profcore.model.values import FrameKind
from profcore.views.functions import Function
from profcore.views.hotspots import Line
from profcore.views.names import short_names, short_paths
from profcore.views.own import package_of
from profcore.views.text import columns, head, import_path, printable, tail

_LEAST_NAME = 12
_PART = re.compile(r"(?:::|\.)(?=[^\W\d]|~)")
_NAMELESS_END = re.compile(r"(::(\{[^{}]*}|'\w+'|operator\(\)|call(_mut|_once)?|\$_\d+))*( #\d+)?$")


def _cut_name(name: str, room: int) -> str:
    """Namespaces and classes go first. The function's own name, before any closures, goes last."""
    end = _NAMELESS_END.search(name)
    starts = [
        0,
        *(part.end() for part in _PART.finditer(name, 0, end.start() if end else len(name))),
    ]
    start = next((i for i in starts if columns(name[i:]) <= room), starts[-1])
    return _cut_middle(name[start:], room)


def _cut_middle(text: str, room: int) -> str:
    if columns(text) <= room:
        return text
    return head(text, room - room // 3) + tail(text, room // 3 + 1)[1:]


def _cut_path(path: str, room: int) -> str:
    """Its folders go, the package's last. The file's name stays, even if that is too long."""
    first, *middle = parts = path.split("/")
    shorter = (f"{first}/…/{'/'.join(middle[i:])}" for i in range(1, len(middle)))
    return next((text for text in (path, *shorter) if columns(text) <= room), parts[-1])


class Captions:
    """Two functions never get the same text, however little room there is."""

    def __init__(
        self, functions: Collection[Function], style: Style, files: Iterable[str] = ()
    ) -> None:
        self._style = style
        self._names = {} if style.full_names else short_names(functions)
        self._paths = short_paths([*(f.path for f in functions if f.path), *files])
        self._owners: dict[tuple[str, str], Function] = {}
        self._lines: dict[str, Line] = {}

    def name(self, function: Function, room: int) -> str:
        """Alone."""
        return self._fitted(function, "", room)[0]

    def call(self, function: Function, room: int) -> str:
        """A library's function. One that is in no class says little without its package."""
        is_bare = function.kind is FrameKind.PYTHON and "." not in function.name
        package = is_bare and import_path(function.path or "") and package_of(function.path)
        name, place = self._fitted(function, f"({printable(package)})" if package else "", room)
        return f"{name} {place}".rstrip()

    def function(self, function: Function, room: int) -> str:
        place = function.place
        if place and function.path and function.kind is not FrameKind.KERNEL:
            place = self._paths[function.path] + (f":{function.line}" if function.line else "")
        return self._style.named(function.kind, *self._fitted(function, place, room))

    def line(self, line: Line, room: int) -> str:
        path = self._paths[line.file]
        text = _cut_middle(_cut_path(f"{path}:{line.number}", room), room)
        is_its_own = self._lines.setdefault(text, line) == line
        return text if is_its_own else f"{path}:{line.number}"

    def _fitted(self, function: Function, place: str, room: int) -> tuple[str, str]:
        name, number, mark = printable(self._names.get(function, function.name), 10**5), 1, ""
        cut = _cut_name if function.named and function.kind is not FrameKind.NOTE else _cut_middle
        while True:
            left = max(room - len(mark), _LEAST_NAME)
            where = _cut_path(place, left - columns(name) - 2)
            # The place goes before the function's own name is touched.
            beside = left - columns(where) - 2
            if where and beside >= _LEAST_NAME and "…" not in (text := cut(name, beside)):
                text += mark
            elif columns(name) <= beside:
                text = name + mark
            else:
                text, where = cut(name, left) + mark, ""
            if self._owners.setdefault((text, where), function) == function:
                return text, where
            number += 1
            mark = f" ({number})"
