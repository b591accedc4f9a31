"""Runs after all of the program's exit handlers, any of which may open a window, even the first.

atexit does not call a handler that is registered while it runs them. But it drops all of its
handlers afterwards, while the interpreter is still whole, so the work is done in a finalizer.
"""

import atexit
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_is_registered = False


class _Hook:
    def __init__(self, work: "Callable[[], None]", *, is_due: bool) -> None:
        self._work = work
        self._is_due = is_due
        self._has_successor = False

    def __call__(self) -> None:
        if not self._is_due:
            # Without the GIL, only the thread that made an object frees it at once.
            atexit.register(_Hook(self._work, is_due=True))
            self._has_successor = True

    def __del__(self) -> None:
        global _is_registered
        _is_registered = False
        # Python code that drops the handlers, as a new worker of multiprocessing does, is no exit.
        if not self._has_successor and (self._is_due or not sys._getframe().f_back):
            self._work()


def call_last(work: "Callable[[], None]") -> None:
    global _is_registered
    if not _is_registered:
        atexit.register(_Hook(work, is_due=False))
        _is_registered = True
