"""One block profiles a Dask cluster. With the gate closed, this imports nothing of Dask's.

with profcore.dask.profile(client, output="job.html") as session:
    result = frame.groupby("key").sum().compute()
"""

from __future__ import annotations

from profcore import api
from profcore.api import Entry, leaving
from profcore.errors import ConfigError
from profcore.options import config, outputs
from profcore.options.own_imports import own_imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Unpack

    from distributed import Client

    from profcore.integrations.dask.cluster import ClusterWindow

__all__ = ["profile"]

_LONGEST_SECONDS = 86_400


class _Block:
    """A context manager, plain or asynchronous."""

    def __init__(self, client: Client, open_window: Callable[[], ClusterWindow | None]) -> None:
        self._client = client
        self._open = open_window
        self._entries: list[Entry] = []

    def __enter__(self) -> api.Session:
        if self._client.asynchronous:
            raise ConfigError(
                "this client is asynchronous: write `async with profcore.dask.profile(client)`"
            )
        entry = Entry()
        entry.window = window = self._open()
        if window:
            window.start()
        self._entries.append(entry)
        return api.Session(window)

    def __exit__(self, *exception: object) -> None:
        self._entries.remove(entry := leaving(self._entries))
        if entry.window:
            entry.window.stop()

    async def __aenter__(self) -> api.Session:
        entry = Entry()
        entry.window = window = self._open()
        if window:
            await window.start_async()
        self._entries.append(entry)
        return api.Session(window)

    async def __aexit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._entries.remove(entry := leaving(self._entries))
        if entry.window:
            await entry.window.stop_async(may_suspend=kind is not GeneratorExit)


def profile(
    client: Client,
    name: str | None = None,
    *,
    scheduler: bool = False,
    interval: float = 5.0,
    timeout: float = 20.0,
    **options: Unpack[config.Options],
) -> _Block:
    """Profiles this process and every worker of `client`, if the gate is open in this process.

    It takes the options of `profcore.profile`, and:

    scheduler: True profiles the scheduler too.
    interval: the seconds between a worker's hand-ins, which is about what a killed one loses.
    timeout: the seconds to wait for a silent worker, at the block's start and again at its end.
    """
    if not hasattr(client, "run_on_scheduler"):
        raise ConfigError(f"client must be a distributed.Client, not {client!r}")
    if not isinstance(scheduler, bool):
        raise ConfigError(f"scheduler must be True or False, not {scheduler!r}")
    for option, value in (("interval", interval), ("timeout", timeout)):
        is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
        if not (is_number and 0 < value <= _LONGEST_SECONDS):
            raise ConfigError(
                f"{option} must be seconds, above 0 and at most {_LONGEST_SECONDS}, not {value!r}"
            )
    config.check_arguments(name, options)
    # The file is to hold the whole cluster, so the client's own window must not write it.
    output = options.pop("output", None)
    request = config.Request(name, options)

    def open_window() -> ClusterWindow | None:
        if not request.gate():
            return None
        path = None if output is None else outputs.checked(output, name or "profile")
        with own_imports():
            from profcore.integrations.dask.cluster import open_cluster

        return open_cluster(client, request, path, scheduler, interval, timeout)

    return _Block(client, open_window)
