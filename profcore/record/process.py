"""The life of the process's recorder: its start, forks, `exec`, `os._exit` and its end."""

from __future__ import annotations

import gc
import os
import sys
from _thread import RLock

from profcore.errors import reason
from profcore.options import config, outputs
from profcore.record import exit_helper, namespaces
from profcore.record.host import exit_hook, fork_warning, imports, signals, tasks
from profcore.record.host.exit_status import keep_interrupted_status
from profcore.record.host.patches import Patches
from profcore.record.native import gil, lib
from profcore.record.own_spool import OwnSpool
from profcore.record.recorder import OpenWindow, Recorder
from profcore.record.run_file import RunFile
from profcore.record.stderr import say
from profcore.spool import layout, page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from profcore.record.decorator import Tally
    from profcore.record.results import Output

_EXIT_PATIENCE_SECONDS = 5
_EXIT_SWITCH_SECONDS = 0.0001
_RANDOM_BYTES = 7
_BY_C = 2
"""What `claim_fork` says of a fork that ran none of Python's hooks."""

_recorder: Recorder | None = None
_run_file: RunFile | None = None
_lock = RLock()
_patches = Patches()
_fork_hooks_registered = False
_exiting = False
_changing = False
"""Under `_lock`: the recorder is being set up or ended, which a signal handler must not meet."""


def _install(spool: OwnSpool) -> Recorder:
    global _recorder, _fork_hooks_registered
    if lib.pc_collector_is_running():
        raise OSError("another interpreter of this process is recording")
    if not _fork_hooks_registered:
        gil.follow_forks(_handle_fork, _at_exit)
        _fork_hooks_registered = True
        os.register_at_fork(before=_before_fork, after_in_child=_handle_fork)
    exit_hook.call_last(_at_exit)
    if gil.on_collection not in gc.callbacks:
        gc.callbacks.append(gil.on_collection)
    _patches.wrap(os, "_exit", _wrap_exit)
    for name in ("execv", "execve"):
        _patches.wrap(os, name, _wrap_exec)
    if getattr(os.execve, "__wrapped__", None) in os.supports_fd:
        os.supports_fd.add(os.execve)
    namespaces.install(_patches, _own_recorder)
    signals.install(_patches)
    _recorder = Recorder(spool)  # Last, so that an interrupted set-up is repeated.
    return _recorder


def _ensure_recorder() -> Recorder:
    global _changing
    with _lock:
        if _recorder and not _recorder.page.role and not _recorder.spool.can_be_read():
            _finish(may_be_read=True)  # Its tree has ended without it.
        if _changing:
            raise BlockingIOError("a signal handler has interrupted the recorder's start or end")
        try:
            _changing = True
            recorder = _recorder or _install(
                OwnSpool.join(os.environ.get(config.RUN_VARIABLE, ""), forked=True)
                or OwnSpool.create_root()
            )
            recorder.start_collecting()
        finally:
            _changing = False
        return recorder


def _is_drawn(probability: float) -> bool:
    """Leaves the state of the program's `random` alone."""
    return int.from_bytes(os.urandom(_RANDOM_BYTES)) < probability * (1 << 8 * _RANDOM_BYTES)


def open_window(request: config.Request, for_run: bool, tally: Tally | None) -> OpenWindow | None:
    """None when the entry is not drawn, or nothing can be recorded."""
    global _run_file
    _handle_fork()
    settings = request.settings()
    if _exiting or (settings.probability < 1 and not _is_drawn(settings.probability)):
        return None
    recorder = _recorder
    is_known_call = tally and recorder and tally.recorder is recorder
    template = None if is_known_call else settings.output
    output = None if template is None else outputs.checked(template, request.name or "profile")
    run_file = RunFile() if for_run and not _run_file else None
    try:
        if not recorder or not recorder.collecting or not recorder.page.role:
            recorder = _ensure_recorder()
        signals.admit_signal_under_uwsgi()
        window = OpenWindow(recorder, request.name, settings, tally)
        if tally is None:
            window.output = output
        elif not is_known_call:
            recorder.register(tally, output)
        window.flags = layout.FOR_RUN if for_run else 0
        if not recorder.open(window):
            return open_window(request, for_run, tally)
    except OSError as error:
        if not _changing:
            config.warn_once(f"profcore cannot record: {error}")
        return None
    if run_file:
        _run_file = run_file
        recorder.page.role |= page.SAVES
    return window


def current_recorder() -> Recorder:
    _handle_fork()
    return _recorder or _ensure_recorder()


def claim_run(run_file: RunFile) -> bool:
    """Begins a run that has no window yet. False when this process is already part of one."""
    global _run_file
    _handle_fork()
    recorder = _ensure_recorder()
    is_new = not _run_file and not recorder.spool.ancestor_has_role(page.SAVES)
    recorder.spool.share()
    _run_file = _run_file or run_file
    recorder.page.role |= page.SAVES | page.HAS_WINDOWS
    return is_new


def release_run() -> None:
    """Ends a claimed run without saving it. The program's own open windows stay open."""
    global _run_file
    _run_file = None
    if not newest_window():
        shutdown()


def newest_window() -> OpenWindow | None:
    _handle_fork()
    windows = list(_recorder.open_windows.values()) if _recorder else []
    return windows[-1] if windows else None


def start_with_interpreter(gate: str) -> None:
    """Follows the windows of ancestors and, with the gate open, lets children follow ours."""
    request = config.Request(None, {"probability": 1})
    spool = OwnSpool.join(os.environ.get(config.RUN_VARIABLE, ""))
    if spool:
        recorder = _install(spool)
        recorder.start_collecting()
        if spool.startup_cpu_ns:
            recorder.record_setup_cpu()
        _take_over_run(recorder)
    elif gate == config.ALL or (gate == config.ON and request.settings().children):
        recorder = _install(OwnSpool.create_root())
    else:
        return
    recorder.spool.share()
    is_first = gate == config.ALL and not recorder.spool.ancestor_has_role(page.WHOLE_PROGRAM)
    if is_first and open_window(request, True, None):
        recorder.page.role |= page.WHOLE_PROGRAM


def _take_over_run(recorder: Recorder) -> None:
    """After an `exec`, this program saves what the one before it would have."""
    global _run_file
    before = next(reversed(recorder.spool.ancestors.values()))
    if before.pid == recorder.spool.pid and before.role & page.SAVES:
        _run_file = RunFile()
        recorder.page.role |= page.SAVES | page.HAS_WINDOWS


def _before_fork() -> None:
    gil.announce_fork()
    if _recorder and _recorder.collecting and not _forks_for_subprocess():
        fork_warning.add_filter()


def _forks_for_subprocess() -> bool:
    """With a `preexec_fn`, subprocess runs the fork hooks on its way to an exec."""
    caller = sys._getframe(1).f_back
    return caller is not None and caller.f_code.co_name == "_execute_child"


def _handle_fork() -> None:
    """Makes a forked child a process of its own, whoever forked it. Does nothing elsewhere."""
    global _recorder, _run_file, _lock, _changing
    if not (forked_by := gil.claim_fork()):
        return
    _changing = False
    parent, _recorder, _run_file, _lock = _recorder, None, None, RLock()
    fork_warning.remove_filter()
    if not parent:
        return
    parent.abandon()
    if not parent.spool.is_shared or _forks_for_subprocess():
        return
    spool = OwnSpool.join(parent.spool.path, forked=True)
    try:
        if spool:
            spool.share()
            tasks.follow(awaits=True, with_existing=False)  # Those are the parent's.
            recorder = _install(spool)
            recorder.is_worker = forked_by == _BY_C
            recorder.start_collecting()
            recorder.record_setup_cpu()
    except OSError:
        return  # The parent reports its time as not captured.


def _own_recorder() -> Recorder | None:
    """None in a forked child that has not made its own yet."""
    return _recorder if _recorder and not _recorder.inherited else None


def _wrap_exit(original: Callable[..., None]) -> Callable[..., None]:
    def exit_at_once(*args: Any, **kwargs: Any) -> None:
        if len(args) + len(kwargs) == 1 and hasattr((*args, *kwargs.values())[0], "__index__"):
            try:
                _finish_safely(may_be_read=False)
            except BaseException:  # A KeyboardInterrupt must not let the caller run on.
                original(*args, **kwargs)
                raise
        original(*args, **kwargs)

    return exit_at_once


def _looks_like_python(path: str) -> bool:
    if os.path.basename(os.path.realpath(path)).startswith("python"):
        return True
    try:
        with open(path, "rb") as file:
            first_line = file.readline(256)
    except OSError:
        return False
    return first_line.startswith(b"#!") and b"python" in first_line


def _names_the_run(environment: Any) -> bool:
    try:
        return config.RUN_VARIABLE in map(os.fsdecode, environment)
    except TypeError:
        return False  # The call itself will complain.


def _wrap_exec(original: Callable[..., None]) -> Callable[..., None]:
    def execute(*args: Any, **kwargs: Any) -> None:
        recorder = _own_recorder()
        path = args[0] if args else kwargs.get("path")
        if isinstance(path, int):
            path = f"/proc/self/fd/{path}"
        # execvp tries each directory of PATH in turn.
        if not (recorder and isinstance(path, (str, bytes, os.PathLike)) and os.path.isfile(path)):
            return original(*args, **kwargs)
        environment = args[2] if len(args) > 2 else kwargs.get("env", os.environ)
        will_join = _names_the_run(environment) and _looks_like_python(os.fsdecode(path))
        if os.access(path, os.X_OK) and not will_join and _must_finish_before_exec(recorder):
            _finish_safely(may_be_read=True)
            return original(*args, **kwargs)
        recorder.pause_for_exec()
        try:
            return original(*args, **kwargs)
        finally:
            recorder.resume()

    return execute


def _must_finish_before_exec(recorder: Recorder) -> bool:
    return bool(recorder.page.role) or not recorder.spool.ancestors


def _finish(*, may_be_read: bool, is_exit: bool = False) -> None:
    global _recorder, _run_file, _changing
    recorder, run_file = _own_recorder(), _run_file
    if not recorder or _changing:
        return
    try:
        with recorder.lock:
            _recorder = _run_file = None
            _changing = recorder.ended = True
            recorder.close_all()
            recorder.stop_collecting()
        _save_all(recorder, run_file, is_exit=is_exit)
    except BaseException as error:
        has_own = run_file or recorder.unsaved or recorder.calls.outputs
        if recorder.ended and (has_own or recorder.spool.has_runs_to_adopt()):
            recorder.results.give_up(f"the profile could not be saved ({reason(error)})")
        if not isinstance(error, Exception):
            raise
    finally:
        try:
            if recorder.ended:
                recorder.stop_collecting()  # again, should that have been interrupted
                recorder.leave(may_be_read=may_be_read, is_exit=is_exit)
                _undo_hooks()
        finally:
            _changing = False


def _undo_hooks() -> None:
    _patches.undo()
    imports.unwatch()
    fork_warning.remove_filter()
    if gil.on_collection in gc.callbacks:
        gc.callbacks.remove(gil.on_collection)


def _due_run_file(recorder: Recorder, run_file: RunFile | None) -> RunFile | None:
    spool = recorder.spool
    # A released run has the role but no file: the tool that claimed it did the saving.
    if not run_file and not recorder.page.role & page.SAVES and spool.has_runs_to_adopt():
        run_file = RunFile(since_ns=spool.joined_ns)
    if not run_file or spool.ancestor_has_role(page.SAVES):
        return None
    if recorder.is_worker and spool.has_living_parent():
        recorder.page.role |= page.LEFT_TO_PARENT
        return None
    return run_file


def _save_all(recorder: Recorder, run_file: RunFile | None, *, is_exit: bool) -> None:
    run_file = _due_run_file(recorder, run_file)
    windows = list(recorder.unsaved.values())
    calls: list[Output] = [(group, path) for path, group in recorder.calls.outputs.items()]
    outputs = calls + [(w.pack(w.end_ns, w.child_cpu_ns), w.output) for w in windows if w.output]
    answer = None
    if is_exit and (outputs or run_file) and exit_helper.other_threads_are_busy():
        answer = exit_helper.save(recorder.results, outputs, run_file)
    if answer:
        saved, lines = answer
        for line in lines:
            say(line)
    else:
        for window in windows:
            window.save()
        saved = recorder.results.save_all(calls, run_file)
    if saved:
        recorder.page.role |= page.HAS_SAVED


def _finish_safely(*, may_be_read: bool) -> None:
    """On the way out, neither an error nor a thread that holds the lock may hold the process."""
    if not (recorder := _own_recorder()):
        return
    if not _lock.acquire(timeout=_EXIT_PATIENCE_SECONDS):
        recorder.results.give_up("the profile could not be saved, as another thread holds it")
        return
    switch_seconds = sys.getswitchinterval()
    try:
        # Busy daemon threads would keep the GIL for a whole interval at each system call.
        sys.setswitchinterval(min(switch_seconds, _EXIT_SWITCH_SECONDS))
        _finish(may_be_read=may_be_read, is_exit=True)
    except Exception as error:
        recorder.results.give_up(f"the run could not be ended ({reason(error)})")
    finally:
        sys.setswitchinterval(switch_seconds)
        _lock.release()


def _at_exit() -> None:
    global _exiting
    _exiting = True
    _finish_safely(may_be_read=True)
    keep_interrupted_status()


def shutdown() -> None:
    with _lock:
        _finish(may_be_read=True)
