"""Who the programs in one data file are: Python processes with spools, perf itself, or others."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from profcore.analyze.perf import metadata
from profcore.analyze.perf.programs import Program, Programs
from profcore.analyze.perf.records import Birth
from profcore.spool.file import Spool


class Family:
    def __init__(self, programs: Programs, spools: Sequence[Spool]) -> None:
        """`spools` are that of the process that ran perf, and then its descendants'."""
        self.programs = programs
        self.owner = spools[0]
        self.spools = {programs.at(s.page.pid, s.page.started_ns): s for s in spools}
        self._started_up = {
            self._process_of(program): program.start_ns
            for program, spool in self.spools.items()
            if spool.page.startup_cpu_ns
        }
        self._perfs = {
            self._process_of(programs.at(pid, time_ns))
            for spool in spools[1:]
            for pid, time_ns in metadata.perf_processes(spool)
        }
        self.is_perf = cache(self._is_perf)
        self.nearest_spool = cache(self._nearest_spool)
        self.is_timed_by_spool = cache(self._is_timed_by_spool)

    def _process_of(self, program: Program) -> tuple[int, Birth | None]:
        return program.pid, self.programs.birth(program)

    def _is_perf(self, program: Program) -> bool:
        """Whether it is, or was started by, the perf of a descendant."""
        lineage = self.programs.lineage(program) if self._perfs else ()
        return any(self._process_of(ancestor) in self._perfs for ancestor in lineage)

    def _nearest_spool(self, program: Program) -> Spool:
        lineage = self.programs.lineage(program)
        return next((self.spools[p] for p in lineage if p in self.spools), self.owner)

    def _is_timed_by_spool(self, program: Program) -> bool:
        """An interpreter's start-up includes all that its process did before the exec."""
        return program.start_ns < self._started_up.get(self._process_of(program), 0)
