"""The processes, samples and libraries of programs that have no spool, and only perf sees."""

from __future__ import annotations

from collections import defaultdict
from functools import cache, reduce

from profcore.analyze.coverage import Coverage
from profcore.analyze.perf import metadata
from profcore.analyze.perf.kernel_chains import Chain
from profcore.analyze.perf.merge import PerfMerge
from profcore.analyze.perf.programs import Program
from profcore.analyze.perf.records import Fork, Sample
from profcore.analyze.perf.stacks import UserStack, UserStacks
from profcore.model.context import Context
from profcore.model.series import Series
from profcore.model.tables import ROOT
from profcore.model.values import Library, Process
from profcore.options.masking import masked_text
from profcore.spool import layout
from profcore.spool.file import Spool

_Row = tuple[Series, int, int, int, UserStack, Chain]  # after the series: time, weight and tid


class ExternalPrograms:
    """Those in the data file of `owner`'s perf."""

    def __init__(self, merge: PerfMerge, owner: Spool, stacks: UserStacks, time: Series) -> None:
        self._merge, self._owner, self._stacks, self._time = merge, owner, stacks, time
        self._programs = programs = stacks.programs
        below = [spool for spool in merge.spools.values() if owner in merge.ancestry(spool)]
        self.spools = {programs.at(s.page.pid, s.page.started_ns): s for s in reversed(below)}
        """The programs that are not external."""
        # In another pid namespace, a spool has a pid that perf does not know its program by.
        self._recording = programs.with_collector()
        collecting = sum(s in merge.python and bool(s.page.collector_tid) for s in below)
        if collecting <= sum(self.spools.get(p) in merge.python for p in self._recording):
            self._recording.clear()  # Any other collector is that of another run.
        self._interpreter_starts = {
            self._process_key(program): program.start_ns
            for program, spool in self.spools.items()
            if spool.page.startup_cpu_ns
        }
        perfs = (perf for s in below if s is not owner for perf in metadata.perf_processes(s))
        self._perfs = {self._process_key(programs.at(*perf)) for perf in perfs}
        self._collectors = {spool.page.collector_tid for spool in below}
        self._coverage = cache(self._find_coverage)
        inherited = [pair for pair in merge.windows if pair[1].flags & layout.CHILDREN]
        self._windows_of = cache(lambda above: Coverage(w for s, w in inherited if s in above))
        self._rows: dict[Program, list[_Row]] = defaultdict(list)

    def _process_key(self, program: Program) -> tuple[int, Fork | None]:
        return program.pid, self._programs.fork(program)

    def _spools_above(self, program: Program) -> list[Spool]:
        spools = map(self.spools.get, self._programs.ancestry(program))
        return list(self._merge.ancestry(next(filter(None, spools), self._owner)))

    def _find_coverage(self, program: Program, is_time: bool) -> Coverage:
        """When its samples count: never for profcore's own helpers, or for time in a spool."""
        ancestry = self._programs.ancestry(program)
        is_ours = not self._perfs.isdisjoint(map(self._process_key, ancestry))
        forks = filter(None, map(self._programs.fork, ancestry))
        is_ours |= any(fork.parent_tid in self._collectors for fork in forks)  # as the reader is
        # An interpreter's start-up includes all that its process did before the exec.
        in_spool = program.start_ns < self._interpreter_starts.get(self._process_key(program), 0)
        in_spool |= program in self._recording
        above = [] if is_ours or (is_time and in_spool) else self._spools_above(program)
        return self._windows_of(tuple(above))

    def take(self, program: Program, sample: Sample, series: Series, kernel: Chain) -> None:
        if self._coverage(program, series is self._time).holds(sample.time_ns):
            row = series, sample.time_ns, sample.period, sample.tid
            self._rows[program].append((*row, self._stacks.of(sample, program), kernel))

    def finish(self) -> None:
        merge, programs, builder = self._merge, self._programs, self._merge.namer.builder
        made: dict[Program, Process] = {}
        for program in sorted(self._rows, key=lambda p: (p.start_ns, len(programs.ancestry(p)))):
            process = made[program] = self._process(program, made)
            for series, time_ns, weight, tid, user, kernel in self._rows[program]:
                name = programs.thread_name(tid, time_ns)
                context = builder.context(Context(process, tid, name, complete=not user.gap))
                node = reduce(builder.node, user.frames + kernel, ROOT)
                series.append(time_ns + self._stacks.epoch_ns, weight, node, context)
                if series is self._time:
                    merge.diagnostics.add_unnamed(user.unnamed, 1, weight)
                    if user.gap:
                        merge.diagnostics.add(user.gap[0], process, user.gap[1], weight_ns=weight)
            for *_, file in self._stacks.code(program, max(row[1] for row in self._rows[program])):
                if file:
                    merge.libraries.add(Library(file.path, file.build_id, (program.pid,)))

    def _process(self, program: Program, made: dict[Program, Process]) -> Process:
        merge, pid, fork = self._merge, program.pid, self._programs.fork(program)
        command = masked_text(self._programs.command(program))
        for known in () if program.start_ns else reversed(merge.external.values()):
            if (known.pid, known.command) == (pid, command):
                return known  # An earlier perf has met it.
        python = (merge.processes.get(spool.name) for spool in self._spools_above(program))
        above = (p for p in self._programs.ancestry(program)[1:] if p in made or p in self.spools)
        parent = made.get(next(above, program)) or next(filter(None, python), None)
        id, host = merge.new_id(f"{pid} {program.start_ns} {command}"), self._owner.page.host
        parent_pid, parent_id = fork.parent_pid if fork else None, parent.id if parent else None
        return merge.external.setdefault(id, Process(id, pid, parent_pid, host, command, parent_id))
