"""Gets the collector out of the way before the program would notice it.

The collector finds a new handler or mask by itself, but some milliseconds late, and that is all
that C code gets. Python code is waited for, so it never sees one of our signals.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import errno
import os
import sys
import time

from profcore.record.host.patches import Patches
from profcore.record.native import lib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from profcore.record.recorder import Recorder

_SIGNALS = frozenset((_signal.SIGURG, _signal.SIGWINCH))
"""The candidates of `_native/collector/signals.c`."""
_THREAD_EXIT_ATTEMPTS = 50
_THREAD_EXIT_POLL_SECONDS = 0.002

_set_mask = getattr(_signal.pthread_sigmask, "__wrapped__", _signal.pthread_sigmask)


def _blocked() -> frozenset[int]:
    return _SIGNALS.intersection(_set_mask(_signal.SIG_BLOCK, ()))


def report_mask(before: frozenset[int] = frozenset()) -> None:
    """Waits for the collector to act on this thread's mask, if that differs from `before`."""
    blocked = _blocked()
    if blocked != before:
        if len(blocked) == 1:
            lib.pc_signal_shun(*blocked)
        lib.pc_thread_changed_mask()
        lib.pc_collector_sync()


def admit_signal_under_uwsgi() -> None:
    """uWSGI blocks every signal in its request threads, though it has no use for this one."""
    if "uwsgi" in sys.modules and _signal.SIGURG in (before := _blocked()):
        _set_mask(_signal.SIG_UNBLOCK, (_signal.SIGURG,))
        report_mask(before)


def _wrap_mask(original: Callable[..., Any]) -> Callable[..., Any]:
    def set_mask(*args: Any, **kwargs: Any) -> Any:
        before = original(*args, **kwargs)
        if isinstance(before, set):
            report_mask(_SIGNALS.intersection(before))
        return before

    return set_mask


def _wrap_signal(original: Callable[..., Any]) -> Callable[..., Any]:
    def set_handler(*args: Any, **kwargs: Any) -> Any:
        if not (args and isinstance(args[0], int) and args[0] in _SIGNALS):
            return original(*args, **kwargs)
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


def _without_collector(recorder: Recorder, call: Callable[[], None]) -> None:
    with recorder.lock:
        try:
            lib.pc_collector_stop()
            # The kernel counts a thread for a moment after it has been joined.
            for _ in range(_THREAD_EXIT_ATTEMPTS):
                try:
                    os.sched_getscheduler(recorder.page.collector_tid)
                except OSError:
                    break
                time.sleep(_THREAD_EXIT_POLL_SECONDS)
            call()
        finally:
            if error := lib.pc_collector_start():
                recorder.lose_collector(error)


def install(patches: Patches, own_recorder: Callable[[], Recorder | None]) -> None:
    def wrap_namespace_call(original: Callable[..., None]) -> Callable[..., None]:
        """The kernel refuses some namespaces to a process with a second thread."""

        def enter(*args: Any, **kwargs: Any) -> None:
            try:
                return original(*args, **kwargs)
            except OSError as error:
                recorder = own_recorder()
                blames_threads = error.errno in (errno.EINVAL, errno.EUSERS)
                if not (recorder and recorder.collecting and blames_threads):
                    raise
            return _without_collector(recorder, lambda: original(*args, **kwargs))

        return enter

    patches.wrap(_signal, "signal", _wrap_signal)
    patches.wrap(_signal, "pthread_sigmask", _wrap_mask)
    for name in ("unshare", "setns"):
        patches.wrap(os, name, wrap_namespace_call)
    report_mask()
