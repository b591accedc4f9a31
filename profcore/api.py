"""The calls that open and close windows. With the gate closed they import nothing."""

import sys
from _thread import RLock, get_ident
from _weakref import ref

from profcore.options import config
from profcore.options.fakes import keep_loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from datetime import timedelta
    from os import PathLike
    from types import FrameType
    from typing import Any, ParamSpec, Protocol, TypeVar, Unpack

    from profcore.profiles import Profile
    from profcore.record.decorator import Tally
    from profcore.record.recorder import OpenWindow

    _P = ParamSpec("_P")
    _R = TypeVar("_R")

    class _Recording(Protocol):
        def profile(self) -> Profile | None: ...
        def snapshot(self) -> Profile | None: ...


_ENTERS_FOR_ITS_CALLER = frozenset(
    ("__enter__", "__aenter__", "enter_context", "enter_async_context")
)

_started: "OpenWindow | None" = None
_modules: "dict[str, Any]" = {}
_start_locks: dict[int, RLock] = {}


def recording_module(name: str) -> "Any":
    """One of `profcore.record`, or None where nothing can be recorded."""
    if module := _modules.get(name):
        return module
    try:
        __import__(full_name := f"profcore.record.{name}")
    except (ImportError, OSError, MemoryError) as error:
        if not any(map(_is_loading, (name, "process"))):
            config.warn_once(
                f"profcore cannot record here ({error}). Recording needs CPython on Linux, on "
                "x86_64 or aarch64, a profcore that was built for it, and the memory to load that. "
                "Profiles can be read."
            )
        return None
    keep_loaded()
    return None if _is_loading(name) else _modules.setdefault(name, sys.modules[full_name])


def _is_loading(name: str) -> bool:
    """As when a signal handler has interrupted that very import."""
    spec = getattr(sys.modules.get(f"profcore.record.{name}"), "__spec__", None)
    return getattr(spec, "_initializing", False)


def _open(request: config.Request, tally: "Tally | None" = None) -> "OpenWindow | None":
    if not (gate := request.gate()) or not (process := recording_module("process")):
        return None
    if gate is config.CONTINUOUS:
        process.keep_continuous()
    return process.open_window(request, gate is not config.UNSET, tally)  # type: ignore[no-any-return]


def _start_lock() -> RLock:
    system = sys.modules.get("posix") or sys.modules["nt"]  # Tests mock the functions of `os`.
    # One for each process: a forked child may inherit its parent's while it is held.
    return _start_locks.setdefault(system.getpid(), RLock())


class Session:
    """What `with profcore.profile() as session` yields."""

    __slots__ = ("__weakref__", "_window")

    def __init__(self, window: "_Recording | None") -> None:
        self._window = window

    @property
    def profile(self) -> "Profile | None":
        """The block's profile, once it has been left. None while profiling is off."""
        return self._window.profile() if self._window else None

    def snapshot(self) -> "Profile | None":
        """The block's profile so far. None while profiling is off."""
        return self._window.snapshot() if self._window else None


def _current_task() -> int:
    asyncio = sys.modules.get("asyncio.tasks")
    loop = asyncio and hasattr(asyncio, "current_task") and asyncio.events._get_running_loop()
    return id(asyncio.current_task(loop)) if asyncio and loop else 0


class Entry:
    """One use of a block, which threads and tasks may share. Make it in `__enter__`.

    It holds no frame, which would keep the caller's locals alive.
    """

    __slots__ = ("frame", "session", "task", "thread", "window")

    def __init__(self) -> None:
        frame = sys._getframe(1)
        while frame.f_code.co_name in _ENTERS_FOR_ITS_CALLER and frame.f_back:
            frame = frame.f_back
        self.frame = id(frame), id(frame.f_code)
        self.thread, self.task = get_ident(), _current_task()
        self.window: Any = None
        self.session: Callable[[], Session | None] = type(None)

    def save(self) -> None:
        """Where nobody holds the session, its profile need not come back to this process."""
        self.window.save(may_be_read=self.session() is not None)


def leaving(entries: list[Entry]) -> Entry:
    """The entry that the caller leaves. `entries` are in the order in which they were made.

    A `with` statement enters and leaves from one frame. Failing that, the latest entry of the same
    task or thread is meant, or else the latest of all.
    """
    if len(entries) == 1:
        return entries[0]
    latest_first, thread, task = entries[::-1], get_ident(), _current_task()
    by_frame = {entry.frame: entry for entry in reversed(latest_first)}
    frame: FrameType | None = sys._getframe(1)
    while frame:
        entry = by_frame.get((id(frame), id(frame.f_code)))
        # A task runs above the frames that started its loop, and their entries are not its own.
        if entry and (entry.task or not task):
            return entry
        frame = frame.f_back
    return max(latest_first, key=lambda e: e.thread == thread and e.task == task)


class _Block:
    """A context manager, plain or asynchronous, and a decorator."""

    __slots__ = ("_entries", "_request")

    def __init__(self, request: config.Request) -> None:
        self._request = request
        self._entries: list[Entry] = []

    def __enter__(self) -> Session:
        # No call follows the opening, as a KeyboardInterrupt could follow the call.
        session, entry = Session(None), Entry()
        entry.session = ref(session)
        session._window = entry.window = _open(self._request)
        self._entries += (entry,)
        return session

    def __exit__(self, *exception: object) -> None:
        entry = None
        try:
            entry = leaving(self._entries)
            must_save = entry.window and entry.window.close()
        except BaseException:  # A KeyboardInterrupt may have come before it was closed.
            entry = entry or leaving(self._entries)
            if entry.window:
                entry.window.close()
            raise
        finally:
            if entry:
                self._entries.remove(entry)
        if must_save:
            entry.save()

    async def __aenter__(self) -> Session:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._entries.remove(entry := leaving(self._entries))
        if entry.window and entry.window.close() and entry.window.group:
            from profcore.record.uncancellable import run_in_thread

            await run_in_thread(entry.save, may_suspend=kind is not GeneratorExit)

    def __call__(self, function: "Callable[_P, _R]") -> "Callable[_P, _R]":
        from profcore.record.decorator import decorate

        keep_loaded()
        return decorate(function, self._request, _open)


def profile(name: str | None = None, **options: "Unpack[config.Options]") -> _Block:
    """Profiles a `with` block or a decorated function, if the gate (`PROFCORE=1`) is open.

    An option that is left out comes from its variable, such as `PROFCORE_RATE`.

    enabled: True records without the gate, and False never does.
    mode: "cpu" (the default), or "wall" for waiting too.
    rate: samples a second for each running thread, 1 to 10,000; 1,000 by default.
    native: False records Python frames alone.
    unwind: "auto", or "fp" for frame pointers alone.
    children: False leaves child processes out.
    perf: True also runs `perf record`, for kernel stacks, counters and other programs.
    perf_flags: more arguments for it, such as "-e page-faults".
    perf_keep: True pauses perf between windows instead of ending it.
    scope: "process" (the default), "thread" for the calling thread alone, or "task" for the
        calling asyncio task and those that it creates.
    probability: the share of entries to record, 0 to 1.
    source: False keeps source text out of the profile.
    output: a file to save the window to, in the format of its suffix.
    """
    return _Block(config.Request(name, options))


def start_profiling(name: str | None = None, **options: "Unpack[config.Options]") -> bool:
    """Opens a window, with the options of `profile`.

    False when the gate is closed, or a window that it opened is still open.
    """
    global _started
    request = config.Request(name, options)
    with _start_lock():
        if _started and _started.is_open():
            return False
        _started = _open(request)
        return _started is not None


def stop_profiling() -> "Profile | None":
    """Closes the window of `start_profiling`, from any thread. None when there is none."""
    global _started
    with _start_lock():
        window, _started = _started, None
    if not (window and window.close()):
        return None
    window.save()
    return window.profile()


def start_continuous(
    *,
    output: "str | PathLike[str] | None" = None,
    interval: "float | str | timedelta | None" = None,
    pyroscope_url: str | None = None,
    otlp_url: str | None = None,
    service: str | None = None,
    **options: "Any",
) -> bool:
    """Records this process and its children until `shutdown`, a profile for each interval.

    False when the gate is closed, or such a recording covers the process already. An argument that
    is left out comes from its variable, such as `PROFCORE_INTERVAL`.

    output: a directory for `.profcore` files. With a server and no output, none is kept.
    interval: seconds, 10 by default.
    pyroscope_url, otlp_url: the base URL of a server to push to.
    service: the name for the files and the servers.
    options: those of `profile`, but for `perf` and `scope`. The default rate is 100.
    """
    from profcore.options import continuous

    arguments = {"output": output, "interval": interval, "service": service}
    arguments |= {"pyroscope_url": pyroscope_url, "otlp_url": otlp_url}
    continuous.check_arguments(arguments, options)
    process = config.Request(None, options).gate() and recording_module("process")
    return bool(process and process.start_continuous(arguments, options))


def label_hooks() -> "Any":
    """`profcore.record.host.labels`, if the gate is open or the process records all the same."""
    hooks = _modules.get("host.labels")
    if hooks and hooks.is_following:
        return hooks
    gate = config.read_gate()
    process = sys.modules.get("profcore.record.process")
    if gate is config.OFF or (
        gate is config.UNSET and not getattr(process, "has_recorder", bool)()
    ):
        return None
    # Only if nothing has recorded yet: labels must not undo a `shutdown`.
    if gate is config.CONTINUOUS and not process and (loaded := recording_module("process")):
        loaded.keep_continuous()
    hooks = recording_module("host.labels")
    if hooks and not hooks.follow():
        config.warn_once(
            "labels are left out: they need the main interpreter, and a profcore that was built "
            "for this Python"
        )
        return None
    return hooks


class _Labels:
    """A context manager, plain or asynchronous, and a decorator. Its state is in the context."""

    __slots__ = ("_pairs",)

    def __init__(self, pairs: dict[str, object]) -> None:
        self._pairs = pairs

    def __enter__(self) -> None:
        if hooks := label_hooks():
            hooks.enter(self, self._pairs)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if hooks := _modules.get("host.labels"):
            hooks.leave(self)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: "Callable[_P, _R]") -> "Callable[_P, _R]":
        from profcore.record.decorator import decorate_with_block

        keep_loaded()
        return decorate_with_block(function, self)


def labels(**pairs: object) -> _Labels:
    """Gives these labels to the samples of a `with` block or a decorated function.

    They nest, and follow the context into tasks and thread pools. A value becomes text, and None
    removes a label. With the gate closed it does nothing.
    """
    config.check_labels(pairs)
    return _Labels(pairs)


def _newest_window(*, with_continuous: bool) -> "OpenWindow | None":
    newest = getattr(sys.modules.get("profcore.record.process"), "newest_window", None)
    return newest(with_continuous=with_continuous) if newest else None


def is_profiling() -> bool:
    """Whether any window of this process is open."""
    return _newest_window(with_continuous=True) is not None


def snapshot() -> "Profile | None":
    """The profile so far of the window that was opened last, which stays open. None without one."""
    window = _newest_window(with_continuous=False)
    return window.snapshot() if window else None


def shutdown() -> None:
    """Closes all windows, saves the run's file, and releases every child, thread and descriptor.

    It also runs at exit. A later window starts a new run.
    """
    if finish := getattr(sys.modules.get("profcore.record.process"), "shutdown", None):
        finish()
