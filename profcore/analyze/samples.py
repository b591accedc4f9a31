"""The weighted, named samples of one process."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from functools import cache
from itertools import chain
from operator import itemgetter

from profcore.analyze import causes
from profcore.analyze.coverage import Coverage
from profcore.analyze.diagnostics import Diagnostics
from profcore.analyze.stacks import Namer, Stack, note
from profcore.analyze.tasks import Tasks
from profcore.analyze.weights import Weighed, cut_at_edges, weigh_running
from profcore.model.context import GIL_HOLDER, TASK, Context, as_pairs
from profcore.model.series import Series
from profcore.model.tables import ROOT
from profcore.model.values import FrameKind, Process, State
from profcore.spool import layout
from profcore.spool.file import RawSample, Spool

_LONGEST_WAIT_RECORD_NS = 40_000_000_000
_NEAR_NS = 10_000_000
_WORTH_REPORTING = 0.01
_TIME, _CPU, _AMOUNT, _DETAIL, _TASK, _NODE, _THREAD, _KIND, _LOST, _THROTTLED = range(10)
_UNSAMPLED = {layout.BEGIN: note("interpreter start-up"), layout.MISSED: note("not sampled")}
_STATES = {layout.WAITING: State.WAITING, layout.GIL: State.GIL, layout.AWAIT: State.WAITING}
_Place = tuple[int, int, list[int]]


class ProcessSamples:
    """Reads and weighs them. `add_to` then names them."""

    def __init__(self, spool: Spool, process: Process, coverage: Coverage, namer: Namer) -> None:
        self.spool = spool
        self.process = process
        self.coverage = coverage
        self.stacks = namer.stacks_of(spool)
        self._builder = namer.builder
        self._contexts: dict[tuple[int, State, bool, str | None, int], int] = {}
        self._running_by_tid: dict[int, list[Weighed]] = defaultdict(list)
        self.running: dict[int, list[Weighed]] = {}
        """By the thread's serial, in order of time."""
        self.waiting: list[Weighed] = []
        self._tasks = Tasks(spool, self.stacks)
        self._awaits: list[Weighed] = []
        self._startup: list[Weighed] = []
        self._unsampled_ns = 0
        self._unowned = 0
        """Samples of threads whose record is damaged."""
        self._read()

    def _read(self) -> None:
        by_thread: dict[int, list[RawSample]] = defaultdict(list)
        reach_ns = _LONGEST_WAIT_RECORD_NS if self.coverage.wall_spans else 0
        for sample in self.spool.samples(*self.coverage.extent(), reach_ns):
            if sample[_KIND] == layout.STEP:
                self._tasks.add_step(sample[_TASK], sample[_TIME], sample[_NODE])
            elif sample[_KIND] not in _STATES:
                by_thread[sample[_THREAD]].append(sample)
            elif self.coverage.wall_spans and sample[_THREAD] in self.spool.threads:
                self._take_wait(sample)
        for serial, samples in by_thread.items():
            if serial not in self.spool.threads:
                self._unowned += len(samples)
                continue
            samples.sort(key=itemgetter(_TIME))
            self.running[serial] = self._weigh(samples)
            self._running_by_tid[self.spool.threads[serial].tid] += self.running[serial]
            self._find_startup(serial, samples[0])

    def _take_wait(self, sample: RawSample) -> None:
        """Only what was seen to last is shared among windows: the rest may be other code's."""
        time_ns, since_ns, weight_ns = sample[:_DETAIL]
        rows = self._awaits if sample[_KIND] == layout.AWAIT else self.waiting
        sure_ns = max(0, min(weight_ns, time_ns - since_ns))
        pieces = self._pieces(time_ns, sure_ns, sample) if sure_ns else []
        if weight_ns > sure_ns and self.coverage.holds(since_ns, True):
            if pieces and pieces[0][1] == sure_ns:
                pieces = [(time_ns, weight_ns, sample)]
            else:
                rows.append((since_ns, weight_ns - sure_ns, sample))
        rows += pieces

    def _pieces(self, time_ns: int, weight_ns: int, sample: RawSample) -> list[Weighed]:
        waiting = sample[_KIND] in _STATES
        pieces = cut_at_edges(time_ns, weight_ns, self.coverage.edges)
        return [(t, w, sample) for t, w in pieces if self.coverage.holds(t, waiting)]

    def _weigh(self, samples: list[RawSample]) -> list[Weighed]:
        kept = []
        holds = self.coverage.holds
        for row in weigh_running(samples, self.coverage.major_edges):
            time_ns, weight_ns, sample = row
            if sample[_NODE]:
                if holds(time_ns):
                    kept.append(row)
            elif sample[_KIND] == layout.MISSED:
                kept += self._pieces(*row)
            elif sample[_KIND] == layout.END and holds(time_ns):
                self._unsampled_ns += weight_ns
        return kept

    def _find_startup(self, serial: int, first: RawSample) -> None:
        page = self.spool.page
        is_first = first[_KIND] == layout.BEGIN and self.spool.threads[serial].tid == page.pid
        if is_first and page.startup_cpu_ns and self.coverage.holds(page.started_ns):
            self._startup = self._startup or [(page.started_ns, page.startup_cpu_ns, first)]

    def context(
        self, serial: int, state: State, complete: bool, holder: str | None = None, task: int = 0
    ) -> int:
        key = serial, state, complete, holder, task
        if key not in self._contexts:
            thread = self.spool.threads[serial]
            name = self.spool.thread_name(thread)
            pairs = as_pairs({TASK: self._tasks.name(task), GIL_HOLDER: holder})
            scopes = self._tasks.scopes(task)
            context = Context(self.process, thread.tid, name, state, complete, pairs, scopes)
            self._contexts[key] = self._builder.context(context)
        return self._contexts[key]

    def _innermost_function(self, node: int) -> str | None:
        while node != ROOT:
            frame = self._builder.frames[self._builder.node_frame[node]]
            if frame.kind is FrameKind.PYTHON:
                return frame.name
            node = self._builder.node_parent[node]
        return None

    def _gil_holder(self, tid: int, time_ns: int) -> str | None:
        """The function of the holder's sample that is nearest in time, if one is near."""
        rows = self._running_by_tid.get(tid, [])
        index = bisect_left(rows, time_ns, key=itemgetter(0))
        nearest = min(
            rows[max(index - 1, 0) : index + 1], key=lambda r: abs(r[0] - time_ns), default=None
        )
        if nearest is None:
            return None
        thread = self.spool.thread_name(self.spool.threads[nearest[2][_THREAD]])
        is_near = abs(nearest[0] - time_ns) <= max(_NEAR_NS, 2 * nearest[1])
        name = self._innermost_function(self.stacks[nearest[2][_NODE]].node) if is_near else None
        return f"{name or '[not sampled]'} ({thread})"

    def add_to(self, series: Series, diagnostics: Diagnostics) -> None:
        totals: dict[Stack, list[int]] = defaultdict(lambda: [0, 0])
        """The count and the weight of its samples."""

        @cache
        def place(node: int, serial: int, kind: int, holder: str | None, task: int) -> _Place:
            if kind in _UNSAMPLED:
                stack = Stack(self._builder.stack([_UNSAMPLED[kind]]))
            else:
                stack = self.stacks[node]
            is_whole = not stack.gaps and kind not in _UNSAMPLED
            context = self.context(serial, _STATES.get(kind, State.RUNNING), is_whole, holder, task)
            return stack.node, context, totals[stack]

        epoch_ns = self.spool.page.epoch_ns
        for time_ns, weight_ns, sample in chain(
            *self.running.values(), self.waiting, self._startup
        ):
            task, node, serial, kind, lost, throttled = sample[_TASK:]
            holder = self._gil_holder(sample[_DETAIL], time_ns) if kind == layout.GIL else None
            leaf, context, total = place(node, serial, kind, holder, task)
            if leaf == ROOT:
                continue
            series.append(time_ns + epoch_ns, weight_ns, leaf, context)
            total[0] += 1
            total[1] += weight_ns
            if lost or throttled or kind in _UNSAMPLED:
                self._report_loss(time_ns, weight_ns, sample, diagnostics)
        self._report(totals, diagnostics)

    def _report_loss(
        self, end_ns: int, weight_ns: int, sample: RawSample, diagnostics: Diagnostics
    ) -> None:
        missed = causes.BLOCKED if sample[_DETAIL] else causes.FOUND_LATE
        for cause, count in (
            (causes.RING_FULL, sample[_LOST]),
            (causes.THROTTLED, sample[_THROTTLED]),
            (causes.STARTUP, int(sample[_KIND] == layout.BEGIN)),
            (missed, int(sample[_KIND] == layout.MISSED)),
        ):
            if count:
                span = end_ns, end_ns
                diagnostics.add(cause, self.process, count=count, weight_ns=weight_ns, span=span)

    def add_tasks_to(self, series: Series, diagnostics: Diagnostics) -> None:
        """A task's time is that of its awaits, and that of its thread during its steps."""
        if "tasks-not-followed" in self.spool.metadata:
            diagnostics.add(causes.TASKS_NOT_FOLLOWED, self.process)
        if not (self.coverage.wall_spans and self.spool.task_names):
            return
        for time_ns, weight_ns, sample in chain(self._awaits, *self.running.values(), self.waiting):
            task, node, serial, kind = sample[_TASK:_LOST]
            if not task or not self.coverage.holds(time_ns, True):
                continue
            if kind == layout.AWAIT:
                stack = self.stacks[node]
            else:
                stack = self._tasks.stack_of_step(task, time_ns, node)
            holder = self._gil_holder(sample[_DETAIL], time_ns) if kind == layout.GIL else None
            state = _STATES.get(kind, State.RUNNING)
            if stack.node != ROOT:
                context = self.context(serial, state, not stack.gaps, holder, task)
                series.append(time_ns + self.spool.page.epoch_ns, weight_ns, stack.node, context)

    def _report(self, totals: dict[Stack, list[int]], diagnostics: Diagnostics) -> None:
        if self._unowned:
            diagnostics.add(causes.DAMAGED, self.process, count=self._unowned)
        for stack, (count, weight_ns) in totals.items():
            for cause, library in stack.gaps if count else ():
                diagnostics.add(cause, self.process, library, count=count, weight_ns=weight_ns)
            diagnostics.add_unnamed(stack.unnamed if count else (), count, weight_ns)
        # Any thread's last moments fall after its last sample. That matters only in bulk.
        total_ns = sum(weight_ns for _, weight_ns in totals.values())
        if self._unsampled_ns > max(_NEAR_NS, _WORTH_REPORTING * total_ns):
            diagnostics.add(causes.TOO_SHORT, self.process, weight_ns=self._unsampled_ns)
