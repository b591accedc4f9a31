"""Ends the collector for a moment: the kernel refuses some namespaces to a process with threads."""

import errno

from profcore.native import lib
from profcore.options import real
from profcore.record.host.patches import Patches
from profcore.record.recorder import Recorder
from profcore.record.stderr import say
from profcore.spool import page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_THREAD_EXIT_ATTEMPTS = 50
_THREAD_EXIT_POLL_SECONDS = 0.002


def _without_collector(recorder: Recorder, call: "Callable[[], None]") -> None:
    with recorder.lock:
        try:
            lib.pc_collector_stop()
            # The kernel counts a thread for a moment after it has been joined.
            for _ in range(_THREAD_EXIT_ATTEMPTS):
                try:
                    real.posix.sched_getscheduler(recorder.page.collector_tid)
                except OSError:
                    break
                real.sleep(_THREAD_EXIT_POLL_SECONDS)
            call()
        finally:
            if error := lib.pc_collector_start():
                recorder.page.write_failed_ns = real.monotonic_ns()
                recorder.page.write_errno = page.NO_COLLECTOR
                say(f"recording has ended, as no thread can be started: {real.strerror(error)}")


def install(patches: Patches, own_recorder: "Callable[[], Recorder | None]") -> None:
    def wrap(original: "Callable[..., None]") -> "Callable[..., None]":
        def enter(*args: "Any", **kwargs: "Any") -> None:
            try:
                return original(*args, **kwargs)
            except OSError as error:
                recorder = own_recorder()
                blames_threads = error.errno in (errno.EINVAL, errno.EUSERS)
                if not (recorder and recorder.collecting and blames_threads):
                    raise
            return _without_collector(recorder, lambda: original(*args, **kwargs))

        return enter

    for name in ("unshare", "setns"):
        patches.wrap(real.public_os(), name, wrap)
