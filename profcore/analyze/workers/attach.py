"""Rewrites the stacks and contexts of workers' samples."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, lru_cache, reduce
from itertools import pairwise, takewhile

from attrs import evolve

from profcore.analyze.samples import ProcessSamples
from profcore.analyze.stacks import Namer
from profcore.analyze.workers.calls import Call, Place, Sites, Timeline
from profcore.analyze.workers.pools import Shapes
from profcore.model.context import as_pairs
from profcore.model.series import Series
from profcore.model.tables import ROOT
from profcore.model.values import Frame, FrameKind, State
from profcore.model.workers import SHARED_WORKERS, SPINNING, WORKERS

_ALLOCATOR_THREAD = "jemalloc_bg_thd"
_PAUSE_NS = 50_000_000
"""A thread's samples with no longer gap are one stretch of work."""
_LEAST_OWN_WORK_NS = 20_000_000
_LEAST_OWN_SHARE = 0.05
_FEW_FUNCTIONS = 3
_PLACES_KEPT = 64
"""A thread's rows come in order of time, and neighbours mostly have the same callers."""

_Thread = tuple[int, int]
"""The id of its process, and its tid."""


class Workers:
    def __init__(self, namer: Namer) -> None:
        self._namer, self._builder = namer, namer.builder
        self._places: dict[int, list[Place]] = defaultdict(list)
        self._since_ns: dict[_Thread, int] = {}
        """From when on the places hold for each worker's samples."""
        self._shapes = Shapes(self._builder)
        self._sites = Sites(self._builder, self._shapes)
        self._grafts: dict[tuple[int, int], dict[int, int]] = {}
        self._python_only = cache(self._without_native)
        self._placed = lru_cache(_PLACES_KEPT)(self._place)
        self._uses = cache(self._is_linked)

    def add(self, samples: ProcessSamples) -> None:
        process, spool = samples.process.id, samples.spool
        epoch_ns = spool.page.epoch_ns
        for serial, time_ns in samples.workers.items():
            self._since_ns.setdefault((process, spool.threads[serial].tid), time_ns + epoch_ns)
        for node in samples.call_sites:
            self._sites.learn(samples.stacks[node][0], waits=True)
        # A wait that was read later holds from the first sight of the same reading of the clock.
        waits = {
            (serial, cpu_ns): node
            for _, cpu_ns, _, is_whole, _, node, serial, *_ in samples.places
            if is_whole
        }
        for time_ns, cpu_ns, _, _, task, node, serial, *_ in samples.places:
            wait = waits.get((serial, cpu_ns))
            leaf, traits = samples.stacks[wait or node]
            pairs, scopes = samples.tasks.describe(task, traits.labels)
            tid = spool.threads[serial].tid
            place = Place(time_ns + epoch_ns, tid, leaf, bool(wait), as_pairs(pairs), scopes)
            self._places[process].append(place)
            self._sites.learn(leaf, waits=bool(wait))

    def attach(self, series: Series) -> None:
        """To the samples of time of all that was added."""
        if not self._since_ns:
            return
        contexts, processes = self._builder.contexts, {process for process, _ in self._since_ns}
        rows: dict[_Thread, list[int]] = defaultdict(list)
        rows_of = {
            index: rows[context.process.id, context.tid]
            for index in set(series.context)
            if (context := contexts[index]).process.id in processes
            and context.state is State.RUNNING
        }
        for row, index in enumerate(series.context):
            if index in rows_of:
                rows_of[index].append(row)
        firsts = {thread: self._first_library(series, its) for thread, its in rows.items()}
        timeline = cache(lambda process, pool: self._timeline(process, pool, firsts))
        for thread, its_rows in rows.items():
            calls: Sequence[Sequence[Call]] = [()] * len(its_rows)
            is_allocators = contexts[series.context[its_rows[-1]]].thread_name == _ALLOCATOR_THREAD
            if (pool := firsts[thread]) and thread in self._since_ns and not is_allocators:
                its_rows.sort(key=series.time_ns.__getitem__)
                calls = self._calls(series, its_rows, thread, timeline(thread[0], pool))
            for row, its_calls in zip(its_rows, calls, strict=True):
                self._rewrite(series, row, its_calls)

    def _first_library(self, series: Series, rows: list[int]) -> str | None:
        """It also learns from these stacks. One that does not reach the root says little."""
        votes: Counter[tuple[bool, str]] = Counter()
        pairs = zip(
            map(series.stack.__getitem__, rows), map(series.context.__getitem__, rows), strict=True
        )
        for (stack, context), count in Counter(pairs).items():
            self._sites.learn(stack, waits=False)
            if (first := self._shapes[stack].first) is not None:
                votes[self._builder.contexts[context].complete, first] += count
        return max(votes, key=lambda vote: (vote[0], votes[vote]))[1] if votes else None

    def _timeline(self, process: int, pool: str, firsts: dict[_Thread, str | None]) -> Timeline:
        # The pool's own threads have Python frames in callbacks, and so has a server's main one.
        places = (p for p in self._places[process] if firsts.get((process, p.tid)) != pool)
        return Timeline(
            sorted(places, key=lambda place: place.time_ns),
            lambda place: self._sites.call(place, pool, lambda user: self._uses(user, pool)),
        )

    @cached_property
    def _needed(self) -> Callable[[str], list[str]]:
        """By a library's file name."""
        native = self._namer.native
        files = {os.path.basename(file.path): file for file in native.by_library}
        return cache(lambda n: native.symbolizer.library(files[n]).needed() if n in files else [])

    def _is_linked(self, user: str, pool: str) -> bool:
        """Directly, or through other libraries that were sampled."""
        wanted, names = os.path.basename(pool), [os.path.basename(user)]
        for name in names:
            # libpool.so.1 is a link to libpool.so.1.2.
            if f"{wanted}.".startswith(f"{name}."):
                return True
            names += (other for other in self._needed(name) if other not in names)
        return False

    def _calls(
        self, series: Series, rows: list[int], thread: _Thread, timeline: Timeline
    ) -> list[Sequence[Call]]:
        since_ns, times = self._since_ns[thread], series.time_ns
        calls = [timeline.at(times[row]) if times[row] >= since_ns else () for row in rows]
        shapes = [self._shapes[series.stack[row]] for row in rows]
        for stretch in _stretches([times[row] for row in rows]):
            work = [i for i in stretch if not shapes[i].spins and times[rows[i]] >= since_ns]
            unasked = [i for i in work if not calls[i]]
            weight = sum(series.weight[rows[i]] for i in unasked)
            least = _LEAST_OWN_SHARE * sum(series.weight[rows[i]] for i in work)
            if weight < max(_LEAST_OWN_WORK_NS, least):
                continue
            # It goes on while nobody is in its library, so it has a job of its own. If that is
            # only in a few functions, such as a pool's way to wait, the rest is for the callers.
            own = {shapes[i].function for i in unasked}
            for i in work:
                if len(own) > _FEW_FUNCTIONS or shapes[i].function in own:
                    calls[i] = ()
        # A thread that runs Python code is another's worker only in a known pool.
        return [
            found if shape.python == ROOT or shape.is_in_a_job else ()
            for found, shape in zip(calls, shapes, strict=True)
        ]

    def _rewrite(self, series: Series, row: int, calls: Sequence[Call]) -> None:
        stack = series.stack[row]
        shape = self._shapes[stack]
        if calls:
            marker, series.context[row] = self._placed(series.context[row], tuple(calls))
            note = SPINNING if shape.spins else None
            series.stack[row] = self._grafted(stack, ROOT, marker, note)
        elif shape.spins:
            series.stack[row] = self._grafted(stack, shape.python, shape.python, SPINNING)

    def _place(self, own: int, calls: Sequence[Call]) -> tuple[int, int]:
        """The marker's node, and the context `own` with what all of the callers share."""
        builder, context = self._builder, self._builder.contexts[own]
        caller = reduce(self._common, (self._python_only(call.python) for call in calls))
        place, *others = (call.place for call in calls)
        pairs = (p for p in place.pairs if all(p in other.pairs for other in others))
        scopes = (s for s in place.task_scopes if all(s in other.task_scopes for other in others))
        context = evolve(
            context,
            pairs=as_pairs(dict((*pairs, *context.pairs))),
            task_scopes=tuple(dict.fromkeys((*context.task_scopes, *scopes))),
            caller_tid=None if others else place.tid,
        )
        marker = builder.stack([SHARED_WORKERS if others else WORKERS], caller)
        return marker, builder.context(context)

    def _path(self, node: int) -> Iterator[int]:
        """Leaf first."""
        while node != ROOT:
            yield node
            node = self._builder.node_parent[node]

    def _without_native(self, node: int) -> int:
        builder = self._builder
        indexes = builder.tables().frame_indexes(node)
        python = (index for index in indexes if builder.frames[index].kind is FrameKind.PYTHON)
        return reduce(builder.node, python, ROOT)

    def _common(self, one: int, other: int) -> int:
        while one != other:  # A parent comes before its children.
            one, other = min(one, other), self._builder.node_parent[max(one, other)]
        return one

    def _grafted(self, stack: int, above: int, onto: int, note: Frame | None) -> int:
        """The frames of `stack` below its node `above`, under the node `onto` and the note."""
        builder = self._builder
        if note:
            onto = builder.stack([note], onto)
        known = self._grafts.setdefault((above, onto), {above: onto})
        for node in reversed(list(takewhile(lambda node: node not in known, self._path(stack)))):
            known[node] = builder.node(known[builder.node_parent[node]], builder.node_frame[node])
        return known[stack]


def _stretches(times: Sequence[int]) -> Iterator[range]:
    starts = [i for i in range(1, len(times)) if times[i] - times[i - 1] > _PAUSE_NS]
    return (range(start, end) for start, end in pairwise([0, *starts, len(times)]))
