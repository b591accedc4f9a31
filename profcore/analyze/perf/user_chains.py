"""The kernel follows the frame pointer register blindly; unwind tables say how far to trust it."""

from __future__ import annotations

from collections.abc import Callable
from itertools import takewhile

from attrs import frozen

from profcore.analyze.causes import Cause
from profcore.analyze.perf import causes
from profcore.analyze.perf.unwinding import FramePointer, Link, SpaceUnwinder

_MAY_BE_OWN = (FramePointer.OWN, FramePointer.UNKNOWN)


@frozen
class UserChains:
    """For one program's code at one time."""

    index_of: Callable[[int], int | None]
    """Of the mapping that holds an address."""
    unwinder: SpaceUnwinder | None

    def trusted(self, chain: tuple[int, ...], link: int = 0) -> list[int | Cause]:
        """Addresses and gaps, leaf first. `link` is aarch64's x30, without a signature."""
        addresses = [*chain[:1], *(address - 1 for address in chain[1:])]
        if chain and self._is_skipped_caller(chain, link):
            return [chain[0], *self._follow([link - 1, *addresses[1:]], from_leaf=False)]
        return self._follow(addresses, from_leaf=True)

    def _frame_pointer(self, address: int, after_call: bool = True) -> FramePointer:
        index = self.index_of(address)
        if index is None or self.unwinder is None:
            return FramePointer.OTHER
        return self.unwinder.frame_pointer(index, address, after_call)

    def _is_skipped_caller(self, chain: tuple[int, ...], link: int) -> bool:
        """Until a leaf has set the frame pointer, only the link register knows its caller."""
        index = self.index_of(chain[0])
        if index is None or self.unwinder is None or self.index_of(link - 1) is None:
            return False
        use = self.unwinder.link(index, chain[0], link)
        if use is Link.MAY_RETURN:
            return chain[1:2] != (link,) and self._frame_pointer(link - 1) is FramePointer.OWN
        return use is Link.RETURNS

    def _follow(self, addresses: list[int], from_leaf: bool) -> list[int | Cause]:
        entries: list[int | Cause] = []
        for depth, address in enumerate(addresses):
            entries.append(address)
            use = self._frame_pointer(address, after_call=depth > 0 or not from_leaf)
            if use is FramePointer.ROOT:
                return entries
            callers = list(
                takewhile(lambda at: self.index_of(at) is not None, addresses[depth + 1 :][:2])
            )
            if use is FramePointer.OTHER or not callers:
                break
            if use is not FramePointer.OWN:
                # Without proof, take the register for a frame pointer only if it leads on like one.
                if len(callers) < 2 or self._frame_pointer(callers[0]) not in _MAY_BE_OWN:
                    break
                if use is FramePointer.CALLERS:
                    entries.append(causes.NO_FRAME_POINTERS)
        return [*entries, causes.NO_FRAME_POINTERS if self.unwinder else causes.NO_UNWINDER]
