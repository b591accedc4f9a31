"""Ends a recorder that only cluster blocks needed: a worker outlives them by far."""

from __future__ import annotations

import os
import threading

from profcore.record import process
from profcore.record.recorder import OpenWindow

_lock = threading.Lock()
_holders = 0
_was_recording = False
"""Whether the process was recording, or following an ancestor, for reasons of its own."""


def spool_of(window: OpenWindow) -> str:
    """The same for all processes that share a spool directory."""
    return window.recorder.spool.directory.top


def epoch_of(window: OpenWindow) -> int:
    """What the times of its profile are ahead of the monotonic clock."""
    return window.recorder.spool.epoch_ns


def acquire(temporary_spool: str | None = None) -> None:
    """Call it before a window opens. Following `temporary_spool` is no reason to keep recording."""
    global _holders, _was_recording
    with _lock:
        if not _holders:
            recorder = process._recorder
            _was_recording = bool(recorder and recorder.spool.directory.top != temporary_spool)
        _holders += 1


def is_temporary() -> bool:
    return not _was_recording and not (process._recorder and process._recorder.run_group)


def release() -> None:
    """Call it after reading the window's profile."""
    global _holders
    with _lock:
        _holders -= 1
        recorder = process._recorder
        if _holders or not recorder or not is_temporary():
            return
        if not recorder.open_windows and not recorder.calls.outputs:
            process.shutdown()


def _after_fork_in_child() -> None:
    global _lock, _holders
    _lock, _holders = threading.Lock(), 0


os.register_at_fork(after_in_child=_after_fork_in_child)
