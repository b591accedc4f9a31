"""One profile from the client's own and the pieces that the cluster handed in."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count

from attrs import evolve, frozen

from profcore.analyze import causes
from profcore.analyze.causes import Cause
from profcore.analyze.findings import Findings
from profcore.errors import FormatError
from profcore.formats.profcore.file import from_bytes
from profcore.integrations.dask.inbox import Inbox, Origin, Source
from profcore.integrations.dask.tasks import Span, with_task_labels
from profcore.model.select import select_processes
from profcore.model.series import Series
from profcore.model.spans import holds, union
from profcore.model.tables import Tables
from profcore.model.trim import trimmed
from profcore.model.values import Diagnostic, Process, Window
from profcore.profiles.merge import merge_tables

_UNEXPLAINED_NS = 50_000_000
_UNEXPLAINED_SHARE = 0.05


@frozen
class Harvest:
    """One block, as the client saw it."""

    inbox: Inbox
    pid: int
    tree: str
    epoch_ns: int
    clock: tuple[int, int] | None
    during: tuple[int, int]
    tasks: Sequence[Span]
    """Those of workers that are threads of the client."""

    def shift_ns(self, origin: Origin) -> int:
        """What brings the times of `origin` to the client's timeline."""
        if origin.tree == self.tree or not (origin.clock and self.clock):
            return 0
        behind_ns = origin.clock[0] - self.clock[0]
        if abs(behind_ns) <= origin.clock[1] + self.clock[1]:
            behind_ns = 0  # No two clocks agree that well by chance: it is the same one.
        return behind_ns + self.epoch_ns - origin.epoch_ns


def join(own: Tables, harvests: Sequence[Harvest]) -> Tables:
    """Each process once, and each of its moments once, whoever recorded them."""
    for h in harvests:
        own = with_task_labels(own, h.tasks, h.pid, h.epoch_ns, h.during)
        own = _without_perfs_view_of_workers(own, h)
    return _Joiner(own, harvests).tables()


def _is_below(origin: Origin, client: Process) -> bool:
    return origin.host == client.host and client.pid in origin.ancestors


def _without_perfs_view_of_workers(own: Tables, harvest: Harvest) -> Tables:
    """The client's perf also sees local workers that its window could not follow."""
    clients = [process for process in own.processes if process.pid == harvest.pid]
    pids = {
        origin.pid
        for source in list(harvest.inbox.sources.values())
        if source.pieces and (origin := source.origin) and origin.tree != harvest.tree
        if any(_is_below(origin, client) for client in clients)
    }
    ids = {process.id for process in own.processes if process.pid in pids}
    if not ids:
        return own
    while children := {p.id for p in own.processes if p.parent_id in ids} - ids:
        ids |= children
    own = trimmed(select_processes(own, lambda process: process.id not in ids))
    return evolve(own, processes=tuple(p for p in own.processes if p.id not in ids))


class _Joiner:
    """A process has a number here, which all views of it share."""

    def __init__(self, own: Tables, harvests: Sequence[Harvest]) -> None:
        self.own = own
        self.harvests = harvests
        self.next_number = count().__next__
        self.numbers: dict[Hashable, int] = {}
        self.seen_by: dict[tuple[str, int, str], tuple[str, int]] = {}
        self.views: list[int] = []
        """The number of each process of each part, in the order in which a merge lists them."""
        self.covered: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self.agent_threads: set[tuple[int, int]] = set()
        self.names: dict[int, list[str]] = defaultdict(list)
        self.windows: list[tuple[int, Window]] = []
        self.problems: list[tuple[Cause, int | None]] = []
        self.own_numbers = {p.id: self._number(p, "", harvests[0].tree) for p in own.processes}

    def _number(self, process: Process, source: str, tree: str, token: str | None = None) -> int:
        key = source, process.id
        if key not in self.numbers:
            # Those that share a spool directory see the same processes.
            other, number = self.seen_by.get((tree, process.pid, process.command), (source, 0))
            if other == source:
                number = self.numbers[token] if token in self.numbers else self.next_number()
            self.numbers[key] = number
            self.seen_by[tree, process.pid, process.command] = source, number
            if token:
                self.numbers[token] = number
        return self.numbers[key]

    def _parts(self) -> Iterator[Tables]:
        """Workers first: their own view of a moment has the tasks."""
        for harvest in self.harvests:
            for source in list(harvest.inbox.sources.values()):
                if source.origin:
                    yield from self._pieces(source, source.origin, harvest.shift_ns(source.origin))
        own = evolve(self.own, diagnostics=tuple(self._own_diagnostics()))
        yield self._new_samples(own, self.own_numbers, 0)

    def _pieces(self, source: Source, origin: Origin, shift_ns: int) -> Iterator[Tables]:
        whole = None
        for data in list(source.pieces):
            try:
                piece = from_bytes(data, "a piece")
            except FormatError as error:
                who = f"Process {origin.pid} on {origin.host}"
                self.problems.append((causes.PIECE_LOST.saying(who=who, reason=error), None))
                continue
            (window,) = piece.windows
            top = self._number(window.process, origin.source, origin.tree, origin.token)
            numbers = {p.id: self._number(p, origin.source, origin.tree) for p in piece.processes}
            self.agent_threads.add((top, origin.own_tid))
            yield self._new_samples(evolve(piece, windows=()), numbers, shift_ns)
            span = window.start_ns + shift_ns, window.end_ns + shift_ns
            for number in numbers.values():
                self.covered[number] = union([*self.covered[number], span])
            whole = evolve(window, start_ns=whole.start_ns if whole else span[0], end_ns=span[1])
        if whole:
            self.windows.append((top, whole))

    def _new_samples(self, part: Tables, numbers: dict[int, int], shift_ns: int) -> Tables:
        """On the client's timeline, without the agent's thread and what is covered already."""
        self.views += (numbers[process.id] for process in part.processes)
        everything = [(0, 1 << 63)]
        unwanted = [
            everything
            if (numbers[c.process.id], c.tid) in self.agent_threads
            else self.covered[numbers[c.process.id]]
            for c in part.contexts
        ]

        def narrow(series: Series) -> Series:
            times = array("q", (time_ns + shift_ns for time_ns in series.time_ns))
            pairs = enumerate(zip(times, series.context, strict=True))
            rows = [row for row, (time_ns, index) in pairs if not holds(unwanted[index], time_ns)]
            return evolve(series, time_ns=times).take(rows)

        return part.map_series(narrow)

    def _own_diagnostics(self) -> Iterator[Diagnostic]:
        """Local workers that the client's window could not follow were captured all the same."""
        for diagnostic in self.own.diagnostics:
            client, missing_ns = diagnostic.process, diagnostic.weight_ns
            if diagnostic.code != causes.UNCAPTURED.code or not client or not missing_ns:
                yield diagnostic
                continue
            captured = [
                source.collector_ns if origin.tree == harvest.tree else source.cpu_ns
                for harvest in self.harvests
                for source in list(harvest.inbox.sources.values())
                if (origin := source.origin) and _is_below(origin, client)
            ]
            missing_ns -= sum(captured)
            if missing_ns > _UNEXPLAINED_NS * len(captured) + _UNEXPLAINED_SHARE * sum(captured):
                yield evolve(diagnostic, weight_ns=missing_ns)

    def _hear_peers(self) -> None:
        for harvest in self.harvests:
            inbox = harvest.inbox
            client = max((p.id for p in self.own.processes if p.pid == harvest.pid), default=None)
            self.problems += ((cause, None) for cause in dict.fromkeys(inbox.problems))
            for peer in list(inbox.peers.values()):
                number = None
                if peer.origin:
                    number = self.numbers.get(peer.origin.token)
                elif peer.started and client is not None and peer.name != "scheduler":
                    number = self.own_numbers[client]
                if number is not None and peer.name not in self.names[number]:
                    self.names[number].append(peer.name)
                found = filter(None, (*peer.problems, inbox.fate(peer)))
                self.problems += ((cause, number) for cause in found)

    def _processes(self, merged: Tables) -> dict[int, Process]:
        """By number. A worker's children carry its name."""
        parents: dict[int, int] = {}
        for process in merged.processes:
            if process.parent_id is not None:
                parents[self.views[process.id]] = self.views[process.parent_id]

        def name_of(number: int | None) -> str | None:
            for _ in range(len(parents) + 1):
                if number is None or self.names[number]:
                    break
                number = parents.get(number)
            return None if number is None else ", ".join(sorted(self.names[number])) or None

        by_number = dict(sorted(zip(self.views, merged.processes, strict=True), key=lambda v: v[0]))
        return {
            number: evolve(
                process, id=number, parent_id=parents.get(number), worker=name_of(number)
            )
            for number, process in by_number.items()
        }

    def tables(self) -> Tables:
        merged = merge_tables(self._parts())
        self._hear_peers()
        processes = self._processes(merged)

        def one(view: Process) -> Process:
            return processes[self.views[view.id]]

        findings = Findings()
        uncaptured: Counter[Process] = Counter()
        for cause, number in self.problems:
            findings.add(cause, None if number is None else processes[number])
        for d in merged.diagnostics:
            process = d.process and one(d.process)
            if d.code == causes.UNCAPTURED.code and process and d.weight_ns:
                uncaptured[process] += d.weight_ns
            else:
                cause = Cause(d.code, d.stage, d.message)
                findings.add(cause, process, d.library, count=d.count, weight_ns=d.weight_ns or 0)
        for process, used_ns in uncaptured.items():
            findings.add(
                causes.UNCAPTURED.saying(seconds=used_ns / 1e9), process, weight_ns=used_ns
            )
        windows = [evolve(window, process=one(window.process)) for window in merged.windows]
        windows += (evolve(window, process=processes[number]) for number, window in self.windows)
        return trimmed(
            evolve(
                merged,
                contexts=[evolve(c, process=one(c.process)) for c in merged.contexts],
                processes=tuple(processes.values()),
                windows=tuple(sorted(windows, key=lambda window: window.start_ns)),
                diagnostics=findings.diagnostics(),
            )
        )
