"""Tells the collector when Python code sets a handler or a mask for one of our signals.

The collector notices either by itself, but some milliseconds late, and C code gets no more than
that. Python code waits until the collector has acted, so it never sees one of our signals.
"""

import _signal  # type: ignore[import-not-found]
import sys

from profcore.native import lib
from profcore.record.host.patches import Patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SIGNALS = frozenset((_signal.SIGURG, _signal.SIGWINCH))
"""`PC_SIGNALS` of `_native/capture/handler.h`."""
_QUIET_SIGNALS = (_signal.SIGCHLD, _signal.SIGCONT)
"""The others that are ignored by default."""

_get_handler = _signal.getsignal
_set_mask = getattr(_signal.pthread_sigmask, "__wrapped__", _signal.pthread_sigmask)


def _blocked() -> frozenset[int]:
    return _SIGNALS.intersection(_set_mask(_signal.SIG_BLOCK, ()))


def report_mask(before: frozenset[int] = frozenset()) -> None:
    """Waits for the collector to act on this thread's mask, if that differs from `before`."""
    blocked = _blocked()
    if blocked != before:
        if len(blocked) == 1:
            lib.pc_signal_avoid(*blocked)
        lib.pc_thread_changed_mask()
        lib.pc_collector_sync()


def admit_signal_under_uwsgi() -> None:
    """uWSGI blocks every signal in its request threads, though it has no use for this one."""
    if "uwsgi" in sys.modules and _signal.SIGURG in (before := _blocked()):
        _set_mask(_signal.SIG_UNBLOCK, (_signal.SIGURG,))
        report_mask(before)


def _wrap_mask(original: "Callable[..., Any]") -> "Callable[..., Any]":
    def set_mask(*args: "Any", **kwargs: "Any") -> "Any":
        before = original(*args, **kwargs)
        if isinstance(before, set):
            report_mask(_SIGNALS.intersection(before))
        return before

    return set_mask


def _is_ignored(number: int, handler: object) -> bool:
    return handler == _signal.SIG_IGN or (handler == _signal.SIG_DFL and number in _QUIET_SIGNALS)


def _note_change(number: int, before: object) -> None:
    """Our handler blocks every signal but those that are ignored."""
    handler = _get_handler(number)
    if callable(handler):
        lib.pc_resume_note_python_handler(number)
    if _is_ignored(number, handler) != _is_ignored(number, before):
        lib.pc_signal_review_mask()
        lib.pc_collector_sync()


def _wrap_signal(original: "Callable[..., Any]") -> "Callable[..., Any]":
    def set_handler(*args: "Any", **kwargs: "Any") -> "Any":
        if not (args and isinstance(args[0], int)):
            return original(*args, **kwargs)
        if args[0] not in _SIGNALS:
            before = original(*args, **kwargs)
            _note_change(args[0], before)
            return before
        replaced = False
        try:
            lib.pc_signal_withhold(args[0])
            lib.pc_collector_sync()
            before = original(*args, **kwargs)
            replaced = True
            return before
        finally:
            lib.pc_signal_release(args[0], replaced)
            lib.pc_collector_sync()

    return set_handler


def install(patches: Patches) -> None:
    patches.wrap(_signal, "signal", _wrap_signal)
    patches.wrap(_signal, "pthread_sigmask", _wrap_mask)
    report_mask()
    for number in range(_signal.SIGINT, _signal.NSIG):
        if callable(_get_handler(number)):
            lib.pc_resume_note_python_handler(number)
            break
