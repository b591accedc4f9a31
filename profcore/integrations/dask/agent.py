"""What one process of the cluster does for one block, however many workers it holds."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from concurrent.futures import Future
from contextlib import suppress

import psutil

from profcore.errors import ProfcoreError
from profcore.integrations.dask import lease
from profcore.integrations.dask.job import Job, Peer
from profcore.integrations.dask.tasks import TaskLog
from profcore.options import config
from profcore.record import child_cpu, process

_agents: dict[str, Agent] = {}
_lock = threading.Lock()
_process_keys: dict[int, str] = {}


def attach(peer: Peer, clock: tuple[int, int] | None) -> Agent:
    """On the peer's loop. Raises when this process cannot record."""
    topic = peer.job["topic"]
    with _lock:
        agent = _agents.get(topic)
        if agent is None:
            agent = _agents[topic] = RecordingAgent(peer, clock)
        agent.peers.append(peer)
    is_worker = hasattr(peer.server, "active_keys")
    sees_tasks = not is_worker or agent.tasks.follow(peer.server)
    peer.send("started", info=agent.info, sees_tasks=sees_tasks)
    return agent


class Agent:
    """By itself it serves the client's process, whose threads the block's own window covers."""

    info: dict[str, object] | None = None
    """The fields of `inbox.AgentInfo`."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.peers: list[Peer] = []
        self.tasks = TaskLog()

    def open(self) -> None:
        _agents[self.job["topic"]] = self

    def close(self) -> None:
        _agents.pop(self.job["topic"], None)
        self.tasks.close()

    async def detach(self, peer: Peer) -> None:
        with _lock:
            self.peers.remove(peer)


class RecordingAgent(Agent):
    """Keeps one window open, and hands it in piece by piece from a thread of its own."""

    def __init__(self, first: Peer, clock: tuple[int, int] | None) -> None:
        super().__init__(first.job)
        if config.read_gate() is config.OFF:
            raise ProfcoreError("PROFCORE=0 is set there")
        request = config.Request(self.job["name"], self.job["options"])
        ancestors = [parent.pid for parent in psutil.Process().parents()]
        self._id = os.urandom(8).hex()
        self._first = first
        self._first_cpu_ns = first.cpu_ns + child_cpu.descendants_cpu_ns()
        self._stopping = threading.Event()
        self._stopped: Future[None] = Future()
        self._stopped.set_running_or_notify_cancel()
        self._thread = threading.Thread(target=self._run, name="profcore", daemon=True)
        lease.acquire(self.job["temporary_spool"])
        window = None
        try:
            # Not for the run: with PROFCORE=1 inherited, each worker would write a file at exit.
            window = process.open_window(request, False, None)
            if window is None:
                raise ProfcoreError("its recorder did not start, and its log says why")
            self._window = window
            self._epoch_ns = lease.epoch_of(window)
            self._first_collector_ns = self._collector_cpu_ns()
            self._thread.start()
        except BaseException:
            if window:
                window.close()
            lease.release()
            raise
        self.info = {
            "agent": self._id,
            "process_key": _process_keys.setdefault(os.getpid(), self._id),
            "host": os.uname().nodename,
            "pid": os.getpid(),
            "ancestors": ancestors,
            "spool": lease.spool_of(window),
            "epoch_ns": self._epoch_ns,
            "clock": clock,
            "tid": self._thread.native_id,
        }

    def _send(self, kind: str, **fields: object) -> None:
        peer = next(iter(self.peers), self._first)
        peer.send(kind, agent=self._id, **fields)

    def _collector_cpu_ns(self) -> int:
        recorder = self._window.recorder
        if not recorder.collecting:
            return 0
        try:  # As pthread_getcpuclockid() names a thread's clock.
            return time.clock_gettime_ns(~recorder.page.collector_tid << 3 | 6)
        except OSError:
            return 0

    def _run(self) -> None:
        try:
            while not self._stopping.wait(self.job["interval"]):
                self._hand_in()
            self._hand_in()
        finally:
            try:
                self._window.close()
                lease.release()
            finally:
                self._stopped.set_result(None)

    def _hand_in(self) -> None:
        try:
            cpu_ns = time.process_time_ns() + child_cpu.descendants_cpu_ns() - self._first_cpu_ns
            collector_ns = max(0, self._collector_cpu_ns() - self._first_collector_ns)
            self._send("piece", **self._next_piece(), cpu_ns=cpu_ns, collector_ns=collector_ns)
        except Exception as error:
            self._send("failed", reason=ascii(error))

    def _next_piece(self) -> dict[str, object]:
        """The reader's bytes go to the client as they are."""
        claim = self._window.cut()
        if claim is None:
            raise ProfcoreError("profcore.shutdown() was called there")
        if "failure" in (answer := claim.meet()):
            raise ProfcoreError(answer["failure"])
        tasks = self.tasks.all()
        self.tasks.drop_before(self._window.start_ns)
        return {"data": answer["data"], "tasks": tasks}

    async def detach(self, peer: Peer) -> None:
        with _lock:
            if len(self.peers) > 1:
                self.peers.remove(peer)
                return
            self.close()
        self._stopping.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self._stopped), self.job["timeout"])
            self._thread.join()
