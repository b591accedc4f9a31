"""Has the workers of idle process pools join, if those began before the first window.

With the gate closed, nothing of profcore runs in a new worker. A pool's own queue is the one way
in. So each worker gets a job that joins and then waits for the others, lest one take two.
"""

import sys

from profcore.errors import suppress
from profcore.native import lib
from profcore.options import real
from profcore.record import child_cpu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    _Pool = tuple[list[int], Callable[[str], Callable[[float], object]]]
    """Its workers' pids, and what gives it code to run. That returns what waits for the job."""

_PATIENCE_NS = 2_000_000_000
_EXECUTORS = (
    "concurrent.futures.process",
    "loky.process_executor",
    "joblib.externals.loky.process_executor",
)
_JOB = "__import__('profcore.record.process').record.process.join_late({!r}, {}, {})"


def _executors(module: "Any") -> "Iterator[_Pool]":
    for thread in list(module._threads_wakeups):
        pool = thread.executor_reference()
        if not pool or pool._pending_work_items or getattr(pool, "_max_tasks_per_child", None):
            continue
        # This very thread may hold it, under a signal handler.
        if not (getattr(pool, "_shutdown_lock", None) or pool._flags.shutdown_lock).locked():
            submit = module.ProcessPoolExecutor.submit.__get__(pool)  # Not the program's own.
            yield list(pool._processes), lambda code, f=submit: f(exec, code, {}).exception  # type: ignore[misc]


def _multiprocessing_pools(module: "Any") -> "Iterator[_Pool]":
    for finalizer in list(sys.modules["multiprocessing.util"]._finalizer_registry.values()):
        pool: Any = getattr(finalizer, "_weakref", type(None))()
        is_of_processes = isinstance(pool, module.Pool) and not isinstance(pool, module.ThreadPool)
        if is_of_processes and not pool._cache and not pool._maxtasksperchild:
            apply = module.Pool.apply_async.__get__(pool)
            yield [w.pid for w in pool._pool], lambda code, f=apply: f(exec, (code, {})).wait  # type: ignore[misc]


def _idle_pools() -> "list[_Pool]":
    finders = dict.fromkeys(_EXECUTORS, _executors) | {
        "multiprocessing.pool": _multiprocessing_pools
    }
    pools: list[_Pool] = []
    for name in finders.keys() & sys.modules.keys():
        with suppress(Exception):  # Their insides are private, and may change.
            pools += finders[name](sys.modules[name])
    own = child_cpu.descendants().keys() if pools else set()  # A fork has its parent's, too.
    return [(pids, give) for pids, give in pools if pids and set(pids) <= own]


def invite(spool_path: str) -> None:
    pools, deadline_ns = _idle_pools(), real.monotonic_ns() + _PATIENCE_NS
    expected = lib.pc_control_first_page().processes + sum(len(pids) for pids, _ in pools)
    waits = []
    for pids, give in pools:
        with suppress(Exception):  # It is broken or closed.
            waits += [give(_JOB.format(spool_path, expected, deadline_ns)) for _ in pids]
    for wait in waits:
        with suppress(Exception):  # A worker that has not joined counts as an uncaptured child.
            wait(max(deadline_ns - real.monotonic_ns(), 0) / 1e9)


def await_others(expected: int, deadline_ns: int) -> None:
    """In a worker that has joined."""
    while lib.pc_control_first_page().processes < expected and real.monotonic_ns() < deadline_ns:
        real.sleep(0.002)
