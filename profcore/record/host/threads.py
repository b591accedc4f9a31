"""Tells the spool the names of Python threads, and the collector of their start and end."""

import sys
from _thread import get_native_id

from profcore.native import gil, lib
from profcore.options import real
from profcore.record.host import imports, signals
from profcore.record.host.patches import Patches
from profcore.spool import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from threading import Thread
    from typing import Any

_NAMES_BEFORE_WAKING = 256
_LONGEST_NAME = 1000

_patches = Patches()
_written: dict[int, str] = {}
_names_written = 0
_following = False


def _write(tid: int, name: str, ending: bool = False) -> None:
    global _names_written
    if ending:
        _written.pop(tid, None)
    elif _written.get(tid) == name:
        return
    else:
        _written[tid] = name
    text = name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…"
    head = layout.THREAD_NAME_HEAD.pack(real.monotonic_ns(), tid, ending)
    record = head + text.encode(errors="surrogatepass")
    if ending:
        gil.add_record(layout.THREAD_NAME, record)
        gil.retire(layout.THREAD_KEYS + tid)
    else:
        gil.stand(layout.THREAD_KEYS + tid, layout.THREAD_NAME, record)
    _names_written += 1
    if not _names_written % _NAMES_BEFORE_WAKING:
        lib.pc_control_notify()  # Between windows, nothing else makes the collector write.


def _name_of(thread: "Thread") -> str:
    """A subclass's `name` may run any code, and an error in a start hook would hang `start`."""
    name = vars(thread).get("_name")
    return name if isinstance(name, str) else ""


def _is_real(thread: "Thread") -> bool:
    """Under gevent, a Thread is a greenlet that shares a real thread with others."""
    return bool(thread.ident == gil.thread_ident())


def _threading() -> "Any":
    """The module, once the program has imported all of it."""
    module = sys.modules.get("threading")
    return module if hasattr(module, "main_thread") else None


def name_all() -> None:
    if not _following:
        return
    if not (threading := _threading()):
        if get_native_id() == real.getpid():
            _write(real.getpid(), "MainThread")
        return
    # Without threading's lock, which a signal handler's caller might hold.
    living = list(threading._active.values())
    names = {thread.native_id: thread for thread in reversed(living)}
    names[threading.main_thread().native_id] = threading.main_thread()
    # After a fork, old interpreters still hold the parent's id for the forking thread.
    names.update({get_native_id(): thread for thread in living if _is_real(thread)})
    for tid, thread in names.items():
        if tid and not isinstance(thread, threading._DummyThread):
            _write(tid, _name_of(thread))


def _before(original: "Callable[..., None]", ending: bool) -> "Callable[..., None]":
    dummy = _threading()._DummyThread

    def hook(thread: "Thread") -> None:
        if _following and isinstance(thread, dummy) and not ending:
            signals.admit_signal_under_uwsgi()  # It names each request thread as it starts.
        elif _following and _is_real(thread) and not isinstance(thread, dummy):
            (gil.thread_ending if ending else gil.thread_started)()
            _write(get_native_id(), _name_of(thread), ending)
            if not ending:
                signals.report_mask()  # It has inherited its creator's.
        original(thread)

    return hook


def _hook(module: object) -> None:
    """Both hooks return before the thread's own code runs, so its stacks stay as they were."""
    if _following and (threading := _threading()):
        _patches.wrap(threading.Thread, "_set_native_id", lambda original: _before(original, False))
        _patches.wrap(threading.Thread, "_delete", lambda original: _before(original, True))


def follow() -> None:
    global _following
    _following = True
    _written.clear()
    imports.when_imported("threading", _hook)
    name_all()


def unfollow() -> None:
    global _following
    _following = False
    _patches.undo()
