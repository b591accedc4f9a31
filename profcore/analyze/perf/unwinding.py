"""What analysis needs from the native unwinder, which only `profcore.record` can supply."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

from profcore.symbols import LibraryFile

IS_AARCH64 = os.uname().machine == "aarch64"
PC, SP = (32, 31) if IS_AARCH64 else (8, 7)
"""perf's numbers for these registers."""
LINK = 30 if IS_AARCH64 else None
"""And for the one in which a call leaves its return address."""


class Code(NamedTuple):
    """An executable mapping. `file` is `None` for generated code."""

    start: int
    end: int
    offset: int
    file: LibraryFile | None


class FramePointer(IntEnum):
    """What that register holds at an address. See `pc_frame_pointer`."""

    OWN = 0
    CALLERS = 1
    OTHER = 2
    ROOT = 3
    UNKNOWN = 4


class Link(IntEnum):
    """What that register holds in a leaf. See `pc_link`."""

    RETURNS = 0
    MAY_RETURN = 1
    OTHER = 2


class Unwound(NamedTuple):
    addresses: list[int]
    """Leaf first, each inside the instruction being run."""
    reached_root: bool
    truncated: bool


class SpaceUnwinder(Protocol):
    def unwind(self, registers: dict[int, int], stack: bytes) -> Unwound:
        """`registers` go by perf's numbers, and hold at least the PC and SP."""

    def frame_pointer(self, code_index: int, address: int, after_call: bool) -> FramePointer: ...

    def without_signature(self, link: int) -> int: ...

    def link(self, code_index: int, pc: int, link: int) -> Link: ...


Unwinder = Callable[[Sequence[Code]], SpaceUnwinder]
"""Makes the one for an address space. Where mappings overlap, the first one counts."""
