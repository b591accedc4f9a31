"""Reads perf's data files, and hands each sample to its Python process or external program."""

from __future__ import annotations

from functools import cache
from itertools import groupby, takewhile

from profcore.analyze.causes import capture
from profcore.analyze.perf import causes, metadata
from profcore.analyze.perf.datafile import NotPerfData
from profcore.analyze.perf.external import ExternalPrograms
from profcore.analyze.perf.kernel_chains import Chain
from profcore.analyze.perf.merge import PerfMerge
from profcore.analyze.perf.python_threads import PythonThreads
from profcore.analyze.perf.records import Sample
from profcore.analyze.perf.stacks import UserStacks
from profcore.analyze.samples import ProcessSamples
from profcore.model.series import Series, Unit
from profcore.model.spans import holds
from profcore.options.perf_flags import CLOCK_EVENT
from profcore.spool import layout


def import_files(merge: PerfMerge, time: Series) -> None:
    """Splits the kernel samples in `time`, and adds those of external programs and counters."""
    for threads, _ in merge.python.values():
        try:
            _import_files_of(threads.samples, merge, time)
        except MemoryError:
            raise  # The file is not at fault, and must be kept.
        except Exception as error:
            fault = f"could not be read to its end ({error!r})"
            merge.diagnostics.add(causes.DAMAGED.saying(fault=fault), threads.samples.process)
    for threads, rows in merge.python.values():
        threads.split_rows(time, rows)


def _import_files_of(owner: ProcessSamples, merge: PerfMerge, time: Series) -> None:
    nearby = metadata.spans(owner.spool, *owner.coverage.extent())
    spans = [span for span in nearby if owner.coverage.overlaps(span.start_ns, span.end_ns)]
    for span in spans:
        for code, message in span.problems:
            merge.diagnostics.add(capture(code, message), owner.process, span=span[:2])
    for info, group in groupby(spans, lambda span: span.file):
        try:
            if info:
                _FileImport(merge, owner, info, list(group), time).read()
        except NotPerfData as error:
            cause = causes.DAMAGED.saying(fault=f"is unreadable ({error})")
            merge.diagnostics.add(cause, owner.process)


class _FileImport:
    """Of one data file, by the perf that `owner` ran, during `spans`."""

    def __init__(
        self,
        merge: PerfMerge,
        owner: ProcessSamples,
        info: metadata.FileInfo,
        spans: list[metadata.Span],
        time: Series,
    ) -> None:
        self._merge, self._owner, self._info, self._time = merge, owner, info, time
        self._active = [span[:2] for span in spans]
        self._has_problems = any(span.problems for span in spans)
        self._data, self._programs = merge.files.open(info)
        python = {m.path for m in owner.spool.modules.values() if m.flags & layout.INTERPRETER}
        epoch_ns, unwinder = owner.spool.page.epoch_ns, merge.files.unwinder
        self._stacks = UserStacks(self._programs, merge.namer, unwinder, python, epoch_ns)
        self._external = ExternalPrograms(merge, owner.spool, self._stacks, time)
        self._series: dict[int, Series] = {}
        for event, (name, attr) in enumerate(zip(info.events, self._data.attrs, strict=False)):
            if name.startswith(CLOCK_EVENT):
                self._series[event] = time
            elif not name.startswith("dummy"):
                unit = Unit.SECONDS if attr.is_clock else Unit.COUNT
                self._series[event] = merge.counters.setdefault(name, Series(name, unit))
        self._kernel_chain = cache(self._name_kernel_chain)
        self._sampled: dict[PythonThreads, None] = {}
        self._period_ns = info.tick_ns
        self._lacks_kernel_names = False

    def _name_kernel_chain(self, addresses: tuple[int, ...]) -> Chain:
        if not addresses:
            return ()
        symbols = self._merge.files.kernel_symbols(self._info)
        self._lacks_kernel_names |= not symbols
        chain: list[int] = []
        for depth, address in reversed(list(enumerate(addresses))):
            frame = symbols.frame(address - (depth > 0))
            index = self._merge.namer.builder.frame(frame)
            if frame.named or chain[-1:] != [index]:
                chain.append(index)
        return tuple(chain)

    def read(self) -> None:
        spool, spans, recorded = self._owner.spool, self._owner.coverage.spans, self._merge.recorded
        tids, taken, damaged = set(), set(), 0
        for sample in self._data.samples(spans[0][0], spans[-1][1]):
            if sample is None or sample.period >> 48:
                damaged += 1
            elif sample.event in self._series and holds(self._active, sample.time_ns):
                tids.add(sample.tid)
                key = sample.tid, self._info.events[sample.event]
                earlier = takewhile(lambda pair: pair[0] is not spool, recorded.get(key, ()))
                if not any(holds(active, sample.time_ns) for _, active in earlier):
                    taken.add(key)
                    self._take(sample)
        for key in taken:
            recorded.setdefault(key, []).append((spool, self._active))
        self._finish(tids, damaged + self._data.damaged_records + self._data.is_cut_short)

    def _take(self, sample: Sample) -> None:
        series, attr = self._series[sample.event], self._data.attrs[sample.event]
        program = self._programs.at(sample.pid, sample.time_ns)
        kernel = self._kernel_chain(sample.kernel)
        if series is self._time:
            self._period_ns = sample.period
        spool = self._external.spools.get(program)
        if spool is None:
            self._external.take(program, sample, series, kernel)
        elif spool in self._merge.python and sample.tid != spool.page.collector_tid:
            threads, _ = self._merge.python[spool]
            self._sampled[threads] = None
            if series is self._time:
                threads.take_clock(sample, attr, kernel)
            elif threads.samples.coverage.holds(sample.time_ns):
                user = self._stacks.of(sample, program)
                if not user.is_ours:
                    name = self._programs.thread_name(sample.tid, sample.time_ns)
                    threads.take_counter(sample, attr, kernel, user, series, name)

    def _finish(self, tids: set[int], damaged: int) -> None:
        diagnostics, process, info = self._merge.diagnostics, self._owner.process, self._info
        clocks = (self._data.attrs[e] for e, series in self._series.items() if series is self._time)
        sees_kernel = not all(attr.excludes_kernel for attr in clocks)
        for threads in self._sampled:
            threads.finish_file(self._active, info.tick_ns, sees_kernel)
        self._external.finish()
        if info.wants_kernel and not sees_kernel:
            diagnostics.add(causes.KERNEL_HIDDEN.saying(paranoia=info.paranoia), process)
        if self._lacks_kernel_names:
            diagnostics.add(causes.KERNEL_NAMES_HIDDEN, process)
        covered = self._owner.coverage.holds
        lost = [(t, min(n, 1 << 32)) for t, n in self._data.losses if n and covered(t)]
        for time_ns, count in lost:
            diagnostics.add(causes.LOST, process, count=count, span=(time_ns, time_ns))
        if damaged:
            diagnostics.add(causes.DAMAGED.saying(fault="is damaged"), process, count=damaged)
        # The perf of a living child may hold all of its samples in its buffers still.
        if (tids or self._data.is_finished) and not (self._has_problems or lost or damaged):
            threads, _ = self._merge.python[self._owner.spool]
            threads.report_missed(tids, self._active, self._period_ns, info.doubtful_tids)
