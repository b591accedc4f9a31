"""The life of the process's recorder: its start, forks, `exec`, `os._exit` and its end."""

import gc
import sys
from _functools import partial  # type: ignore[import-not-found]
from _thread import RLock

from profcore.errors import reason
from profcore.native import gil, lib
from profcore.options import config, outputs, real
from profcore.options.continuous import window_request
from profcore.options.private_modules import load_ahead
from profcore.record import continuous, namespaces, orders
from profcore.record.host import (
    celery,
    exit_hook,
    fork_warning,
    imports,
    labels,
    opentelemetry,
    pools,
    routes,
    signals,
    tasks,
)
from profcore.record.host.patches import Patches
from profcore.record.own_spool import OwnSpool
from profcore.record.recorder import OpenWindow, Recorder
from profcore.spool import layout, page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from profcore.record.decorator import Tally

_EXIT_PATIENCE_SECONDS = 5
_RANDOM_BYTES = 7
_BY_C = 2
"""What `claim_fork` says of a fork that ran none of Python's hooks."""

_recorder: Recorder | None = None
_lock = RLock()
_patches = Patches()
_fork_hooks_registered = False
_exiting = _has_tried_continuous = False
_changing = False
"""Under `_lock`: the recorder is being set up or ended, which a signal handler must not meet."""


def _install(spool: OwnSpool, *, has_hooks: bool = False) -> Recorder:
    global _recorder
    if lib.pc_collector_is_running():
        raise OSError("another interpreter of this process is recording")
    if not has_hooks:
        _install_hooks()
    exit_hook.call_last(_at_exit)
    _recorder = Recorder(spool)  # Last, so that an interrupted set-up is repeated.
    return _recorder


def _install_hooks() -> None:
    global _fork_hooks_registered
    if not _fork_hooks_registered:
        load_ahead()
        gil.follow_forks(_handle_fork, _at_exit)
        _fork_hooks_registered = True
        real.posix.register_at_fork(before=_before_fork, after_in_child=_handle_fork)
    if gil.on_collection not in gc.callbacks:
        gc.callbacks.append(gil.on_collection)
    os: Any = real.public_os()
    _patches.wrap(os, "_exit", _wrap_exit)
    for name in ("execv", "execve"):
        _patches.wrap(os, name, _wrap_exec)
    if getattr(os.execve, "__wrapped__", None) in os.supports_fd:
        os.supports_fd.add(os.execve)
    namespaces.install(_patches, _own_recorder)
    signals.install(_patches)
    celery.follow()
    opentelemetry.follow()


def _ensure_recorder() -> Recorder:
    global _changing
    with _lock:
        if _recorder and not _recorder.page.role and _recorder.spool.is_gone():
            _finish(may_be_read=True)  # Its tree has ended without it.
        if _changing:
            raise BlockingIOError("a signal handler has interrupted the recorder's start or end")
        try:
            _changing = True
            recorder = _recorder or _install(
                OwnSpool.join(real.getenv(config.RUN_VARIABLE) or "", forked=True)
                or OwnSpool.create_root()
            )
            recorder.start_collecting()
        finally:
            _changing = False
        return recorder


def _is_drawn(probability: float) -> bool:
    """Leaves the state of the program's `random` alone."""
    return int.from_bytes(real.urandom(_RANDOM_BYTES)) < probability * (1 << 8 * _RANDOM_BYTES)


def open_window(
    request: config.Request,
    for_run: bool,
    tally: "Tally | None",
    prepare: "Callable[[OpenWindow], bool] | None" = None,
) -> OpenWindow | None:
    """None when the entry is not drawn, nothing can be recorded, or `prepare` says no."""
    _handle_fork()
    settings = request.settings()
    if _exiting or (settings.probability < 1 and not _is_drawn(settings.probability)):
        return None
    recorder = _recorder
    is_known_call = tally and recorder and tally.recorder is recorder
    template = None if is_known_call else settings.output
    output = None if template is None else outputs.checked(template, request.name or "profile")
    try:
        if not recorder or not recorder.collecting or not recorder.page.role:
            recorder = _ensure_recorder()
        if for_run and not recorder.run_group and config.read_gate() is not config.CONTINUOUS:
            recorder.order_run(*orders.run_path())
        if settings.children and not recorder.spool.is_shared:
            recorder.spool.share()
            pools.invite(recorder.spool.path)
        signals.admit_signal_under_uwsgi()
        window = OpenWindow(recorder, request.name, settings, tally)
        if tally:
            if not is_known_call:
                recorder.register(tally, output)
            window.group = tally.group
        elif output:
            window.group = recorder.order_output(output)
        window.flags = layout.FOR_RUN if for_run else 0
        if prepare and not prepare(window):
            return None
        if not recorder.open(window):
            return open_window(request, for_run, tally, prepare)
    except OSError as error:
        if not _changing:
            config.warn_once(f"profcore cannot record: {error}")
        return None
    return window


def start_continuous(arguments: "Mapping[str, Any]", options: "Mapping[str, object]") -> bool:
    order = partial(continuous.order, arguments)
    return open_window(window_request(options), False, None, order) is not None


def keep_continuous() -> None:
    """For the gate `continuous`, which may be set late, as by dotenv or gunicorn's `--env`."""
    global _has_tried_continuous
    if not _has_tried_continuous:
        _has_tried_continuous = True
        start_continuous({}, {"probability": 1})


def has_recorder() -> bool:
    return _recorder is not None


def current_recorder() -> Recorder:
    _handle_fork()
    return _recorder or _ensure_recorder()


def claim_run(output: str | None) -> bool:
    """Begins a run that has no window yet. False when this process is already part of one."""
    _handle_fork()
    recorder = _ensure_recorder()
    is_new = not recorder.run_group and not recorder.spool.ancestor_has_role(page.SAVES)
    recorder.spool.share()
    if not recorder.run_group:
        recorder.order_run(*orders.run_path(output))
    return is_new


def release_run(*, saves: bool, even_empty: bool) -> None:
    """Ends a claimed run. The program's own open windows stay open."""
    recorder = current_recorder()
    recorder.results.meet_claims()
    with recorder.lock:
        recorder.calls.flush()
    group, recorder.run_group = recorder.run_group, 0
    recorder.results.deliver(group, real.monotonic_ns() if saves else None, even_empty=even_empty)
    recorder.page.role = recorder.page.role & ~page.SAVES | page.HAS_OUTPUTS
    if not newest_window():
        shutdown()


def newest_window(*, with_continuous: bool = True) -> OpenWindow | None:
    _handle_fork()
    windows = list(_recorder.open_windows.values()) if _recorder else []
    left_out = not with_continuous and _recorder and _recorder.continuous_group
    return next((w for w in reversed(windows) if not left_out or w.group != left_out), None)


def start_with_interpreter(gate: str) -> None:
    """Follows the windows of ancestors. With the gate open, children and visitors can come."""
    request = config.Request(None, {"probability": 1})
    spool = OwnSpool.join(real.getenv(config.RUN_VARIABLE) or "")
    if not spool and gate is config.UNSET:
        return
    recorder = _install(spool or OwnSpool.create_root())
    if gate is not config.UNSET:
        recorder.page.signals = config.SIGNALS.index(request.settings().signals)
    recorder.start_collecting()
    if spool:
        if spool.startup_cpu_ns:
            recorder.record_setup_cpu()
        _take_over_run(recorder)
    if spool or gate is config.ALL or request.settings().children:
        recorder.spool.share()
    if gate is config.CONTINUOUS and not continuous.is_covered(recorder):
        keep_continuous()
    is_first = gate is config.ALL and not recorder.spool.ancestor_has_role(page.WHOLE_PROGRAM)
    if is_first and open_window(request, True, None):
        recorder.page.role |= page.WHOLE_PROGRAM


def join_late(parent_path: str, expected: int, deadline_ns: int) -> None:
    """In a pool's worker that began before its parent recorded. See `host/pools.py`."""
    _handle_fork()
    with _lock:
        if _recorder and not _recorder.page.role:
            _finish(may_be_read=True)
        is_free = not _recorder and config.read_gate() is not config.OFF
        if not (spool := is_free and OwnSpool.join(parent_path, forked=True)):
            return
        _install(spool).start_collecting()
        spool.share()
    pools.await_others(expected, deadline_ns)


def _take_over_run(recorder: Recorder) -> None:
    """After an `exec`, this program waits at its exit for the file of the one before it."""
    before = next(reversed(recorder.spool.ancestors.values()))
    if before.pid == recorder.spool.pid and before.role & page.SAVES:
        recorder.page.role |= page.SAVES | page.HAS_WINDOWS
        recorder.want_reader()


def _before_fork() -> None:
    gil.announce_fork()
    if _recorder and _recorder.collecting and not _forks_for_subprocess():
        fork_warning.add_filter()
        _recorder.announce_fork()
        _recorder.spool.prepare_fork()


def _forks_for_subprocess() -> bool:
    """With a `preexec_fn`, subprocess runs the fork hooks on its way to an exec."""
    caller = sys._getframe(1).f_back
    return caller is not None and caller.f_code.co_name == "_execute_child"


def _handle_fork() -> None:
    """Makes a forked child a process of its own, whoever forked it. Does nothing elsewhere."""
    global _recorder, _lock, _changing
    if not (forked_by := gil.claim_fork()):
        return
    _changing = False
    parent, _recorder, _lock = _recorder, None, RLock()
    fork_warning.remove_filter()
    if not parent:
        return
    parent.abandon()
    if not parent.spool.is_shared or _forks_for_subprocess():
        return
    spool = parent.spool.join_as_forked_child()
    try:
        if spool:
            spool.share()
            tasks.follow(awaits=True, with_existing=False)  # Those are the parent's.
            recorder = _install(spool, has_hooks=True)
            recorder.is_worker = forked_by == _BY_C
            recorder.succeed(parent)
            recorder.start_collecting()
            recorder.record_setup_cpu()
    except OSError:
        return  # The parent reports its time as not captured.


def _own_recorder() -> Recorder | None:
    """None in a forked child that has not made its own yet."""
    return _recorder if _recorder and not _recorder.inherited else None


def _wrap_exit(original: "Callable[..., None]") -> "Callable[..., None]":
    def exit_at_once(*args: "Any", **kwargs: "Any") -> None:
        if len(args) + len(kwargs) == 1 and hasattr((*args, *kwargs.values())[0], "__index__"):
            try:
                _finish_safely(may_be_read=False)
            except BaseException:  # A KeyboardInterrupt must not let the caller run on.
                original(*args, **kwargs)
                raise
        original(*args, **kwargs)

    return exit_at_once


def _looks_like_python(path: str) -> bool:
    if real.basename(real.realpath(path)).startswith("python"):
        return True
    try:
        first_line = real.read_part(path, 0, 256).partition(b"\n")[0]
    except OSError:
        return False
    return first_line.startswith(b"#!") and b"python" in first_line


def _names_the_run(environment: "Any") -> bool:
    try:
        return config.RUN_VARIABLE in map(real.fsdecode, environment)
    except TypeError:
        return False  # The call itself will complain.


def _wrap_exec(original: "Callable[..., None]") -> "Callable[..., None]":
    def execute(*args: "Any", **kwargs: "Any") -> None:
        recorder = _own_recorder()
        path: Any = args[0] if args else kwargs.get("path")
        if isinstance(path, int):
            path = f"/proc/self/fd/{path}"
        # execvp tries each directory of PATH in turn.
        if not (recorder and real.is_path(path) and real.kind_of(path) == real.S_IFREG):
            return original(*args, **kwargs)
        environment = args[2] if len(args) > 2 else kwargs.get("env", real.environ)
        will_join = _names_the_run(environment) and _looks_like_python(real.fsdecode(path))
        if (
            real.access(path, real.posix.X_OK)
            and not will_join
            and _must_finish_before_exec(recorder)
        ):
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
    """With `may_be_read`, living sessions keep their data."""
    global _recorder, _changing
    recorder = _own_recorder()
    if not recorder or _changing:
        return
    try:
        with recorder.lock:
            _recorder = None
            _changing = recorder.ended = True
            recorder.close_all()
        if may_be_read:
            recorder.results.meet_claims()
        with recorder.lock:
            recorder.stop_sampling(is_exit=is_exit)
        recorder.deliver()
    except Exception as error:
        if recorder.results.orders.open:
            recorder.results.stop_waiting(error)
    finally:
        try:
            if recorder.ended:
                _leave(recorder, is_exit=is_exit)
        except BaseException:  # A KeyboardInterrupt must not leave the collector running.
            _leave(recorder, is_exit=is_exit)
            raise
        finally:
            _changing = False


def _leave(recorder: Recorder, *, is_exit: bool) -> None:
    recorder.leave(is_exit=is_exit)
    _patches.undo()
    for hooks in (celery, opentelemetry, routes, labels):
        hooks.unfollow()
    imports.unwatch()
    fork_warning.remove_filter()
    if gil.on_collection in gc.callbacks:
        gc.callbacks.remove(gil.on_collection)


def _finish_safely(*, may_be_read: bool) -> None:
    """On the way out, neither an error nor a thread that holds the lock may hold the process."""
    if not (recorder := _own_recorder()):
        return
    if not _lock.acquire(timeout=_EXIT_PATIENCE_SECONDS):
        return  # The reader saves the run once the process has gone.
    try:
        _finish(may_be_read=may_be_read, is_exit=True)
    except Exception as error:
        recorder.results.give_up(f"the run could not be ended ({reason(error)})")
    finally:
        _lock.release()


def _at_exit() -> None:
    global _exiting
    _exiting = True
    _finish_safely(may_be_read=False)


def shutdown() -> None:
    global _has_tried_continuous
    with _lock:
        _finish(may_be_read=True)
        _has_tried_continuous = False
