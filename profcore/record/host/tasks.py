"""Has the extension follow asyncio's tasks, whenever the program imports asyncio."""

import gc
import sys
from itertools import count

from profcore.native import gil
from profcore.record.host import imports, labels
from profcore.spool import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterable
    from typing import Any

    from profcore.record.window import Window

_NOTHING, _NAMES, _AWAITS = range(3)
_LAST_OF_ASYNCIO = "asyncio.unix_events"
"""By the time that asyncio imports this, its tasks are complete and none has been made."""

_wanted = _followed = _NOTHING
_hooked: bool | None = None
_is_put_off = False
_tokens = count()


def _before_import(name: str) -> None:
    if name == _LAST_OF_ASYNCIO or _is_put_off:
        _apply()


imports.before_any.append(_before_import)


class _ProbeLoop:
    """Keeps what a task schedules, and runs nothing."""

    scheduled: "Callable[[], None]"

    def call_soon(self, callback: "Callable[[], None]", context: object = None) -> None:
        self.scheduled = callback

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True


class _BareYield:
    def __await__(self) -> "Generator[None]":
        yield


def _probe(module: "Any") -> tuple[type, object]:
    """The type of a task's steps and its waker, which asyncio shows only to loops and futures."""
    loop, running_loop = _ProbeLoop(), module._get_running_loop()
    future = module.Future(loop=loop)

    async def wait(awaitable: "Any") -> None:
        await awaitable

    # Since 3.12, only an eager step may run within that of another task.
    eager = {"eager_start": True} if sys.version_info >= (3, 12) else {}
    module._set_running_loop(loop)
    try:
        for awaitable in (_BareYield(), future):
            task = module.Task(wait(awaitable), loop=loop, name="profcore", **eager)
            task._log_destroy_pending = False
            if not eager:
                loop.scheduled()
    finally:
        module._set_running_loop(running_loop)
    waker = future._callbacks[0][0]
    future.remove_done_callback(waker)
    return type(vars(loop).pop("scheduled")), waker


def _hook(module: "Any") -> bool:
    try:
        return bool(gil.hook_tasks(module.Task, *_probe(module)))
    except Exception:
        return False


def _existing_tasks(module: "Any") -> "Iterable[Any]":
    if sys.version_info < (3, 14):
        registry = getattr(module, "_scheduled_tasks", None) or getattr(module, "_all_tasks", None)
        return [reference() for reference in list(registry.data)] if registry else ()
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        # The tasks of other threads would change while they are read.
        return module.all_tasks() if module._get_running_loop() else ()
    types = [module.Task]
    for each in types:
        types += each.__subclasses__()
    return gc.get_referrers(*types)


def _register_existing_tasks(module: "Any") -> None:
    living = list(getattr(sys.modules.get("threading"), "_active", {}).items())
    tids = {ident: thread.native_id for ident, thread in living}
    for task in _existing_tasks(module):
        loop = module.Task._loop.__get__(task) if issubclass(type(task), module.Task) else None
        try:
            if loop is not None and not loop.is_closed():
                gil.register_task(task, tids.get(getattr(loop, "_thread_id", None)) or 0)
        except Exception:
            continue  # A loop may be a stand-in. Its task is met at its next step, if it has one.


def _apply(with_existing: bool = True) -> None:
    global _hooked, _followed, _is_put_off
    module = sys.modules.get("_asyncio")
    # Imported first, _asyncio imports asyncio while it is half made, and a task would crash it.
    _is_put_off = getattr(getattr(module, "__spec__", None), "_initializing", False)
    if _is_put_off or _wanted == _followed or not hasattr(module, "Task"):
        return
    if _hooked is None:
        _hooked = _hook(module)
    _followed = _wanted
    if not (_hooked and gil.follow_tasks(_wanted)):
        gil.stand(layout.METADATA_KEYS, layout.METADATA, b'["tasks-not-followed", {}]')
    elif with_existing:
        _adopt_running_task()
        if _wanted == _AWAITS:
            _register_existing_tasks(module)


def _adopt_running_task() -> int:
    """Returns its address, or 0 when no task that the extension follows is running."""
    asyncio = sys.modules.get("asyncio.tasks")
    loop = sys.modules["_asyncio"]._get_running_loop()
    task = asyncio.current_task(loop) if asyncio and loop else None
    began_unseen = gil.adopt_task(task)
    if began_unseen:
        loop.call_soon(gil.release_task)
    return 0 if began_unseen is None else id(task)


def follow(*, awaits: bool, with_existing: bool = True) -> None:
    """Awaits, once followed, stay so: finding all tasks again would cost each window more."""
    global _wanted
    if not _wanted and "_asyncio" not in sys.modules:
        imports.watch()
    _wanted = max(_wanted, _AWAITS if awaits else _NAMES)
    _apply(with_existing)


def unfollow() -> None:
    global _wanted, _followed
    _wanted = _followed = _NOTHING
    gil.follow_tasks(_NOTHING)


def open_scope(window: "Window") -> bool:
    """Gives the window the running task, those that it creates, and all that gets its context.

    False outside a task, unless the window is a request's.
    """
    _apply()
    address = _adopt_running_task() if _followed else 0
    has_context = (address or window.is_request) and labels.follow()
    if address or has_context:
        token = window.task_scope = 1 + next(_tokens) % layout.SCOPE_MASK
        window.scoped_task = address, gil.set_task_scope(address, -1, token)
        if has_context:
            labels.enter(window, {"": token})
    return bool(window.task_scope)


def close_scope(window: "Window") -> None:
    address, outer = window.scoped_task
    gil.set_task_scope(address, window.task_scope, outer)
    labels.leave(window)
