"""Names kernel addresses from /proc/kallsyms."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Iterable

from profcore.model.values import Frame, FrameKind

_UNNAMED = "[kernel]"
_MAX_FUNCTION_SIZE = 1 << 18
"""The list has no sizes. Further from its symbol than this, an address is in unlisted code."""
_ENDS_OF_CODE = (b"_etext", b"_einittext")


class KernelSymbols:
    def __init__(self, lines: Iterable[bytes]) -> None:
        # Of several names for one address, the last is the function's and the others are labels.
        symbols = {}
        for line in lines:
            address, _, rest = line.partition(b" ")
            try:
                symbols[int(address, 16)] = rest
            except ValueError:
                continue
        symbols.pop(0, None)  # all that a user without the right to see addresses gets
        self._addresses = array("Q", sorted(symbols))
        self._ends = array("I", [0])
        text = bytearray()
        for start in self._addresses:
            text += symbols[start]
            self._ends.append(len(text))
        self._text = bytes(text)

    @classmethod
    def of_running_kernel(cls) -> KernelSymbols:
        try:
            with open("/proc/kallsyms", "rb") as file:
                return cls(file)
        except OSError:
            return cls(())

    def __bool__(self) -> bool:
        return bool(self._addresses)

    def frame(self, address: int) -> Frame:
        """An unnamed frame holds no address, which would give away where the kernel lies."""
        index = bisect_right(self._addresses, address) - 1
        if index >= 0 and address - self._addresses[index] < _MAX_FUNCTION_SIZE:
            kind, name, *module = self._text[self._ends[index] : self._ends[index + 1]].split()
            if kind in b"tTwW" and name not in _ENDS_OF_CODE:
                library = module[0].decode(errors="replace") if module else None
                return Frame(FrameKind.KERNEL, name.decode(errors="replace"), library=library)
        return Frame(FrameKind.KERNEL, _UNNAMED, named=False)
