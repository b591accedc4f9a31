"""Users' names as text that is safe in a terminal and in any file."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from itertools import accumulate

MAX_NAME_LENGTH = 1000
WIDTH = 100
"""Of text that is not for a terminal."""

_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_INSTALLED = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/python3\.\d+t?)/")


def printable(text: str, limit: int = MAX_NAME_LENGTH) -> str:
    """Escapes controls and undecodable bytes, and cuts the middle out of what is too long."""
    text = _UNSAFE.sub(_escape, text)
    if len(text) <= limit:
        return text
    tail = limit // 3
    return f"{text[: limit - tail - 1]}…{text[-tail:]}"


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code - 0xDC00:02x}"
    return ascii(match[0])[1:-1]


def wrapped(message: str, indent: int, width: int = WIDTH) -> list[str]:
    """Printable lines. A path or a flag is broken only if no line could hold it."""
    text, room = printable(message, 2000), width - indent
    lines = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)
    return [" " * indent + line[i : i + room] for line in lines for i in range(0, len(line), room)]


def columns(text: str) -> int:
    """How many it takes in a terminal."""
    return len(text) if text.isascii() else sum(map(_columns_of, text))


def _columns_of(character: str) -> int:
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def head(text: str, room: int) -> str:
    """As much of its start as fits into so many columns, with a sign if that is not all."""
    if columns(text) <= room:
        return text
    ends = accumulate(map(_columns_of, text[: max(room, 0)]))
    return text[: sum(end < room for end in ends)] + "…"


def tail(text: str, room: int) -> str:
    return head(text[::-1], room)[::-1]


def is_installed(path: str) -> bool:
    """Whether a Python file belongs to the standard library or to an installed package."""
    return path.startswith("<frozen ") or _INSTALLED.match(path) is not None


def import_path(path: str) -> str | None:
    """The part by which an installed file is imported."""
    return path[installed.end() :] if (installed := _INSTALLED.match(path)) else None


def short_path(path: str) -> str:
    """An installed file as it is imported, and any other by its last part."""
    if imported := import_path(path):
        return imported
    folder, _, name = path.rpartition("/")
    return f"{folder.rpartition('/')[2]}/{name}" if folder and name.startswith("__") else name


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"
