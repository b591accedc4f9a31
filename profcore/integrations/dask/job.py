"""What the plugins and the agents know of each other."""

from __future__ import annotations

from typing import Any, Protocol, TypedDict


class Job(TypedDict):
    """What the client asks of every process."""

    topic: str
    """Of its events. It also names its plugins, and its handler on the scheduler."""
    version: str
    name: str | None
    options: dict[str, Any]
    interval: float
    timeout: float
    temporary_spool: str | None
    """The client's spool directory, if that lasts only as long as the block."""


class Peer(Protocol):
    """A worker's or the scheduler's part in one block."""

    server: Any
    job: Job
    cpu_ns: int
    """What its process had used when the block reached it."""

    def send(self, kind: str, **fields: object) -> None:
        """To the client's inbox, from any thread."""
