"""Names for generated code: from a JIT compiler's `/tmp/perf-PID.map`, or from its symbols."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate

from profcore.symbols.demangle import display_name
from profcore.symbols.files import UnusableFile, open_regular
from profcore.symbols.processes import ProcessView

# A last line without its newline may still be growing.
_LINE = re.compile(rb"(?:0x)?([0-9a-fA-F]{1,16}) +(?:0x)?([0-9a-fA-F]{1,16}) +(\S.*?)\r?\n")
_TIME_STEP_NS = 1_000_000_000  # of the coarsest file systems
# numba mangles a function's module and qualified name, and tags it with a number and its flags.
_NUMBA = re.compile(r"(?:(cfunc|__g?ufunc__|\.kernel\.\d+___gufunc__)\.)?_ZN(\d.*)")
_NUMBA_TAG = re.compile(r"B\d+v\d+[BE]")
_LENGTH = re.compile(r"\d+")
_ANGLED = re.compile(r"_3c(\w+)_3e")


def registered_name(symbol: str) -> str:
    """Of a function that was registered for debuggers. numba's get their Python names."""
    numba = _NUMBA.fullmatch(symbol)
    parts, rest = [], numba[2] if numba else ""
    while length := _LENGTH.match(rest):
        end = length.end() + int(length[0][:9])
        part, rest = rest[length.end() : end], rest[end:]
        parts.append(f"<{angled[1]}>" if (angled := _ANGLED.fullmatch(part)) else part)
    if not (numba and _NUMBA_TAG.match(rest)):
        return display_name(symbol)
    is_wrapper = bool(numba[1]) or parts[0] == "cpython"
    parts = parts[parts[0] == "cpython" :]
    name = ".".join(parts[parts[0] in ("__main__", "<dynamic>") :] if parts[1:] else parts)
    role = "loop" if "ufunc" in (numba[1] or "") else "wrapper"
    return f"{name} ({role})" if is_wrapper else name


class JitMap:
    def __init__(self, lines: Iterable[bytes] = ()) -> None:
        self._entries = sorted(
            (start := int(match[1], 16), start + int(match[2], 16), order, match[3])
            for order, match in enumerate(map(_LINE.fullmatch, lines))
            if match
        )
        self._furthest_ends = list(accumulate((entry[1] for entry in self._entries), max))

    @classmethod
    def load(cls, process: ProcessView, started_ns: int = 0, ended_ns: int | None = None) -> JitMap:
        """Empty without a map that the process can have written, between those times of day."""
        path = f"{process.root}/tmp/perf-{process.pid}.map"
        with suppress(OSError, UnusableFile), open_regular(path, os.O_NOFOLLOW) as stream:
            status = os.fstat(stream.fileno())
            is_older = status.st_mtime_ns <= started_ns - _TIME_STEP_NS
            is_newer = ended_ns is not None and status.st_mtime_ns > ended_ns + _TIME_STEP_NS
            if status.st_uid == os.geteuid() and not (is_older or is_newer):
                return cls(stream)
        return cls()

    def name(self, address: int) -> str | None:
        """The name on the last line that covers `address`."""
        covering = []
        index = bisect_right(self._entries, address, key=lambda entry: entry[0]) - 1
        while index >= 0 and self._furthest_ends[index] > address:
            _, end, order, name = self._entries[index]
            if address < end:
                covering.append((order, name))
            index -= 1
        return max(covering)[1].decode(errors="backslashreplace") if covering else None
