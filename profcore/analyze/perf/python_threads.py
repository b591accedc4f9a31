"""Joins perf's samples of a Python process with that process's own."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from itertools import compress
from operator import attrgetter, itemgetter
from typing import NamedTuple

from profcore.analyze.diagnostics import Diagnostics
from profcore.analyze.perf import causes
from profcore.analyze.perf.callers import Callers, OwnSample
from profcore.analyze.perf.kernel_chains import (
    Chain,
    KernelEntry,
    PerfSample,
    Split,
    Tick,
    split_ticks,
)
from profcore.analyze.perf.look_entries import entries_of_looks, site_of_look
from profcore.analyze.perf.records import Attr, Sample
from profcore.analyze.perf.stacks import UserStack
from profcore.analyze.perf.unwinding import IS_AARCH64, PC, SP
from profcore.analyze.samples import ProcessSamples
from profcore.analyze.stacks import note
from profcore.analyze.weights import Weighed
from profcore.model.context import Context
from profcore.model.series import Series
from profcore.model.spans import Span
from profcore.model.tables import ROOT, TablesBuilder
from profcore.model.values import FrameKind, State
from profcore.spool import layout
from profcore.symbols.frames import EVALUATOR

_TIME, _AMOUNT, _DETAIL, _NODE, _THREAD, _KIND = 0, 2, 3, 5, 6, 7
_PC_BITS = 48
_ARGUMENTS = (SP, 8, 2) if IS_AARCH64 else (SP, 5, 3)
_SURELY_SAMPLED = 50
"""A thread that ran for so many of perf's periods and has no sample was not being recorded."""
_KERNEL_UNKNOWN = note("kernel frames unknown")
_FRAMES_UNKNOWN = note("frames unknown")
_CALLER_UNKNOWN = note("caller unknown")
_TICKS = (layout.KERNEL, layout.TIMER_KERNEL)


def _entry_of(sample: Sample, attr: Attr) -> KernelEntry | None:
    """None for a sample in user code. The digest is that of the C function `pc_call_digest`."""
    if not (sample.kernel or attr.is_counted_by_kernel):
        return None
    pc = sample.registers.get(PC, sample.user[0] if sample.user else 0)
    if not all(number in sample.registers for number in _ARGUMENTS):
        return KernelEntry(pc, None)
    digest = 0
    for number in _ARGUMENTS:
        digest = (digest + sample.registers[number]) * 0x9E3779B97F4A7C15 % 2**64
    return KernelEntry(pc, digest >> _PC_BITS)


class _CounterSample(NamedTuple):
    time_ns: int
    amount: int
    series: Series
    thread_name: str
    frames: tuple[int, ...]
    site: Hashable


class PythonThreads:
    """Takes the samples of one data file, and then `finish_file`. `split_rows` comes last."""

    def __init__(
        self, samples: ProcessSamples, builder: TablesBuilder, diagnostics: Diagnostics
    ) -> None:
        self.samples = samples
        self._diagnostics = diagnostics
        self._builder = builder
        self._rows: dict[int, list[Weighed]] = defaultdict(list)
        for serial, rows in samples.running.items():
            self._rows[samples.spool.threads[serial].tid] += rows
        for rows in self._rows.values():
            rows.sort(key=itemgetter(0))
        self._splits: dict[tuple[int, int], Split] = {}
        self._clock: dict[int, list[PerfSample]] = defaultdict(list)
        self._counters: dict[int, list[_CounterSample]] = defaultdict(list)

    def take_clock(self, sample: Sample, attr: Attr, kernel: Chain) -> None:
        taken = PerfSample(sample.time_ns, sample.period, _entry_of(sample, attr), kernel)
        self._clock[sample.tid].append(taken)

    def take_counter(
        self, sample: Sample, attr: Attr, kernel: Chain, user: UserStack, series: Series, name: str
    ) -> None:
        native, entry = self._below_python(user), _entry_of(sample, attr)
        site = entry.pc if entry else self._site(native)
        taken = _CounterSample(sample.time_ns, sample.period, series, name, native + kernel, site)
        self._counters[sample.tid].append(taken)

    def finish_file(self, spans: list[Span], tick_ns: int, sees_kernel: bool) -> None:
        for tid in self._clock.keys() | self._counters.keys() if sees_kernel else ():
            self._split_ticks(tid, spans, tick_ns)
        for tid, counted in self._counters.items():
            self._add_counts(tid, counted)
        self._clock.clear()
        self._counters.clear()

    def _rows_in(self, tid: int, spans: list[Span]) -> Iterator[tuple[int, Weighed]]:
        """Each with the time of the one before it."""
        rows = self._rows[tid]
        for start_ns, end_ns in spans:
            first, end = (bisect_left(rows, t + 1, key=itemgetter(0)) for t in (start_ns, end_ns))
            previous_ns = start_ns
            for row in rows[first:end]:
                yield previous_ns, row
                previous_ns = row[0]

    def _split_ticks(self, tid: int, spans: list[Span], tick_ns: int) -> None:
        ticks, shown = [], []
        clock = sorted(self._clock[tid], key=attrgetter("time_ns"))
        looks = sorted((raw[_TIME], raw[_NODE]) for raw in self.samples.looks[tid])
        entries = entries_of_looks(looks, clock)
        for previous_ns, (time_ns, weight_ns, raw) in self._rows_in(tid, spans):
            if raw[_KIND] in _TICKS:
                arguments, pc = divmod(raw[_DETAIL], 1 << _PC_BITS)
                entry: KernelEntry | None = KernelEntry(pc, arguments)
            else:
                entry = entries.get(time_ns) if raw[_KIND] == layout.EXTRA_LOOK else None
            if entry and weight_ns > 0:
                node, traits = self.samples.stacks[raw[_NODE]]
                ticks.append(Tick(time_ns, previous_ns, raw[_AMOUNT], weight_ns, node, entry))
                shown.append(not traits.ended)  # What profcore asks of the kernel stays out.
        splits = split_ticks(ticks, clock, tick_ns)
        for tick, split in compress(zip(ticks, splits, strict=True), shown):
            self._splits.setdefault((tid, tick.time_ns), split)

    def split_rows(self, series: Series, rows: range) -> None:
        """Puts kernel frames under the `rows` of this process. A sample's parts keep its time."""
        epoch_ns = self.samples.spool.page.epoch_ns
        for row in rows if self._splits else ():
            time_ns, context = series.time_ns[row], self._builder.contexts[series.context[row]]
            if context.state is not State.RUNNING:
                continue
            caller = series.stack[row]
            split = self._splits.pop((context.tid, time_ns - epoch_ns), ())
            for part, (prefix, weight_ns) in enumerate(split):
                node = reduce(self._builder.node, prefix.chain, caller)
                if not prefix.reaches_leaf:
                    node = self._builder.stack([_KERNEL_UNKNOWN], node)
                    self._diagnostics.add(
                        causes.KERNEL_UNKNOWN, context.process, weight_ns=weight_ns
                    )
                if part:
                    series.append(time_ns, weight_ns, node, series.context[row])
                else:
                    series.stack[row], series.weight[row] = node, weight_ns

    def report_missed(
        self, seen: set[int], spans: list[Span], period_ns: int, doubtful: list[int]
    ) -> None:
        """Reports the threads that perf was not recording."""
        for tid in self._rows.keys() - seen:
            rows = [row for _, row in self._rows_in(tid, spans)]
            user_ns = sum(weight_ns for _, weight_ns, raw in rows if raw[_KIND] == layout.USER)
            total_ns = sum(weight_ns for _, weight_ns, _ in rows)
            is_suspect = tid in doubtful and total_ns > 2 * period_ns
            if is_suspect or user_ns > _SURELY_SAMPLED * period_ns:
                self._diagnostics.add(
                    causes.THREAD_MISSED, self.samples.process, weight_ns=total_ns
                )

    def _add_counts(self, tid: int, counted: list[_CounterSample]) -> None:
        builder, process, rows = self._builder, self.samples.process, self._rows.get(tid, [])
        clock = sorted(self._clock[tid], key=attrgetter("time_ns"))
        callers = Callers([self._own_sample(row, clock) for row in rows], builder)
        for time_ns, amount, series, thread_name, frames, site in counted:
            caller = callers.of(time_ns, site)
            if not caller.is_innermost:
                self._diagnostics.add(causes.CALLER_UNKNOWN, process, span=(time_ns, time_ns))
            gap = _FRAMES_UNKNOWN if caller.is_innermost else _CALLER_UNKNOWN
            node = reduce(builder.node, frames, builder.stack([gap], caller.stack))
            if rows:
                _, _, before = rows[max(bisect_left(rows, time_ns, key=itemgetter(0)) - 1, 0)]
                context = self.samples.context(before[_THREAD], State.RUNNING, False)
            else:
                context = builder.context(Context(process, tid, thread_name, complete=False))
            series.append(time_ns + self.samples.spool.page.epoch_ns, amount, node, context)

    def _below_python(self, stack: UserStack) -> tuple[int, ...]:
        """The native frames under the innermost eval loop, without a gap at their root."""
        frames = stack.frames
        for depth, index in reversed(list(enumerate(frames))):
            frame = self._builder.frames[index]
            if frame.interpreter and frame.name.startswith(EVALUATOR):
                frames = frames[depth + 1 :]
                break
        is_gap = frames and self._builder.frames[frames[0]].kind is FrameKind.NOTE
        return frames[1:] if is_gap else frames

    def _site(self, frames: Sequence[int]) -> Hashable:
        """The native function that a stack ends in. None for the evaluator."""
        leaf = self._builder.frames[frames[-1]] if frames else None
        return (leaf.name, leaf.library) if leaf and leaf.kind is FrameKind.NATIVE else None

    def _own_sample(self, row: Weighed, clock: Sequence[PerfSample]) -> OwnSample:
        time_ns, _, raw = row
        node, _ = self.samples.stacks[raw[_NODE]]
        leaf = [self._builder.node_frame[node]] if node != ROOT else []
        site = raw[_DETAIL] % (1 << _PC_BITS) if raw[_KIND] in _TICKS else self._site(leaf)
        if raw[_KIND] == layout.EXTRA_LOOK:
            site = site_of_look(time_ns, clock) or site
        return OwnSample(time_ns, site, node, bisect_left(self.samples.coverage.spans, (time_ns,)))
