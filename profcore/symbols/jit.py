"""Names for generated code, from the `/tmp/perf-PID.map` that a JIT compiler writes."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate

from profcore.symbols.files import UnusableFile, open_regular
from profcore.symbols.processes import ProcessView

# A last line without its newline may still be growing.
_LINE = re.compile(rb"(?:0x)?([0-9a-fA-F]{1,16}) +(?:0x)?([0-9a-fA-F]{1,16}) +(\S.*?)\r?\n")
_TIME_STEP_NS = 1_000_000_000  # of the coarsest file systems


class JitMap:
    def __init__(self, lines: Iterable[bytes] = ()) -> None:
        self._entries = sorted(
            (start := int(match[1], 16), start + int(match[2], 16), order, match[3])
            for order, match in enumerate(map(_LINE.fullmatch, lines))
            if match
        )
        self._furthest_ends = list(accumulate((entry[1] for entry in self._entries), max))

    @classmethod
    def load(cls, process: ProcessView, started_ns: int = 0) -> JitMap:
        """Empty without a map, or with one that is a link, another user's or an older process's."""
        path = f"{process.root}/tmp/perf-{process.pid}.map"
        with suppress(OSError, UnusableFile), open_regular(path, os.O_NOFOLLOW) as stream:
            status = os.fstat(stream.fileno())
            if status.st_uid == os.geteuid() and status.st_mtime_ns > started_ns - _TIME_STEP_NS:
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
