"""A value that is computed at its first use."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from profcore.options import real

_T = TypeVar("_T")


class Once(Generic[_T]):
    """Calls `compute` once, whichever threads ask, and again only if it raised."""

    def __init__(self, compute: Callable[[], _T]) -> None:
        self._compute: Callable[[], _T] | None = compute
        # A lock for each process: a forked child may inherit its parent's while it is held.
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self) -> _T:
        if self._compute is not None:
            with self._locks.setdefault(real.getpid(), threading.RLock()):
                if self._compute is not None:
                    self._value = self._compute()
                    self._compute = None
        return self._value
