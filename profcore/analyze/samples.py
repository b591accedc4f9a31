"""The weighted, named samples of one process."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from itertools import chain
from operator import itemgetter

from profcore.analyze import causes
from profcore.analyze.causes import Cause
from profcore.analyze.coverage import Coverage
from profcore.analyze.diagnostics import Diagnostics
from profcore.analyze.stacks import Namer, Traits, note
from profcore.analyze.tasks import Tasks
from profcore.analyze.weights import Weighed, cut_at_edges, weigh_running
from profcore.model.context import GIL_HOLDER, Context, as_pairs
from profcore.model.recount import RECOUNTED_CODES
from profcore.model.series import Series
from profcore.model.tables import ROOT
from profcore.model.values import FrameKind, Process, State
from profcore.spool import layout
from profcore.spool.file import RawSample, Spool
from profcore.spool.records import Labels, Thread

_LONGEST_WAIT_RECORD_NS = 40_000_000_000
_NEAR_NS = 10_000_000
_WORTH_REPORTING = 0.01
_TIME, _CPU, _AMOUNT, _DETAIL, _TASK, _NODE, _THREAD, _KIND, _LOST, _THROTTLED = range(10)
_UNSAMPLED = {layout.BEGIN: note("interpreter start-up"), layout.MISSED: note("not sampled")}
_STATES = {layout.WAITING: State.WAITING, layout.GIL: State.GIL, layout.AWAIT: State.WAITING}
_OBSTACLES = {
    layout.PYTHON_ONLY: causes.CALLERS_NEED_NATIVE,
    layout.NO_READV: causes.CALLERS_REFUSED,
}
_WHOLE = Traits()


class _Group:
    """Samples that differ only in their times, weights and nodes."""

    __slots__ = ("context", "count", "dated_gaps", "traits", "weight_ns")

    def __init__(self, context: int, traits: Traits) -> None:
        self.context, self.traits = context, traits
        self.count = self.weight_ns = 0
        self.dated_gaps = {gap for gap in traits.gaps if gap[0].code not in RECOUNTED_CODES}


class ProcessSamples:
    """Reads and weighs them. `add_to` then names them."""

    def __init__(self, spool: Spool, process: Process, coverage: Coverage, namer: Namer) -> None:
        self.spool = spool
        self.process = process
        self.coverage = coverage
        reach_ns = _LONGEST_WAIT_RECORD_NS if coverage.wall_spans else 0
        samples = spool.samples(*coverage.extent(), reach_ns)
        self.stacks = namer.stacks_of(spool)
        self._builder = namer.builder
        self._contexts: dict[tuple[int, State, bool, str | None, int, Labels | None], int] = {}
        self._running_by_tid: dict[int, list[Weighed]] = defaultdict(list)
        self.running: dict[int, list[Weighed]] = {}
        """By the thread's serial, in order of time."""
        self.looks: dict[int, list[RawSample]] = defaultdict(list)
        """By the thread's id, those beside signals, whether they got any time or not."""
        self.waiting: list[Weighed] = []
        self.places: list[RawSample] = []
        """Where the Python threads were while workers ran."""
        self.call_sites: set[int] = set()
        """The nodes of their waits at other times."""
        self.workers: dict[int, int] = {}
        """By a thread's serial, since when it is known as one."""
        self._without_callers: dict[int, Cause] = {}
        """By a worker's serial, why its callers cannot be looked for."""
        self.tasks = Tasks(spool, self.stacks)
        self._awaits: list[Weighed] = []
        self._startup: list[Weighed] = []
        self._unsampled_ns = 0
        self._unowned: list[int] = []
        """The times of the samples of threads whose record is damaged."""
        self._read(samples)

    def _read(self, raw: Iterable[RawSample]) -> None:
        by_thread: dict[int, list[RawSample]] = defaultdict(list)
        for sample in raw:
            if sample[_KIND] == layout.STEP:
                self.tasks.add_step(sample[_TASK], sample[_TIME], sample[_NODE])
            elif sample[_KIND] >= layout.CALLER:
                self._take_weightless(sample)
            elif sample[_KIND] not in _STATES:
                by_thread[sample[_THREAD]].append(sample)
            elif self.coverage.wall_spans and sample[_THREAD] in self.spool.threads:
                self._take_wait(sample)
        for serial, samples in by_thread.items():
            if serial not in self.spool.threads:
                self._unowned += map(itemgetter(_TIME), samples)
                continue
            samples.sort(key=itemgetter(_TIME))
            self.running[serial] = self._weigh(samples)
            self._running_by_tid[self.spool.threads[serial].tid] += self.running[serial]
            looks = (sample for sample in samples if sample[_KIND] == layout.EXTRA_LOOK)
            self.looks[self.spool.threads[serial].tid] += looks
            self._find_startup(serial, samples[0])

    def _take_weightless(self, sample: RawSample) -> None:
        if sample[_THREAD] not in self.spool.threads:
            return
        if sample[_KIND] == layout.CALLER:
            self.places.append(sample)
        elif sample[_KIND] == layout.CALL_SITE:
            self.call_sites.add(sample[_NODE])
        elif sample[_KIND] == layout.WORKER and sample[_DETAIL] in _OBSTACLES:
            self._without_callers[sample[_THREAD]] = _OBSTACLES[sample[_DETAIL]]
        elif sample[_KIND] == layout.WORKER:
            self.workers.setdefault(sample[_THREAD], sample[_TIME])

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
        for row in weigh_running(samples, self.coverage.major_edges, cache(self._line_of)):
            time_ns, weight_ns, sample = row
            if sample[_NODE]:
                if holds(time_ns):
                    kept.append(row)
            elif sample[_KIND] == layout.MISSED:
                kept += self._pieces(*row)
            elif sample[_KIND] == layout.END and holds(time_ns):
                self._unsampled_ns += weight_ns
        return kept

    def _line_of(self, node: int) -> tuple[int, int] | None:
        """The innermost Python frame's code and line."""
        with suppress(KeyError):
            while node:
                node, frame = self.spool.nodes[node]
                kind, code, line = self.spool.frames[frame]
                if kind == layout.PYTHON_FRAME:
                    return code, line
        return None

    def _find_startup(self, serial: int, first: RawSample) -> None:
        page = self.spool.page
        is_first = first[_KIND] == layout.BEGIN and self.spool.threads[serial].tid == page.pid
        if is_first and page.startup_cpu_ns and self.coverage.holds(page.started_ns):
            self._startup = self._startup or [(page.started_ns, page.startup_cpu_ns, first)]

    def context(
        self,
        serial: int,
        state: State,
        complete: bool,
        holder: str | None = None,
        task: int = 0,
        labels: Labels | None = None,
    ) -> int:
        key = serial, state, complete, holder, task, labels
        if key not in self._contexts:
            thread = self.spool.threads[serial]
            self._contexts[key] = self._new_context(thread, state, complete, holder, task, labels)
        return self._contexts[key]

    def context_of_block(
        self, serial: int, tid: int, complete: bool, task: int, labels: Labels | None
    ) -> int:
        """A thread may allocate and end before the collector has found it."""
        thread = self.spool.threads.get(serial) or Thread(tid, 0, "[ended thread]")
        return self._new_context(thread, State.RUNNING, complete, None, task, labels)

    def _new_context(
        self,
        thread: Thread,
        state: State,
        complete: bool,
        holder: str | None,
        task: int,
        labels: Labels | None,
    ) -> int:
        name = self.spool.thread_name(thread)
        given, scopes = self.tasks.describe(task, labels)
        pairs = as_pairs({**given, GIL_HOLDER: holder})
        return self._builder.context(
            Context(self.process, thread.tid, name, state, complete, pairs, scopes)
        )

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
        name = self._innermost_function(self.stacks[nearest[2][_NODE]][0]) if is_near else None
        return f"{name or '[not sampled]'} ({thread})"

    def add_to(self, series: Series, diagnostics: Diagnostics) -> None:
        groups: dict[tuple[int, int, int, str | None, int], _Group] = {}
        epoch_ns, stacks, known = self.spool.page.epoch_ns, self.stacks, self.stacks.known
        add_time, add_weight, add_stack, add_context = (c.append for c in series.columns)
        for time_ns, weight_ns, sample in chain(
            *self.running.values(), self.waiting, self._startup
        ):
            _, _, _, detail, task, node, serial, kind, lost, throttled = sample
            if is_unsampled := kind in _UNSAMPLED:
                leaf, traits = self._builder.stack([_UNSAMPLED[kind]]), _WHOLE
            else:
                leaf, traits = known.get(node) or stacks[node]
            if leaf == ROOT:
                continue
            holder = self._gil_holder(detail, time_ns) if kind == layout.GIL else None
            # Traits are slow to hash. The group keeps them alive, and so their id.
            group = groups.get(key := (id(traits), serial, kind, holder, task))
            if group is None:
                state, is_whole = (
                    _STATES.get(kind, State.RUNNING),
                    not (traits.gaps or is_unsampled),
                )
                context = self.context(serial, state, is_whole, holder, task, traits.labels)
                group = groups[key] = _Group(context, traits)
            add_time(time_ns + epoch_ns)
            add_weight(weight_ns)
            add_stack(leaf)
            add_context(group.context)
            group.count += 1
            group.weight_ns += weight_ns
            if lost or throttled or is_unsampled:
                self._report_loss(time_ns, weight_ns, sample, diagnostics)
            for cause, library in group.dated_gaps:
                span = time_ns, time_ns
                diagnostics.add(cause, self.process, library, weight_ns=weight_ns, span=span)
        self._report(groups.values(), diagnostics)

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

    def add_tasks_to(self, series: Series) -> None:
        """A task's time is that of its awaits, and that of its thread during its steps."""
        if not (self.coverage.wall_spans and self.spool.task_names):
            return
        for time_ns, weight_ns, sample in chain(self._awaits, *self.running.values(), self.waiting):
            task, node, serial, kind = sample[_TASK:_LOST]
            if not task or not self.coverage.holds(time_ns, True):
                continue
            if kind == layout.AWAIT:
                leaf, traits = self.stacks[node]
            else:
                leaf, traits = self.tasks.stack_of_step(task, time_ns, node)
            holder = self._gil_holder(sample[_DETAIL], time_ns) if kind == layout.GIL else None
            state = _STATES.get(kind, State.RUNNING)
            if leaf != ROOT:
                context = self.context(serial, state, not traits.gaps, holder, task, traits.labels)
                series.append(time_ns + self.spool.page.epoch_ns, weight_ns, leaf, context)

    def _report(self, groups: Collection[_Group], diagnostics: Diagnostics) -> None:
        for time_ns in filter(self.coverage.holds, self._unowned):
            diagnostics.add(causes.DAMAGED, self.process, span=(time_ns, time_ns))
        for group in groups:
            count, weight_ns = group.count, group.weight_ns
            for cause, library in group.traits.gaps - group.dated_gaps:
                diagnostics.add(cause, self.process, library, count=count, weight_ns=weight_ns)
            if group.traits.lacks_line:
                diagnostics.add(causes.JIT_LINE, self.process, count=count, weight_ns=weight_ns)
            if group.traits.labels and group.traits.labels.is_folded:
                cause = causes.LABELS_FOLDED
                diagnostics.add(cause, self.process, count=count, weight_ns=weight_ns)
            diagnostics.add_unnamed(group.traits.unnamed, count, weight_ns)
        # Any thread's last moments fall after its last sample. That matters only in bulk.
        total_ns = sum(group.weight_ns for group in groups)
        if self._unsampled_ns > max(_NEAR_NS, _WORTH_REPORTING * total_ns):
            diagnostics.add(causes.TOO_SHORT, self.process, weight_ns=self._unsampled_ns)
        self._report_missing_callers(total_ns, diagnostics)

    def _report_missing_callers(self, total_ns: int, diagnostics: Diagnostics) -> None:
        """Not for the little that an allocator's or a logger's thread does."""
        line_of = cache(self._line_of)  # A Python thread looks like a worker as it ends.
        missing = [
            (cause, row)
            for serial, cause in self._without_callers.items()
            for row in self.running.get(serial, ())
            if not (self.coverage.holds(row[0], True) or line_of(row[2][_NODE]))
        ]
        if sum(row[1] for _, row in missing) > max(_NEAR_NS, _WORTH_REPORTING * total_ns):
            for cause, (time_ns, weight_ns, _) in missing:
                diagnostics.add(cause, self.process, weight_ns=weight_ns, span=(time_ns, time_ns))
