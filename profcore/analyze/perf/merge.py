"""Adds all that perf recorded to the tables of one profile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING

from attrs import evolve

from profcore.analyze.causes import Cause
from profcore.analyze.coverage import Coverage
from profcore.analyze.findings import Findings
from profcore.analyze.perf import causes, metadata
from profcore.analyze.perf.datafile import NotPerfData
from profcore.analyze.perf.external import OtherPrograms
from profcore.analyze.perf.importer import FileReader
from profcore.analyze.perf.python_threads import PythonThreads
from profcore.analyze.samples import ProcessSamples
from profcore.analyze.stacks import Namer
from profcore.model.series import Series, Unit
from profcore.model.tables import Tables
from profcore.model.values import Process, Stage
from profcore.spool import layout
from profcore.spool.file import Spool, SpooledWindow

if TYPE_CHECKING:
    from profcore.analyze.run import Chosen, Run


class Combiner:
    """Call `add_process` for each Python process, then `read`, then `finish`."""

    def __init__(
        self,
        run: Run,
        chosen: Chosen,
        processes: Mapping[str, Process],
        namer: Namer,
        findings: Findings,
    ) -> None:
        self.files = run.perf_files
        self.namer = namer
        self.findings = findings
        self.run = run
        self._chosen = chosen
        self._owners = [spool for spool in run.spools.values() if spool.metadata.get("perf-span")]
        self._processes = processes
        self._python: dict[str, tuple[ProcessSamples, range]] = {}
        self._events: dict[str, Series] = {}
        self.threads = cache(self._threads)
        self.children_coverage = cache(self._children_coverage)
        self.others = OtherPrograms(namer.builder, run.process_id, self.nearest_process)
        self.claims: dict[tuple[int, str], list[tuple[Spool, Coverage]]] = defaultdict(list)
        """When which perf recorded an event of a thread, so that a second one is left out."""

    @property
    def is_used(self) -> bool:
        return bool(self._owners)

    def add_process(self, samples: ProcessSamples, rows: range) -> None:
        if self._owners:
            self._python[samples.spool.name] = samples, rows

    def own_cpu_ns(self, spool: Spool, window: SpooledWindow) -> int:
        """What the perfs among the window's descendants used themselves."""
        below = (owner for owner in self._owners if spool in self._ancestry(owner))
        return sum(metadata.perf_cpu_ns(owner, window.start_ns, window.end_ns) for owner in below)

    def _threads(self, spool: Spool) -> PythonThreads | None:
        known = self._python.get(spool.name)
        return PythonThreads(known[0], self.namer.builder, self.findings) if known else None

    def _ancestry(self, spool: Spool) -> Iterator[Spool]:
        for _ in self.run.spools:
            yield spool
            if spool.page.parent not in self.run.spools:
                return
            spool = self.run.spools[spool.page.parent]

    def nearest_process(self, spool: Spool) -> Process | None:
        known = (self._processes.get(ancestor.name) for ancestor in self._ancestry(spool))
        return next(filter(None, known), None)

    def _children_coverage(self, spool: Spool) -> Coverage:
        above = set(self._ancestry(spool))
        return Coverage(w for s, w in self._chosen if s in above and w.flags & layout.CHILDREN)

    def event(self, name: str, is_clock: bool) -> Series:
        unit = Unit.SECONDS if is_clock else Unit.COUNT
        return self._events.setdefault(name, Series(name, unit))

    def read(self, series: Series) -> None:
        """Splits the kernel samples in `series`, and adds those of other programs."""
        for samples, _ in self._python.values():
            try:
                self._read_owner(samples, series)
            except MemoryError:
                raise  # The file is not at fault, and must be kept.
            except Exception as error:
                fault = f"could not be read to its end ({error!r})"
                self.findings.add(causes.DAMAGED.saying(fault=fault), samples.process)
        for samples, rows in self._python.values():
            if threads := self.threads(samples.spool):
                threads.apply(series, rows)

    def _read_owner(self, owner: ProcessSamples, series: Series) -> None:
        """Reads the files of the perfs that one process ran."""
        coverage, process = owner.coverage, owner.process
        spans = [
            span
            for span in metadata.spans(owner.spool, *coverage.extent())
            if coverage.overlaps(span.start_ns, span.end_ns)
        ]
        for span in spans:
            for code, message in span.problems:
                self.findings.add(Cause(code, Stage.CAPTURE, message), process, span=span[:2])
        for note, group in groupby(spans, lambda span: span.file):
            if note is None:
                continue
            own = list(group)
            active = Coverage(())
            active.spans = [(span.start_ns, span.end_ns) for span in own]
            try:
                reader = FileReader(self, owner, note, active, series)
            except NotPerfData as error:
                self.findings.add(causes.DAMAGED.saying(fault=f"is unreadable ({error})"), process)
                continue
            reader.read()
            reader.report(had_trouble=any(span.problems for span in own))

    def finish(self, tables: Tables) -> Tables:
        if not self._owners:
            return tables
        return evolve(
            tables,
            series=(*tables.series, *map(Series.in_time_order, self._events.values())),
            processes=(*tables.processes, *self.others.processes.values()),
            libraries=tuple(self.others.libraries(tables.libraries)),
        )
