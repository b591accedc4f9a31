"""What the client has heard from the cluster during one block."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from attrs import Factory, define, frozen

from profcore import __version__
from profcore.analyze.causes import Cause
from profcore.integrations.dask import causes
from profcore.integrations.dask.labels import Span

_GRACE_SECONDS = 2


@frozen
class AgentInfo:
    """An agent, and the process that it records."""

    agent: str
    """Unique to this agent, so to one process in one block."""
    process_key: str
    """Unique to the process, and the same in every block. A pid is neither."""
    host: str
    pid: int
    ancestors: Sequence[int]
    spool: str
    """Its spool directory, which processes that record together share."""
    epoch_ns: int
    clock: Sequence[int] | None
    """From `plugins.read_clock`."""
    tid: int
    """The agent's own thread."""


@define
class HandIns:
    """All that one agent has sent."""

    info: AgentInfo | None = None
    pieces: list[tuple[bytes, list[Span]]] = Factory(list)
    cpu_ns: int = 0
    """What the process and its descendants have used in the block, by the kernel's count."""
    collector_ns: int = 0
    """The part of that which profcore's collector used, and which no sample shows."""


@define
class PeerStatus:
    """A worker, or the scheduler."""

    name: str = "?"
    address: str = "?"
    started: bool = False
    info: AgentInfo | None = None
    """None for a thread of the client's process."""
    problems: list[Cause] = Factory(list)
    refused: bool = False
    closing: bool = False
    awaited_until: float = 0
    """The scheduler writes a retiring worker off before that has handed in."""
    ended: bool = False
    left: bool = False

    @property
    def title(self) -> str:
        title = "The scheduler" if self.name == "scheduler" else f"Worker {self.name}"
        return title if self.name == self.address else f"{title} ({self.address})"


class Inbox:
    """Filled on the client's loop."""

    def __init__(self, timeout: float) -> None:
        self.peers: dict[str, PeerStatus] = defaultdict(PeerStatus)
        self.hand_ins: dict[str, HandIns] = defaultdict(HandIns)
        self.problems: list[Cause] = []
        self.is_open = True
        self._timeout = timeout
        self._listed = False
        self._changed = asyncio.Event()

    def __getstate__(self) -> dict[str, Any]:
        """A closed one goes to the reader, for the run's file."""
        return vars(self) | {"_changed": None}

    def receive(self, message: dict[str, Any]) -> None:
        if not self.is_open:
            return
        if message["kind"] == "listed":
            self._listed = True
        else:
            self._update(self.peers[message["peer"]], message)
        self._changed.set()

    def _update(self, peer: PeerStatus, message: dict[str, Any]) -> None:
        peer.name = message.get("name", peer.name)
        match message["kind"]:
            case "joined":
                peer.address = message["address"]
            case "started":
                peer.started = True
                if message["info"]:
                    peer.info = AgentInfo(**message["info"])
                    self.hand_ins[peer.info.agent].info = peer.info
                if not message["sees_tasks"]:
                    peer.problems.append(causes.TASKS_UNKNOWN.saying(who=peer.title))
            case "refused":
                peer.refused = True
                cause = causes.WORKER_LACKS_US if message["missing"] else causes.WORKER_REFUSED
                who = f"{peer.title} on {message['host']}"
                peer.problems.append(
                    cause.saying(who=who, reason=message["reason"], version=__version__)
                )
            case "piece":
                hand_ins = self.hand_ins[message["agent"]]
                hand_ins.pieces.append((bytes(message["data"]), list(map(tuple, message["tasks"]))))
                hand_ins.cpu_ns, hand_ins.collector_ns = message["cpu_ns"], message["collector_ns"]
            case "failed":
                cause = causes.PIECE_LOST.saying(who=peer.title, reason=message["reason"])
                peer.problems.append(cause)
            case "ending":
                peer.closing = message["closing"]
                peer.awaited_until = time.monotonic() + self._timeout
            case "ended":
                peer.ended = True
            case "left":
                peer.left = True
                peer.awaited_until = max(peer.awaited_until, time.monotonic() + _GRACE_SECONDS)

    def all_started(self) -> bool:
        return self._listed and all(p.started or p.refused or p.left for p in self.peers.values())

    def all_ended(self) -> bool:
        return not any(map(self._owes, self.peers.values()))

    def _owes(self, peer: PeerStatus) -> bool:
        is_expected = not peer.left or time.monotonic() < peer.awaited_until
        return peer.started and not peer.ended and is_expected

    async def wait_until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            self._changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), 1)

    def why_cut_short(self, peer: PeerStatus) -> Cause | None:
        """Why the peer's part of the profile stops early, if it does."""
        info = peer.info
        if peer.refused or (peer.started and info is None):
            return None
        if info is None:
            return None if self.is_open else causes.WORKER_UNHEARD.saying(who=peer.title)
        who = f"{peer.title} on {info.host}"
        if peer.ended:
            return causes.WORKER_CLOSED.saying(who=who) if peer.closing else None
        if peer.left:
            return causes.WORKER_DIED.saying(who=who, spool=info.spool)
        return None if self.is_open else causes.WORKER_SILENT.saying(who=who, timeout=self._timeout)
