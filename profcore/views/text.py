"""Users' names as text that is safe in a terminal and in any file."""

from __future__ import annotations

import re
import textwrap

MAX_NAME_LENGTH = 1000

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


def wrapped(message: str, indent: int) -> list[str]:
    """Printable lines of 100 columns. A path or a flag is never broken."""
    text = printable(message, 2000)
    lines = textwrap.wrap(text, 100 - indent, break_long_words=False, break_on_hyphens=False)
    return [" " * indent + line for line in lines]


def is_installed(path: str) -> bool:
    """Whether a Python file belongs to the standard library or to an installed package."""
    return path.startswith("<frozen ") or _INSTALLED.match(path) is not None


def short_path(path: str) -> str:
    """An installed file as it is imported, and any other by its last part."""
    if installed := _INSTALLED.match(path):
        return path[installed.end() :]
    folder, _, name = path.rpartition("/")
    return f"{folder.rpartition('/')[2]}/{name}" if folder and name.startswith("__") else name


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"
