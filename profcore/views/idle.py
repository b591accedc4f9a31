"""Tells a thread that waits for work from one that is stuck in the middle of it.

Only what is known to be a wait for work counts: a thread that is left out must not be the answer.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from profcore.model.context import TASK, Context
from profcore.model.tables import Tables
from profcore.model.values import Frame, FrameKind, State

Thread = tuple[int, int]
"""The id of its process, and its tid."""

_IDLE_SHARE = 0.99
_LIFELONG_SHARE = 0.9
_SMALLEST_POOL = 3

_POOL_FILE = re.compile(r"/(concurrent/futures/thread|multiprocessing/pool)\.py$")
_WAITING_FILE = re.compile(
    r"/python3[.\dt]*/(threading|queue|selectors|socket|socketserver|asyncio/\w+"
    r"|concurrent/futures/(thread|process)|multiprocessing/(connection|pool|queues))\.py$"
)
_INSTALLED = re.compile(r"/python3[.\dt]*/")
_EVENT_LOOPS = {"BaseEventLoop._run_once", "BaseServer.serve_forever", "uv_run"}
_TAKES_WORK = re.compile(r"(Simple)?Queue\.get$|_queue_SimpleQueue_get|(socket\.)?accept4?$")
_SLEEPS = re.compile(r".*nanosleep")
_WAITS_FOR_A_PEER = re.compile(
    r"Thread\.join$|Queue\.(join|put)$|Barrier\.wait$|.*Semaphore\.acquire$|_WorkItem\.run$"
    r"|.*(pthread_(mutex_\w*lock|rwlock_\w*lock|\w*join)|lll_lock_wait)"
)
_ACQUIRES = re.compile(r"\w*lock_(PyThread_)?acquire|_thread_R?[Ll]ock_|\w*semlock_acquire", re.I)


def thread_of(context: Context) -> Thread:
    return context.process.id, context.tid


def may_be_idle(context: Context) -> bool:
    is_main = context.tid == context.process.pid
    return context.state is State.WAITING and not is_main and context.label(TASK) is None


def _waits_for_work(stack: Sequence[Frame], alike: int) -> bool:
    """`alike` is the number of threads that wait with this stack."""
    python = [frame for frame in stack if frame.kind is FrameKind.PYTHON]
    own = [frame for frame in python if not _WAITING_FILE.search(frame.file or "")]
    wait = [frame.name for frame in (stack[stack.index(own[-1]) + 1 :] if own else stack)]

    def is_in(pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.match, wait))

    has_a_job = bool(own) and any(_POOL_FILE.search(frame.file or "") for frame in python)
    # A condition is built on a lock, and is no contest for one.
    wants_a_lock = is_in(_ACQUIRES) and "Condition.wait" not in wait
    if has_a_job or wants_a_lock or is_in(_WAITS_FOR_A_PEER):
        return False
    if not own or not _EVENT_LOOPS.isdisjoint(wait):
        return True
    if len(own) <= 2 and is_in(_TAKES_WORK):
        return True
    # A thread's first function has called nothing else yet: it is between two rounds of work.
    # With native=False, no frame says what for, and only a pool of such threads counts.
    is_a_helper = bool(_INSTALLED.search(own[0].file or "")) and bool(wait)
    is_a_pool = not wait and alike >= _SMALLEST_POOL
    return len(own) == 1 and (is_in(_SLEEPS) or is_a_helper or is_a_pool)


def idle_threads(
    tables: Tables, by_context: Mapping[int, int], by_stack: Mapping[int, Mapping[int, int]]
) -> dict[Thread, int]:
    """The threads, other than main ones, that waited for work throughout, with that stack."""
    lived: Counter[Thread] = Counter()
    longest_wait: dict[Thread, tuple[int, int]] = {}
    for index, weight in by_context.items():
        context = tables.contexts[index]
        thread = thread_of(context)
        lived[thread] += weight
        if may_be_idle(context):
            for stack, waited in by_stack[index].items():
                longest_wait[thread] = max(longest_wait.get(thread, (0, 0)), (waited, stack))
    longest_life: Counter[int] = Counter()
    for (process, _), weight in lived.items():
        longest_life[process] = max(longest_life[process], weight)
    still = {
        thread: stack
        for thread, (weight, stack) in longest_wait.items()
        if weight >= lived[thread] * _IDLE_SHARE
        and lived[thread] >= longest_life[thread[0]] * _LIFELONG_SHARE
    }
    between_jobs = {
        stack
        for stack, alike in Counter(still.values()).items()
        if _waits_for_work([tables.frames[i] for i in tables.frame_indexes(stack)], alike)
    }
    idle = {thread: stack for thread, stack in still.items() if stack in between_jobs}
    return idle if len(idle) < len(lived) else {}
