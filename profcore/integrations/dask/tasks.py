"""Which thread ran which task when, as that thread itself saw it."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import Callable, Hashable
from functools import wraps
from typing import TYPE_CHECKING, Any

import distributed.worker
from dask.utils import key_split

from profcore.options.real import monotonic_ns
from profcore.spool.wrappers import calls_user_code

if TYPE_CHECKING:
    from profcore.integrations.dask.labels import Span

_STILL_RUNNING = 1 << 62
_POLL_SECONDS = 0.02

_wrapper: Any = None
_lock = threading.Lock()
_logs: tuple[TaskLog, ...] = ()


class TaskSpan:
    __slots__ = ("end_ns", "key", "start_ns", "tid")

    def __init__(self, tid: int, key: Hashable) -> None:
        self.tid = tid
        self.key = key
        self.start_ns = monotonic_ns()
        self.end_ns = _STILL_RUNNING


def _key_position() -> int | None:
    """Plugins hear of a task on the event loop, late. Only this function runs in its thread."""
    runner = getattr(distributed.worker, "_run_task", None)
    parameters = list(inspect.signature(runner).parameters) if runner else []
    return parameters.index("key") if "key" in parameters else None


@calls_user_code
def _timed(original: Callable[..., Any], key_position: int) -> Callable[..., Any]:
    @wraps(original)
    def run_task(*args: Any, **kwargs: Any) -> Any:
        key = args[key_position] if len(args) > key_position else kwargs.get("key")
        span = TaskSpan(threading.get_native_id(), key)
        for log in _logs:
            log.spans.append(span)
        try:
            return original(*args, **kwargs)
        finally:
            span.end_ns = monotonic_ns()

    return run_task


class TaskLog:
    """The tasks of all workers of this process."""

    def __init__(self) -> None:
        self.spans: deque[TaskSpan] = deque()
        self._watched: dict[tuple[int, Hashable], TaskSpan] = {}
        self._watches: list[asyncio.Task[None]] = []

    def follow(self, worker: Any) -> bool:
        """On the worker's loop. False when this version of Dask cannot be followed."""
        global _logs, _wrapper
        position = _key_position()
        if position is None:
            return False
        with _lock:
            _logs = (*(log for log in _logs if log is not self), self)
            if not _wrapper:
                # Not through `Patches`, whose frame would end the task's stack.
                _wrapper = _timed(distributed.worker._run_task, position)
                distributed.worker._run_task = _wrapper
        if worker.active_keys:
            self._watches.append(asyncio.create_task(self._watch(worker, set(worker.active_keys))))
        return True

    async def _watch(self, worker: Any, keys: set[Hashable]) -> None:
        """Tasks that had begun already count from the first to the last time they are seen."""
        while keys and self in _logs:
            tids = {thread.ident: thread.native_id for thread in threading.enumerate()}
            with worker.active_threads_lock:
                for ident, key in worker.active_threads.items():
                    if key in keys and (tid := tids.get(ident)):
                        span = self._watched.setdefault((tid, key), TaskSpan(tid, key))
                        span.end_ns = monotonic_ns()
            await asyncio.sleep(_POLL_SECONDS)
            keys &= worker.active_keys

    def close(self) -> None:
        global _logs, _wrapper
        with _lock:
            _logs = tuple(log for log in _logs if log is not self)
            # If somebody has wrapped it in turn, it stays, with no log to write to.
            if not _logs and _wrapper and vars(distributed.worker)["_run_task"] is _wrapper:
                distributed.worker._run_task, _wrapper = _wrapper.__wrapped__, None

    def all(self) -> list[Span]:
        spans = (*self._watched.copy().values(), *self.spans.copy())
        return [(span.start_ns, span.end_ns, span.tid, key_split(span.key)) for span in spans]

    def drop_before(self, until_ns: int) -> None:
        """Drops those that ended before then, while other threads go on adding."""
        for _ in range(len(self.spans)):
            span = self.spans.popleft()
            if span.end_ns > until_ns:
                self.spans.append(span)
