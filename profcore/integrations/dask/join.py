"""One profile from the client's own and the pieces that the cluster handed in.

The profiles that go in overlap. A local worker is also the client's child, so both may have
recorded it. Nested blocks each have an agent in every worker. And each piece has ids of its own for
its processes. So the join takes three steps:

1. Every process of every profile gets a *joined id*, which is equal for equal processes.
2. The pieces are taken one by one, and the client's profile last, since only the workers know their
   tasks. Each gives only the samples at times that no earlier one has covered for that joined id.
3. What is left is merged, and the processes with one joined id become one.

So each process is there once, and each of its moments once, whoever recorded them.
"""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count

from attrs import evolve, frozen

from profcore.analyze.causes import UNCAPTURED, Cause
from profcore.analyze.diagnostics import Diagnostics
from profcore.errors import FormatError
from profcore.formats.profcore.file import from_bytes
from profcore.integrations.dask import causes, labels
from profcore.integrations.dask.inbox import AgentInfo, HandIns, Inbox
from profcore.model.heap import completed
from profcore.model.reach import ancestors
from profcore.model.rss import joined_tracks
from profcore.model.select import select_processes
from profcore.model.series import Series
from profcore.model.spans import Span, holds, union
from profcore.model.tables import Tables
from profcore.model.trim import trimmed
from profcore.model.values import Diagnostic, Process, Window
from profcore.profiles.merge import merge_tables

_UNEXPLAINED_NS = 50_000_000
_UNEXPLAINED_SHARE = 0.05
_ALWAYS = [(0, 1 << 63)]


@frozen
class Block:
    """One `with` block, as the client saw it."""

    inbox: Inbox
    pid: int
    spool: str
    epoch_ns: int
    clock: tuple[int, int] | None
    during: Span
    tasks: Sequence[labels.Span]
    """Those of workers that are threads of the client."""

    def agents(self) -> list[tuple[AgentInfo, HandIns]]:
        """A copy, as the inbox of an open block still grows."""
        return [(each.info, each) for each in list(self.inbox.hand_ins.values()) if each.info]

    def shift_ns(self, info: AgentInfo) -> int:
        """From an agent's times to the client's. Both have measured the scheduler's clock."""
        if info.spool == self.spool or not (info.clock and self.clock):
            return 0
        behind_ns = info.clock[0] - self.clock[0]
        if abs(behind_ns) <= info.clock[1] + self.clock[1]:
            behind_ns = 0  # No two clocks agree that well by chance: it is the same one.
        return behind_ns + self.epoch_ns - info.epoch_ns


def join(client: Tables, blocks: Sequence[Block]) -> Tables:
    for block in blocks:
        client = labels.with_task_labels(
            client, block.tasks, block.pid, block.epoch_ns, block.during
        )
        client = _without_workers_seen_by_perf(client, block)
    return _Joiner(client, blocks).tables()


def _is_below(info: AgentInfo, client: Process) -> bool:
    return info.host == client.host and client.pid in info.ancestors


def _without_workers_seen_by_perf(client: Tables, block: Block) -> Tables:
    """The client's perf sees local workers with another spool as programs that are not Python."""
    pids = {
        info.pid
        for info, hand_ins in block.agents()
        if hand_ins.pieces and info.spool != block.spool
        if any(p.pid == block.pid and _is_below(info, p) for p in client.processes)
    }
    by_id = {process.id: process for process in client.processes}
    ids = {id for id, process in by_id.items() if process.pid in pids}
    if not ids:
        return client
    ids |= {id for id, process in by_id.items() if ancestors(process, by_id) & ids}
    client = trimmed(select_processes(client, lambda process: process.id not in ids))
    return evolve(client, processes=tuple(p for p in client.processes if p.id not in ids))


class _Joiner:
    """Its tables are by joined id, unless they say otherwise."""

    def __init__(self, client: Tables, blocks: Sequence[Block]) -> None:
        self.client = client
        self.blocks = blocks
        self.next_id = count().__next__
        self.ids: dict[Hashable, int] = {}
        """By agent and its id of the process, and also by `AgentInfo.process_key`."""
        self.last_seen: dict[tuple[str, int, str], tuple[str, int]] = {}
        """By spool, pid and command: the agent that last had such a process, and its joined id."""
        self.id_of_merged: list[int] = []
        """By the id that `merge_tables` gives, which counts the processes of the parts in order."""
        self.covered: dict[int, list[Span]] = defaultdict(list)
        self.agent_threads: set[tuple[int, int]] = set()
        self.worker_names: dict[int, list[str]] = defaultdict(list)
        self.windows: list[tuple[int, Window]] = []
        self.problems: list[tuple[Cause, int | None]] = []
        self.client_ids = {p.id: self._joined_id(p, "", blocks[0].spool) for p in client.processes}

    def _joined_id(self, process: Process, agent: str, spool: str, key: str | None = None) -> int:
        """Two processes are one if they have one `key`, or if two agents met them in one spool.

        Equal processes of one agent stay apart: to it they differ, so a pid was used again.
        """
        if (agent, process.id) not in self.ids:
            identity = spool, process.pid, process.command
            other_agent, joined = self.last_seen.get(identity, (agent, 0))
            if other_agent == agent:
                joined = self.ids[key] if key in self.ids else self.next_id()
            self.ids[agent, process.id] = joined
            self.last_seen[identity] = agent, joined
            if key:
                self.ids[key] = joined
        return self.ids[agent, process.id]

    def _parts(self) -> Iterator[Tables]:
        for block in self.blocks:
            for info, hand_ins in block.agents():
                yield from self._pieces(list(hand_ins.pieces), info, block.shift_ns(info))
        client = evolve(self.client, diagnostics=tuple(self._client_diagnostics()))
        yield self._uncovered(client, self.client_ids, 0)

    def _pieces(
        self, pieces: list[tuple[bytes, list[labels.Span]]], info: AgentInfo, shift_ns: int
    ) -> Iterator[Tables]:
        """Their windows follow one another without a gap, and become one."""
        whole = None
        for data, tasks in pieces:
            try:
                piece = from_bytes(data, "a piece")
            except FormatError as error:
                who = f"Process {info.pid} on {info.host}"
                self.problems.append((causes.PIECE_LOST.saying(who=who, reason=error), None))
                continue
            (window,) = piece.windows
            during = window.start_ns - info.epoch_ns, window.end_ns - info.epoch_ns
            piece = labels.with_task_labels(piece, tasks, info.pid, info.epoch_ns, during)
            owner = self._joined_id(window.process, info.agent, info.spool, info.process_key)
            ids = {p.id: self._joined_id(p, info.agent, info.spool) for p in piece.processes}
            self.agent_threads.add((owner, info.tid))
            yield self._uncovered(evolve(piece, windows=()), ids, shift_ns)
            span = window.start_ns + shift_ns, window.end_ns + shift_ns
            for joined in ids.values():
                self.covered[joined] = union([*self.covered[joined], span])
            whole = evolve(window, start_ns=whole.start_ns if whole else span[0], end_ns=span[1])
        if whole:
            self.windows.append((owner, whole))

    def _uncovered(self, part: Tables, ids: dict[int, int], shift_ns: int) -> Tables:
        """On the client's timeline, without agents' threads and what is covered already."""
        self.id_of_merged += (ids[process.id] for process in part.processes)
        threads = ((ids[context.process.id], context.tid) for context in part.contexts)
        unwanted = [_ALWAYS if t in self.agent_threads else self.covered[t[0]] for t in threads]

        def narrow(series: Series) -> Series:
            times = array("q", (time_ns + shift_ns for time_ns in series.time_ns))
            pairs = enumerate(zip(times, series.context, strict=True))
            rows = [row for row, (time_ns, index) in pairs if not holds(unwanted[index], time_ns)]
            return evolve(series, time_ns=times).take(rows)

        rss = (evolve(t, time_ns=tuple(n + shift_ns for n in t.time_ns)) for t in part.rss)
        return evolve(part.map_series(narrow), rss=tuple(rss))

    def _client_diagnostics(self) -> Iterator[Diagnostic]:
        """What the client counts as uncaptured children, less what their own agents captured."""
        for diagnostic in self.client.diagnostics:
            client, missing_ns = diagnostic.process, diagnostic.weight_ns
            if diagnostic.code != UNCAPTURED.code or not client or not missing_ns:
                yield diagnostic
                continue
            captured = [
                hand_ins.collector_ns if info.spool == block.spool else hand_ins.cpu_ns
                for block in self.blocks
                for info, hand_ins in block.agents()
                if _is_below(info, client)
            ]
            missing_ns -= sum(captured)
            if missing_ns > _UNEXPLAINED_NS * len(captured) + _UNEXPLAINED_SHARE * sum(captured):
                yield evolve(diagnostic, weight_ns=missing_ns)

    def _add_peers(self, block: Block) -> None:
        """Their names and problems. One with no agent of its own is a thread of the client."""
        inbox = block.inbox
        client = max((p.id for p in self.client.processes if p.pid == block.pid), default=None)
        self.problems += ((cause, None) for cause in dict.fromkeys(inbox.problems))
        for peer in list(inbox.peers.values()):
            joined = None
            if peer.info:
                joined = self.ids.get(peer.info.process_key)
            elif peer.started and client is not None and peer.name != "scheduler":
                joined = self.client_ids[client]
            if joined is not None and peer.name not in self.worker_names[joined]:
                self.worker_names[joined].append(peer.name)
            problems = filter(None, (*peer.problems, inbox.why_cut_short(peer)))
            self.problems += ((cause, joined) for cause in problems)

    def _processes(self, merged: Tables) -> dict[int, Process]:
        """A worker's children carry its name."""
        parents = {
            self.id_of_merged[process.id]: self.id_of_merged[process.parent_id]
            for process in merged.processes
            if process.parent_id is not None
        }

        def worker_of(joined: int | None) -> str | None:
            for _ in range(len(parents) + 1):
                if joined is None or self.worker_names[joined]:
                    break
                joined = parents.get(joined)
            return None if joined is None else ", ".join(sorted(self.worker_names[joined])) or None

        by_id = dict(zip(self.id_of_merged, merged.processes, strict=True))
        return {
            id: evolve(by_id[id], id=id, parent_id=parents.get(id), worker=worker_of(id))
            for id in sorted(by_id)
        }

    def tables(self) -> Tables:
        merged = merge_tables(self._parts())
        for block in self.blocks:
            self._add_peers(block)
        processes = self._processes(merged)
        merged = merged.map_processes(lambda process: processes[self.id_of_merged[process.id]])
        # Each piece has diagnostics of its own, which add up to one for each cause.
        diagnostics = Diagnostics()
        uncaptured: Counter[Process] = Counter()
        for cause, id in self.problems:
            diagnostics.add(cause, None if id is None else processes[id])
        for d in merged.diagnostics:
            if d.code == UNCAPTURED.code and d.process and d.weight_ns:
                uncaptured[d.process] += d.weight_ns
            else:
                cause = Cause(d.code, d.stage, d.message)
                diagnostics.add(
                    cause, d.process, d.library, count=d.count, weight_ns=d.weight_ns or 0
                )
        for process, used_ns in uncaptured.items():
            diagnostics.add(UNCAPTURED.saying(seconds=used_ns / 1e9), process, weight_ns=used_ns)
        windows = [*merged.windows, *(evolve(w, process=processes[id]) for id, w in self.windows)]
        joined = evolve(
            merged,
            processes=tuple(processes.values()),
            windows=tuple(sorted(windows, key=lambda window: window.start_ns)),
            diagnostics=diagnostics.finish(),
            rss=joined_tracks(merged.rss),
        )
        return trimmed(completed(joined))
