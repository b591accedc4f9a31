"""The processes, samples and libraries of programs that have no spool."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from profcore.analyze.perf.process_tree import Family
from profcore.analyze.perf.programs import Program
from profcore.analyze.perf.stacks import UserStacks
from profcore.model.context import Context
from profcore.model.series import Series
from profcore.model.tables import TablesBuilder
from profcore.model.values import Library, Process
from profcore.options.masking import masked_text
from profcore.spool.file import Spool


class Row(NamedTuple):
    series: Series
    time_ns: int
    weight: int
    node: int
    tid: int
    thread_name: str
    complete: bool


class OtherPrograms:
    def __init__(
        self,
        builder: TablesBuilder,
        new_id: Callable[[str], int],
        nearest_process: Callable[[Spool], Process | None],
    ) -> None:
        self._builder = builder
        self._new_id = new_id
        self._nearest_process = nearest_process
        self.processes: dict[int, Process] = {}
        self._latest: dict[tuple[int, str], Process] = {}
        self._pids: dict[tuple[str, str | None], set[int]] = defaultdict(set)

    def add(
        self, family: Family, stacks: UserStacks, rows: Mapping[Program, list[Row]]
    ) -> dict[Program, Process]:
        """Adds what one file holds."""
        made: dict[Program, Process] = {}
        epoch_ns = family.owner.page.epoch_ns
        for program in sorted(rows, key=lambda p: (p.start_ns, len(family.programs.lineage(p)))):
            process = made[program] = self._process(program, family, made)
            for row in rows[program]:
                context = Context(process, row.tid, row.thread_name, complete=row.complete)
                index = self._builder.context(context)
                row.series.append(row.time_ns + epoch_ns, row.weight, row.node, index)
            for code in stacks.code(program, max(row.time_ns for row in rows[program])):
                if code.file:
                    self._pids[code.file.path, code.file.build_id].add(program.pid)
        return made

    def _process(self, program: Program, family: Family, made: dict[Program, Process]) -> Process:
        command = masked_text(family.programs.command(program))
        if not program.start_ns and (program.pid, command) in self._latest:
            return self._latest[program.pid, command]  # An earlier perf has met it.
        parent = self._nearest_process(family.nearest_spool(program))
        for ancestor in family.programs.lineage(program)[1:]:
            if ancestor in made or ancestor in family.spools:
                parent = made.get(ancestor, parent)
                break
        birth = family.programs.birth(program)
        process = Process(
            self._new_id(f"{program.pid} {program.start_ns} {command}"),
            program.pid,
            birth.parent_pid if birth else None,
            family.owner.page.host,
            command,
            parent.id if parent else None,
        )
        self._latest[program.pid, command] = self.processes[process.id] = process
        return process

    def libraries(self, known: tuple[Library, ...]) -> Iterator[Library]:
        """`known`, and those of these programs."""
        for library in known:
            self._pids[library.path, library.build_id].update(library.pids)
        for path, build_id in sorted(self._pids, key=lambda key: (key[0], key[1] or "")):
            yield Library(path, build_id, tuple(sorted(self._pids[path, build_id])))
