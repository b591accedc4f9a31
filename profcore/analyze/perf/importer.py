"""Sorts the samples of one data file by whose they are, and hands them on."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING

from profcore.analyze.coverage import Coverage
from profcore.analyze.perf import causes
from profcore.analyze.perf.external import Row
from profcore.analyze.perf.kernel_chains import Chain, Probe
from profcore.analyze.perf.metadata import FileNote
from profcore.analyze.perf.process_tree import Family
from profcore.analyze.perf.programs import Program
from profcore.analyze.perf.python_threads import Count, Seen, call_of, extend, kernel_entry
from profcore.analyze.perf.records import Sample
from profcore.analyze.perf.stacks import TRUNCATED, UserStack, UserStacks
from profcore.analyze.samples import ProcessSamples
from profcore.model.series import Series
from profcore.model.tables import ROOT
from profcore.options.perf_flags import CLOCK_EVENT
from profcore.spool import layout
from profcore.spool.file import Spool

if TYPE_CHECKING:
    from profcore.analyze.perf.merge import Combiner


class FileReader:
    def __init__(
        self,
        combiner: Combiner,
        owner: ProcessSamples,
        note: FileNote,
        active: Coverage,
        series: Series,
    ) -> None:
        self._combiner = combiner
        self._builder = combiner.namer.builder
        self._owner = owner
        self._note = note
        self._active = active
        self._data, programs = combiner.files.open(note)
        spools = combiner.run.subtree(owner.spool.name)
        self._family = Family(programs, spools)
        interpreter = frozenset(
            module.path
            for module in owner.spool.modules.values()
            if module.flags & layout.INTERPRETER
        )
        self._stacks = UserStacks(
            programs,
            combiner.namer,
            combiner.files.unwinder,
            interpreter,
            owner.spool.page.epoch_ns,
        )
        self._time = series
        self._series: dict[int, Series] = {}
        for event, (name, attr) in enumerate(zip(note.events, self._data.attrs, strict=False)):
            if name.startswith(CLOCK_EVENT):
                self._series[event] = series
            elif not name.startswith("dummy"):
                self._series[event] = combiner.event(name, attr.is_clock)
        self._kernel_chain = cache(self._name_kernel_chain)
        self._seen: dict[Spool, Seen] = defaultdict(Seen)
        self._rows: dict[Program, list[Row]] = defaultdict(list)
        self._totals: dict[tuple[Program, UserStack, bool], list[int]] = defaultdict(lambda: [0, 0])
        self._tids: set[int] = set()
        self._period_ns = 0
        self._damaged = 0
        self._lacks_kernel_names = False

    def _name_kernel_chain(self, addresses: tuple[int, ...]) -> Chain:
        if not addresses:
            return ()
        symbols = self._combiner.files.kernel_symbols(self._note)
        self._lacks_kernel_names |= not symbols
        frames = [symbols.frame(address - (depth > 0)) for depth, address in enumerate(addresses)]
        chain: list[int] = []
        for frame in reversed(frames):
            index = self._builder.frame(frame)
            if frame.named or chain[-1:] != [index]:
                chain.append(index)
        return tuple(chain)

    def read(self) -> None:
        claims, recorded = self._combiner.claims, set()
        spans = self._owner.coverage.spans
        for sample in self._data.samples(spans[0][0], spans[-1][1]):
            if sample is None or sample.period >> 48:
                self._damaged += 1
            elif sample.event in self._series and self._active.holds(sample.time_ns):
                key = sample.tid, self._note.events[sample.event]
                self._tids.add(sample.tid)
                if key in claims and self._is_claimed(claims[key], sample.time_ns):
                    continue
                recorded.add(key)
                self._take(sample, self._family.programs.at(sample.pid, sample.time_ns))
        if len(self._combiner.run.spools) > 1:
            for key in recorded:
                claims[key].append((self._owner.spool, self._active))

    def _is_claimed(self, claims: list[tuple[Spool, Coverage]], time_ns: int) -> bool:
        others = takewhile(lambda claim: claim[0] is not self._owner.spool, claims)
        return any(active.holds(time_ns) for _, active in others)

    def _take(self, sample: Sample, program: Program) -> None:
        series, attr = self._series[sample.event], self._data.attrs[sample.event]
        is_time = series is self._time
        if is_time:
            self._period_ns = sample.period
        spool = self._family.spools.get(program)
        if spool is None:
            if not (is_time and self._family.is_timed_by_spool(program)):
                self._take_other(sample, program, series)
            return
        threads = self._combiner.threads(spool)
        if not threads or sample.tid == spool.page.collector_tid:
            return
        if is_time:
            call, chain = call_of(sample, attr), self._kernel_chain(sample.kernel)
            probe = Probe(sample.time_ns, sample.period, call, chain)
            self._seen[spool].probes[sample.tid].append(probe)
        elif threads.samples.coverage.holds(sample.time_ns):
            user = self._stacks.of(sample, attr, program)
            if not user.is_ours:
                name = self._family.programs.thread_name(sample.tid, sample.time_ns)
                chain = self._kernel_chain(sample.kernel)
                entry = kernel_entry(sample, attr)
                count = Count(sample.time_ns, sample.period, series, name, user, chain, entry)
                self._seen[spool].counts[sample.tid].append(count)

    def _take_other(self, sample: Sample, program: Program, series: Series) -> None:
        family = self._family
        coverage = self._combiner.children_coverage(family.nearest_spool(program))
        if family.is_perf(program) or not coverage.holds(sample.time_ns):
            return
        user = self._stacks.of(sample, self._data.attrs[sample.event], program)
        node = extend(self._builder, ROOT, user.frames + self._kernel_chain(sample.kernel))
        name = family.programs.thread_name(sample.tid, sample.time_ns)
        row = Row(series, sample.time_ns, sample.period, node, sample.tid, name, not user.gap)
        self._rows[program].append(row)
        if series is self._time:
            totals = self._totals[program, user, bool(sample.stack)]
            totals[0] += 1
            totals[1] += sample.period

    def report(self, *, had_trouble: bool) -> None:
        """Hands on what was read. With `had_trouble`, the span already says why some is missing."""
        findings, owner, note = self._combiner.findings, self._owner, self._note
        clocks = (self._data.attrs[e] for e, series in self._series.items() if series is self._time)
        sees_kernel = not all(attr.excludes_kernel for attr in clocks)
        for spool, seen in self._seen.items():
            threads = self._combiner.threads(spool)
            assert threads
            if sees_kernel:
                threads.graft(seen, self._active, note.tick_ns)
            threads.add_counts(seen)
        self._report_others()

        if note.wants_kernel and not sees_kernel:
            findings.add(causes.KERNEL_HIDDEN.saying(paranoia=note.paranoia), owner.process)
        if self._lacks_kernel_names:
            findings.add(causes.KERNEL_NAMES_HIDDEN, owner.process)
        lost = [loss for loss in self._data.losses if loss[1] and owner.coverage.holds(loss[0])]
        for time_ns, count in lost:
            findings.add(
                causes.LOST, owner.process, count=min(count, 1 << 32), span=(time_ns, time_ns)
            )
        damaged = self._damaged + self._data.damaged_records + self._data.is_cut_short
        if damaged:
            findings.add(causes.DAMAGED.saying(fault="is damaged"), owner.process, count=damaged)
        # The perf of a living child may hold all of its samples in its buffers still.
        if (self._tids or self._data.is_finished) and not (had_trouble or lost or damaged):
            self._report_missed_threads()

    def _report_missed_threads(self) -> None:
        owner = self._owner
        threads = self._combiner.threads(owner.spool)
        assert threads
        period_ns = self._period_ns or self._note.tick_ns
        missed = threads.missed(self._tids, self._active, period_ns, self._note.doubtful_tids)
        for weight_ns in missed:
            self._combiner.findings.add(causes.THREAD_MISSED, owner.process, weight_ns=weight_ns)

    def _report_others(self) -> None:
        processes = self._combiner.others.add(self._family, self._stacks, self._rows)
        for (program, user, was_copied), (count, weight_ns) in self._totals.items():
            self._combiner.findings.add_unnamed(user.unnamed, count, weight_ns)
            if user.gap is None:
                continue
            cause = causes.NO_RULE if was_copied else causes.NO_FRAME_POINTERS
            if user.gap is TRUNCATED:
                cause = causes.TRUNCATED
            elif self._stacks.unwinder is None:
                cause = causes.NO_UNWINDER
            self._combiner.findings.add(
                cause, processes[program], user.gap_library, count=count, weight_ns=weight_ns
            )
