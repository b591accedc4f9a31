"""Joins perf's samples of a Python process with that process's own."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

from profcore.analyze.coverage import Coverage
from profcore.analyze.findings import Findings
from profcore.analyze.perf import causes
from profcore.analyze.perf.callers import Callers, Witness
from profcore.analyze.perf.kernel_chains import Call, Chain, Probe, Split, Tick, graft
from profcore.analyze.perf.records import Attr, Sample
from profcore.analyze.perf.stacks import UserStack
from profcore.analyze.perf.unwinding import IS_AARCH64, PC, SP, registers_by_number
from profcore.analyze.samples import ProcessSamples
from profcore.analyze.stacks import EVALUATOR, note
from profcore.analyze.weights import Weighed
from profcore.model.context import Context
from profcore.model.series import Series
from profcore.model.tables import ROOT, TablesBuilder
from profcore.model.values import FrameKind, State
from profcore.spool import layout

_AMOUNT, _DETAIL, _NODE, _THREAD, _KIND = 2, 3, 5, 6, 7
_PC_BITS = 48
_ARGUMENTS = (SP, 8, 2) if IS_AARCH64 else (SP, 5, 3)
_SURELY_SAMPLED = 50
"""A thread that ran for so many of perf's periods and has no sample was not being recorded."""
_KERNEL_UNKNOWN = note("kernel frames unknown")
_FRAMES_UNKNOWN = note("frames unknown")
_CALLER_UNKNOWN = note("caller unknown")
_TICKS = (layout.KERNEL, layout.TIMER_KERNEL)


def call_of(sample: Sample, attr: Attr) -> Call | None:
    """The digest is that of `pc_call_digest` in `_native/capture/arch.h`."""
    registers = registers_by_number(attr.register_mask, sample.registers)
    pc = registers.get(PC, sample.user[0] if sample.user else None)
    if pc is None or not sample.kernel:
        return None
    if not all(number in registers for number in _ARGUMENTS):
        return Call(pc, None)
    digest = 0
    for number in _ARGUMENTS:
        digest = (digest + registers[number]) * 0x9E3779B97F4A7C15 % 2**64
    return Call(pc, digest >> _PC_BITS)


def kernel_entry(sample: Sample, attr: Attr) -> int | None:
    """The user PC from which the kernel was entered for this event. None for one in user code."""
    if not (sample.kernel or attr.is_counted_by_kernel):
        return None
    registers = registers_by_number(attr.register_mask, sample.registers)
    return registers.get(PC, sample.user[0] if sample.user else 0)


class Count(NamedTuple):
    """One sample of a counter."""

    time_ns: int
    amount: int
    series: Series
    thread_name: str
    user: UserStack
    kernel: Chain
    kernel_entry: int | None


class Seen:
    """What one perf saw of one Python process."""

    def __init__(self) -> None:
        self.probes: dict[int, list[Probe]] = defaultdict(list)
        self.counts: dict[int, list[Count]] = defaultdict(list)


class PythonThreads:
    def __init__(self, samples: ProcessSamples, builder: TablesBuilder, findings: Findings) -> None:
        self.samples = samples
        self._findings = findings
        self._builder = builder
        self._rows: dict[int, list[Weighed]] = defaultdict(list)
        for serial, rows in samples.running.items():
            self._rows[samples.spool.threads[serial].tid] += rows
        for rows in self._rows.values():
            rows.sort(key=itemgetter(0))
        self._splits: dict[tuple[int, int], Split] = {}

    def _rows_in(self, tid: int, spans: Coverage) -> Iterator[tuple[int, Weighed]]:
        """Each with the time of the one before it."""
        rows = self._rows[tid]
        for start_ns, end_ns in spans.spans:
            first, end = (bisect_left(rows, t + 1, key=itemgetter(0)) for t in (start_ns, end_ns))
            previous_ns = start_ns
            for row in rows[first:end]:
                yield previous_ns, row
                previous_ns = row[0]

    def graft(self, seen: Seen, spans: Coverage, tick_ns: int) -> None:
        """Decides how the kernel samples within `spans` split. `apply` then splits them."""
        for tid in self._rows:
            if tid not in seen.probes and tid not in seen.counts:
                continue
            ticks, shown = [], []
            for previous_ns, (time_ns, weight_ns, raw) in self._rows_in(tid, spans):
                if raw[_KIND] in _TICKS and weight_ns > 0:
                    stack = self.samples.stacks[raw[_NODE]]
                    arguments, pc = divmod(raw[_DETAIL], 1 << _PC_BITS)
                    call = Call(pc, arguments)
                    tick = Tick(time_ns, previous_ns, raw[_AMOUNT], weight_ns, stack.node, call)
                    ticks.append(tick)
                    shown.append(not stack.ended)  # What profcore asks of the kernel stays out.
            probes = sorted(seen.probes[tid], key=attrgetter("time_ns"))
            splits = graft(ticks, probes, tick_ns)
            for tick, split, is_shown in zip(ticks, splits, shown, strict=True):
                if is_shown:
                    self._splits.setdefault((tid, tick.time_ns), split)

    def apply(self, series: Series, rows: range) -> None:
        """`rows` are those of this process. The parts of a sample keep its time."""
        epoch_ns = self.samples.spool.page.epoch_ns
        for row in rows if self._splits else ():
            time_ns, context = series.time_ns[row], self._builder.contexts[series.context[row]]
            if context.state is not State.RUNNING:
                continue
            caller = series.stack[row]
            for part, (branch, weight_ns) in enumerate(
                self._splits.pop((context.tid, time_ns - epoch_ns), ())
            ):
                node = extend(self._builder, caller, branch.chain)
                if not branch.reaches_leaf:
                    node = self._builder.stack([_KERNEL_UNKNOWN], node)
                    self._findings.add(causes.KERNEL_UNKNOWN, context.process, weight_ns=weight_ns)
                if part:
                    series.append(time_ns, weight_ns, node, series.context[row])
                else:
                    series.stack[row], series.weight[row] = node, weight_ns

    def missed(
        self, seen: set[int], spans: Coverage, period_ns: int, doubtful: list[int]
    ) -> list[int]:
        """The time of each thread that perf was not recording."""
        weights = []
        for tid in self._rows.keys() - seen:
            rows = [row for _, row in self._rows_in(tid, spans)]
            user_ns = sum(weight_ns for _, weight_ns, raw in rows if raw[_KIND] == layout.EVENT)
            total_ns = sum(weight_ns for _, weight_ns, _ in rows)
            is_suspect = tid in doubtful and total_ns > 2 * period_ns
            if is_suspect or user_ns > _SURELY_SAMPLED * period_ns:
                weights.append(total_ns)
        return weights

    def add_counts(self, seen: Seen) -> None:
        builder, samples = self._builder, self.samples
        for tid, counts in seen.counts.items():
            rows = self._rows.get(tid, [])
            callers = Callers(list(map(self._witness, rows)), builder)
            for count in counts:
                after = bisect_left(rows, count.time_ns, key=itemgetter(0))
                around = rows[max(after - 1, 0) : after + 1]
                native, place = self._below_python(count.user), count.kernel_entry
                caller = callers.of(count.time_ns, self._place(native) if place is None else place)
                if not caller.is_innermost:
                    span = count.time_ns, count.time_ns
                    self._findings.add(causes.CALLER_UNKNOWN, samples.process, span=span)
                gap = _FRAMES_UNKNOWN if caller.is_innermost else _CALLER_UNKNOWN
                node = extend(builder, builder.stack([gap], caller.stack), native + count.kernel)
                if around:
                    context = samples.context(around[0][2][_THREAD], State.RUNNING, False)
                else:
                    own = Context(samples.process, tid, count.thread_name, complete=False)
                    context = builder.context(own)
                time_ns = count.time_ns + samples.spool.page.epoch_ns
                count.series.append(time_ns, count.amount, node, context)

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

    def _place(self, frames: Sequence[int]) -> Hashable:
        """The native function that a stack ends in. None for the evaluator."""
        leaf = self._builder.frames[frames[-1]] if frames else None
        return (leaf.name, leaf.library) if leaf and leaf.kind is FrameKind.NATIVE else None

    def _witness(self, row: Weighed) -> Witness:
        time_ns, _, raw = row
        node = self.samples.stacks[raw[_NODE]].node
        leaf = [self._builder.node_frame[node]] if node != ROOT else []
        place = raw[_DETAIL] % (1 << _PC_BITS) if raw[_KIND] in _TICKS else self._place(leaf)
        return Witness(time_ns, place, node, bisect_left(self.samples.coverage.spans, (time_ns,)))


def extend(builder: TablesBuilder, node: int, frames: tuple[int, ...]) -> int:
    for frame in frames:
        node = builder.node(node, frame)
    return node
