"""The asyncio tasks of one process: their names, their scopes and their own wall time."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from operator import itemgetter

from profcore.analyze.labels import decoded
from profcore.analyze.stacks import Stack, Stacks
from profcore.model.context import TASK
from profcore.spool import layout
from profcore.spool.file import Spool
from profcore.spool.records import Labels

_NESTED_SCOPES_MAX = 64


class Tasks:
    """A `tag` is the `task` field of a spooled sample."""

    def __init__(self, spool: Spool, stacks: Stacks) -> None:
        self._spool = spool
        self._stacks = stacks
        self._steps: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._under_awaiters: dict[tuple[int, int], Stack] = {}

    def name(self, tag: int) -> str | None:
        if not tag:
            return None
        return self._spool.task_names.get(tag >> layout.SCOPE_BITS, "[unnamed task]")

    def scopes(self, tag: int) -> tuple[int, ...]:
        scopes: list[int] = []
        token = tag & layout.SCOPE_MASK
        while token and len(scopes) < _NESTED_SCOPES_MAX:
            scopes.append(token)
            token = self._spool.outer_scopes.get(token, 0)
        return tuple(scopes)

    def describe(self, tag: int, labels: Labels | None) -> tuple[dict[str, str], tuple[int, ...]]:
        """A sample's labels with its task's name, and its scopes."""
        pairs, scopes = decoded(labels, self._spool)
        if (name := self.name(tag)) is not None:
            pairs[TASK] = name
        return pairs, tuple(dict.fromkeys((*self.scopes(tag), *scopes)))

    def add_step(self, tag: int, time_ns: int, awaiters: int) -> None:
        """In order of time. `awaiters` is the stack of the tasks that waited for this one."""
        self._steps[tag >> layout.SCOPE_BITS].append((time_ns, awaiters))

    def stack_of_step(self, tag: int, time_ns: int, node: int) -> Stack:
        """A thread's stack as its task's: the tasks that await it replace the event loop."""
        steps = self._steps.get(tag >> layout.SCOPE_BITS) or [(0, 0)]
        index = min(bisect_left(steps, time_ns, key=itemgetter(0)), len(steps) - 1)
        key = steps[index][1], node
        if key not in self._under_awaiters:
            self._under_awaiters[key] = self._stacks.extended(key[0], self._from_coroutine(node))
        return self._under_awaiters[key]

    def _from_coroutine(self, node: int) -> list[int]:
        """The frames from the outermost coroutine on, or all where there is none."""
        frames: list[int] = []
        length = None
        while node in self._spool.nodes:
            node, frame = self._spool.nodes[node]
            frames.append(frame)
            kind, owner, _ = self._spool.frames.get(frame, (-1, 0, 0))
            code = self._spool.codes.get(owner) if kind == layout.PYTHON_FRAME else None
            if code and code.is_coroutine:
                length = len(frames)
        return frames[:length][::-1]
