"""Where each thread and task of a process was, as `_native/collector/dump.h` has written it."""

from __future__ import annotations

from typing import NamedTuple

from profcore.analyze.stacks import Namer
from profcore.analyze.tasks import Tasks
from profcore.model.context import TASK
from profcore.model.values import State
from profcore.spool import layout
from profcore.spool.file import Spool

_STATES = {
    layout.DUMP_RUNNING: State.RUNNING,
    layout.DUMP_WAITING: State.WAITING,
    layout.DUMP_GIL: State.GIL,
}


class ThreadPlace(NamedTuple):
    tid: int
    name: str
    state: State
    holds_gil: bool
    idle_seconds: float
    """For at least so long it has not run."""
    here_seconds: float
    """For so long each check has found it at the same Python instruction."""
    task: str | None
    labels: dict[str, str]
    stack: int


class TaskPlace(NamedTuple):
    name: str
    tid: int
    waiting_seconds: float
    awaited_by: str | None
    labels: dict[str, str]
    stack: int


def places(spool: Spool, asked_ns: int, namer: Namer) -> tuple[list[ThreadPlace], list[TaskPlace]]:
    """Their stacks are nodes of the namer's builder. A task that runs is shown by its thread."""
    samples = spool.samples(asked_ns, spool.page.written_ns, 0)
    stacks = namer.stacks_of(spool)
    tasks = Tasks(spool, stacks)
    of_threads: dict[int, ThreadPlace] = {}
    of_tasks: dict[int, TaskPlace] = {}
    for time_ns, since_ns, _, detail, tag, node, serial, kind, *_ in samples:
        if kind < layout.DUMP_RUNNING or time_ns < asked_ns or serial not in spool.threads:
            continue
        thread, (leaf, traits) = spool.threads[serial], stacks[node]
        labels, _ = tasks.describe(tag, traits.labels)
        task, seconds = labels.pop(TASK, None), round((time_ns - since_ns) / 1e9, 3)
        if kind == layout.DUMP_TASK:
            awaiter = tasks.name(detail << layout.SCOPE_BITS)
            place = TaskPlace(task or "", thread.tid, seconds, awaiter, labels, leaf)
            of_tasks[tag >> layout.SCOPE_BITS] = place
            continue
        state = _STATES[kind]
        holds_gil = thread.tid == spool.page.gil_holder
        idle = 0 if state is State.RUNNING else round((time_ns - detail) / 1e9, 3)
        name = spool.thread_name(thread)
        of_threads[serial] = ThreadPlace(
            thread.tid, name, state, holds_gil, idle, seconds, task, labels, leaf
        )
    threads = sorted(of_threads.values(), key=lambda t: (t.tid != spool.page.pid, t.tid))
    return threads, [of_tasks[number] for number in sorted(of_tasks)]
