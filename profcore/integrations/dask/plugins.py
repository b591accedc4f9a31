"""The plugins that the client sends to the scheduler and the workers.

This module can travel by value, and imports profcore only once it has arrived, so that a process
without profcore can say so instead of failing to start.
"""

from __future__ import annotations

import asyncio
import os
import pickle
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import cloudpickle
from distributed import SchedulerPlugin, WorkerPlugin

if TYPE_CHECKING:
    from profcore.integrations.dask.job import Job

_PINGS = 8
_LONGEST_OVERSTAY_SECONDS = 30


def _now_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)  # As in `options.real`.


async def read_clock(scheduler: Any, topic: str, pings: int = _PINGS) -> tuple[int, int] | None:
    """How far the scheduler's monotonic clock is ahead of ours, and the most that this is off by.

    None when the block has ended.
    """
    readings = []
    for _ in range(pings):
        sent_ns = _now_ns()
        theirs_ns = await getattr(scheduler, topic)()
        if theirs_ns is None:
            return None
        error_ns = (_now_ns() - sent_ns) // 2
        readings.append((theirs_ns - sent_ns - error_ns, error_ns))
    return min(readings, key=lambda reading: reading[1])


class _Peer:
    """A `job.Peer` that starts and stops its agent, and never raises into Dask."""

    def __init__(self, server: Any, name: str, job: Job) -> None:
        self.server = server
        self.name = name
        self.job = job
        self.cpu_ns = time.process_time_ns()
        self._agent: Any = None

    def send(self, kind: str, **fields: object) -> None:
        message = {"kind": kind, "peer": self.server.id, "name": self.name, **fields}
        self.server.loop.add_callback(self.server.log_event, self.job["topic"], message)

    def start(self, clock: tuple[int, int] | None) -> None:
        try:
            import profcore

            if profcore.__version__ != self.job["version"]:
                raise ImportError(f"it has version {profcore.__version__}")
            from profcore.integrations.dask import agent

            self._agent = agent.attach(self, clock)
        except Exception as error:
            self.send(
                "refused",
                host=os.uname().nodename,
                missing=isinstance(error, ImportError),
                reason=ascii(error),
            )

    async def stop(self, *, closing: bool) -> None:
        agent, self._agent = self._agent, None
        if agent:
            self.send("ending", closing=closing)
            await agent.detach(self)
        self.send("ended")
        await asyncio.sleep(0)  # A closing worker shuts its stream next.


class OnWorker(WorkerPlugin):
    def __init__(self, job: Job) -> None:
        self.name = job["topic"]
        self._job = job
        self._peer: _Peer | None = None
        self._watch: asyncio.Task[None] | None = None
        self._removed = False

    async def setup(self, worker: Any) -> None:
        peer = _Peer(worker, str(worker.name), self._job)
        clock = None
        with suppress(Exception):
            reading = read_clock(worker.scheduler, self.name)
            clock = await asyncio.wait_for(reading, self._job["timeout"] / 2)
        if not self._removed:
            self._peer = peer
            peer.start(clock)
            self._watch = asyncio.create_task(self._leave_after_block(worker))

    async def _leave_after_block(self, worker: Any) -> None:
        """A worker that was unreachable when the block ended has missed the order to stop."""
        while True:
            await asyncio.sleep(min(self._job["interval"], _LONGEST_OVERSTAY_SECONDS))
            with suppress(Exception):
                if await read_clock(worker.scheduler, self.name, pings=1) is None:
                    break
        self._watch = None
        await worker.plugin_remove(self.name)

    async def teardown(self, worker: Any) -> None:
        self._removed = True
        if self._watch:
            self._watch.cancel()
        if self._peer:
            await self._peer.stop(closing=worker.status.name == "closing")


class OnScheduler(SchedulerPlugin):
    """Tells the client who comes and goes, and ends the block if the client itself goes."""

    def __init__(self, job: Job, client: str, on_worker: bytes, records: bool) -> None:
        self.name = job["topic"]
        self._job = job
        self._client = client
        self._on_worker = on_worker
        self._records = records
        self._peer: _Peer | None = None
        self._ids: dict[str, str] = {}

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        scheduler.handlers[self.name] = self._answer
        # The client's own request takes another connection, and may come too late.
        scheduler.subscribe_topic(self.name, self._client)
        for address in scheduler.workers:
            self.add_worker(scheduler, address)
        if self._records:
            self._peer = _Peer(scheduler, "scheduler", self._job)
            self._tell("joined", peer=scheduler.id, name="scheduler", address=scheduler.address)
            self._peer.start((0, 0))
        self._tell("listed")
        # Dask's answer waits for the slowest worker, and fails with any. Each speaks for itself.
        self._registering = asyncio.gather(
            scheduler.register_worker_plugin(None, self._on_worker, self.name, idempotent=False),
            return_exceptions=True,
        )

    async def _answer(self, order: str | None = None) -> int:
        if order == "stop":
            await self._stop()
        elif order == "dismiss":
            self._dismiss()
        return _now_ns()

    def _tell(self, kind: str, **fields: object) -> None:
        self._scheduler.log_event(self.name, {"kind": kind, **fields})

    def add_worker(self, scheduler: Any, worker: str) -> None:
        state = scheduler.workers[worker]
        self._ids[worker] = state.server_id
        self._tell("joined", peer=state.server_id, name=str(state.name), address=worker)

    def remove_worker(self, scheduler: Any, worker: str, **kwargs: Any) -> None:
        if worker in self._ids:
            self._tell("left", peer=self._ids.pop(worker))

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == self.name:
            with suppress(AttributeError):  # The scheduler would keep a thousand pieces.
                self._scheduler._broker.truncate(topic)

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            self._cleaning = asyncio.create_task(self._clean_up())

    async def _clean_up(self) -> None:
        with suppress(Exception):
            await asyncio.wait_for(self._stop(), self._job["timeout"])
        self._dismiss()

    async def _stop(self) -> None:
        """Has everybody hand in the rest."""
        peer, self._peer = self._peer, None
        await asyncio.gather(
            self._scheduler.unregister_worker_plugin(None, self.name),
            peer.stop(closing=False) if peer else asyncio.sleep(0),
            return_exceptions=True,
        )

    def _dismiss(self) -> None:
        scheduler = self._scheduler
        scheduler.plugins.pop(self.name, None)
        scheduler.worker_plugins.pop(self.name, None)
        scheduler.handlers.pop(self.name, None)
        with suppress(AttributeError):
            scheduler._broker._topics.pop(self.name, None)


class PortablePlugin(SchedulerPlugin):
    """Unpickles as the plugin that it was given: the installed class if it can, else a copy."""

    def __init__(self, plugin: OnScheduler | OnWorker, version: str) -> None:
        self.name = plugin.name
        self._contents = version, pickle.dumps(plugin), cloudpickle.dumps(plugin)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self._contents


def _unpack(version: str, by_name: bytes, by_value: bytes) -> Any:
    # A copy's frames lose their file name, and so would not be known for profcore's own.
    try:
        import profcore

        if profcore.__version__ == version:
            return pickle.loads(by_name)
    except Exception:
        pass
    return pickle.loads(by_value)
