"""The client's side of a block: its own window, and the plugins' coming and going."""

from __future__ import annotations

import asyncio
import os
import pickle
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle

from profcore import __version__, api
from profcore.errors import reason
from profcore.integrations.dask import causes, lease, plugins
from profcore.integrations.dask.agent import Agent
from profcore.integrations.dask.inbox import Inbox
from profcore.integrations.dask.job import Job
from profcore.integrations.dask.join import Block, join
from profcore.options import config
from profcore.options.real import monotonic_ns
from profcore.profiles import Profile
from profcore.record.answers import with_failure
from profcore.record.recorder import OpenWindow
from profcore.record.stderr import say
from profcore.record.uncancellable import run_in_thread, wait_uncancelled
from profcore.spool import layout

cloudpickle.register_pickle_by_value(plugins)

_CLIENT_ONLY = ("enabled", "output", "probability", "scope")
_REPLY_SECONDS = 2.0


def open_cluster(
    client: Any,
    request: config.Request,
    output: str | None,
    scheduler: bool,
    interval: float,
    timeout: float,
) -> ClusterWindow | None:
    """Opens the client's window. None when the block is not to be recorded."""
    lease.acquire()
    window = None
    try:
        window = api._open(request)
    finally:
        if window is None:
            lease.release()
    if window is None:
        return None
    settings = window.settings
    options = {o: getattr(settings, o) for o in config._ARGUMENT_RULES if o not in _CLIENT_ONLY}
    job = Job(
        topic=f"profcore-{os.urandom(8).hex()}",
        version=__version__,
        name=request.name,
        options=options | {"probability": 1},
        interval=interval,
        timeout=timeout,
        temporary_spool=lease.spool_of(window) if lease.is_temporary() else None,
    )
    return ClusterWindow(client, window, job, scheduler, output)


def _deliver(inbox: weakref.ref[Inbox], event: tuple[float, dict[str, Any]]) -> None:
    """A client never lets go of a handler, so this holds the pieces weakly."""
    if alive := inbox():
        alive.receive(event[1])


class ClusterWindow:
    def __init__(
        self, client: Any, window: OpenWindow, job: Job, scheduler: bool, output: str | None
    ) -> None:
        self._client = client
        self._window = window
        self._job = job
        self._with_scheduler = scheduler
        self._output = output
        self._inbox = Inbox(job["timeout"])
        self._agent = Agent(job)
        self._clock: tuple[int, int] | None = None
        self._epoch_ns = lease.epoch_of(window)
        self._profile: Profile | None = None
        self._agent.open()

    def start(self) -> None:
        try:
            self._wait_for(self._start)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self._close_window():
            try:
                self._wait_for(self._stop)
            finally:
                self._finish()

    async def start_async(self) -> None:
        try:
            await self._await(self._start)
        except BaseException:
            await self.stop_async()
            raise

    async def stop_async(self, *, may_suspend: bool = True) -> None:
        if self._close_window():
            try:
                if may_suspend:
                    await wait_uncancelled(self._await(self._stop))
            finally:
                await run_in_thread(self._finish, may_suspend=may_suspend)

    def _close_window(self) -> bool:
        """False in a forked child, where the cluster is the parent's business."""
        self._window.close()
        return not self._window.recorder.inherited

    def _wait_for(self, step: Callable[[], Awaitable[None]]) -> None:
        # The steps bound themselves. This bound is for a loop that has stopped.
        patience = self._job["timeout"] + 2 * _REPLY_SECONDS
        try:
            self._client.sync(step, callback_timeout=patience)
        except Exception as error:
            self._report_lost_scheduler(error)

    async def _await(self, step: Callable[[], Awaitable[None]]) -> None:
        if not self._client.asynchronous:
            await asyncio.to_thread(self._wait_for, step)
            return
        try:
            await step()
        except Exception as error:
            self._report_lost_scheduler(error)

    def _report_lost_scheduler(self, error: Exception) -> None:
        self._inbox.problems.append(causes.SCHEDULER_LOST.saying(reason=repr(error)))

    def _check_connection(self) -> None:
        if self._client.status not in ("running", "connecting"):
            raise OSError(f"the client is {self._client.status}")

    async def _start(self) -> None:
        client, job, inbox = self._client, self._job, self._inbox
        self._check_connection()
        deadline = asyncio.get_running_loop().time() + job["timeout"]
        async with asyncio.timeout_at(deadline):
            client.subscribe_topic(job["topic"], partial(_deliver, weakref.ref(inbox)))
            on_worker = cloudpickle.dumps(
                plugins.PortablePlugin(plugins.OnWorker(job), __version__)
            )
            on_scheduler = plugins.OnScheduler(job, client.id, on_worker, self._with_scheduler)
            await client.register_plugin(plugins.PortablePlugin(on_scheduler, __version__))
            self._clock = await plugins.read_clock(client.scheduler, job["topic"])
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await inbox.wait_until(inbox.all_started)

    async def _stop(self) -> None:
        client, topic, inbox = self._client, self._job["topic"], self._inbox
        self._check_connection()
        tell_scheduler = getattr(client.scheduler, topic)
        stopping = asyncio.create_task(tell_scheduler(order="stop"))
        # It fails with any worker, and the inbox knows better which.
        stopping.add_done_callback(lambda task: task.cancelled() or task.exception())

        def is_over() -> bool:
            return inbox.all_ended() or client.status != "running"

        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._job["timeout"]):
                    await inbox.wait_until(is_over)
                    # Those that never started have a plugin to lose too.
                    await asyncio.wait([stopping], timeout=_REPLY_SECONDS)
                    await inbox.wait_until(is_over)
        finally:
            stopping.cancel()
            async with asyncio.timeout(_REPLY_SECONDS):
                await tell_scheduler(order="dismiss")

    def _block(self) -> Block:
        window = self._window
        return Block(
            self._inbox,
            os.getpid(),
            lease.spool_of(window),
            self._epoch_ns,
            self._clock,
            (window.start_ns, window.end_ns or monotonic_ns()),
            self._agent.tasks.all(),
        )

    def _finish(self) -> None:
        self._inbox.is_open = False
        self._agent.close()
        results, block = self._window.recorder.results, self._block()
        try:
            own = self._window.profile()
            assert own is not None
            tables = own._tables  # Now, while the spool directory is there.
            self._profile = Profile._deferred(lambda: join(tables, [block]))
            is_for_run = self._window.flags & layout.FOR_RUN
            if is_for_run and not results.orders.post_news(amendment=pickle.dumps((join, block))):
                say("the run's file will lack the cluster's samples, as its spool's disk is full")
            if self._output:
                self._save(self._profile, self._output)
        finally:
            lease.release()

    def _save(self, profile: Profile, path: str) -> None:
        try:
            profile.save(path)
        except Exception as error:
            what = f"{path} could not be written ({reason(error)})"
            message = self._window.recorder.results.give_up(what)
            self._profile = Profile._deferred(
                lambda: with_failure(profile._tables, "write-failed", message)
            )

    def profile(self) -> Profile | None:
        return self._profile

    def snapshot(self) -> Profile | None:
        """The client so far, and the workers up to their last hand-ins."""
        own = None if self._profile else self._window.snapshot()
        return Profile._of(join(own._tables, [self._block()])) if own else self._profile
