"""What is to be delivered, and how far that has got.

A process posts an order as a file in the spool's folder, and the reader notes its progress there.
So a new reader knows all that the last one did. Its owner tells whose order a file is.
"""

from __future__ import annotations

import os
from ast import literal_eval
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from attrs import Factory, asdict, define, frozen

from profcore.spool import layout
from profcore.spool.directory import ORDER, SpoolDirectory
from profcore.spool.file import SpooledWindow


@frozen
class Server:
    kind: str
    url: str
    """Its secrets are in no file. See `options/servers.py`."""
    has_secrets: bool
    tls_files: list[str | None]
    timeout: float
    compresses: bool

    @property
    def name(self) -> str:
        return f"{self.kind} at {self.url}"


@frozen
class Plan:
    """Of a continuous recording."""

    interval_ns: int
    keep_bytes: int
    service: str
    servers: list[dict[str, Any]]
    resource: list[tuple[str, str]]
    """OpenTelemetry's attributes, %-encoded."""


@define(eq=False)
class Order:
    owner: str
    """The name of a process's spool."""
    group: int
    """Tells it from all others. The windows of an output carry it."""
    is_run: bool
    since_ns: int
    path: str
    is_named: bool
    """A name that profcore chose never replaces a file."""
    version: tuple[int, int] | None
    """Of the file that a run may replace. One that has changed since is another run's."""
    umask: int
    view: tuple[int, ...]
    """See `outputs.own_view`."""
    place: dict[str, Any]
    """See `Surroundings.take_place`."""
    is_worker: bool = False
    """C code forked the process, as a server's master does, so the run is its parent's."""
    is_pooled: bool = False
    """Being killed is its usual end, and then the run is the first process's."""
    is_sequel: bool = False
    """It has been delivered, and now waits for the heirs of its windows."""
    was_killed: bool = False
    """Its process was. The heirs may then have been at its work, and not on their way out."""
    partial: str | None = None
    lost_partial: str | None = None
    """An earlier reader's, which has samples that the spool no longer has."""
    target: str | None = None
    """Where it is being put."""
    writer: str = ""
    """The `atomic.WRITER` of the reader that puts it there."""
    put_ns: int = 0
    """How far that file reaches."""
    kept: tuple[int, int] | None = None
    """A span whose samples did not reach a file, and so stay in the spool."""
    has_failed: bool = False
    is_foreign: bool = False
    """The reader's own rights and view of the files are not those of its process."""
    user: tuple[int, int] | None = None
    """The user and group that root can write it as, for a process that has given up root."""
    due_ns: int = 0
    """The end of a window whose process does not wait for its file."""

    plan: dict[str, Any] | None = None
    """Makes it a continuous recording, whose `path` is a directory or empty. These have more:"""
    intervals: int = 0
    """How many are done. They reach up to `put_ns`."""
    epochs: list[tuple[int, int]] = Factory(list)
    """From when on, and what to add to the monotonic clock then for the time of day."""
    losses: dict[str, tuple[int, str]] = Factory(dict)
    """By a server's name, or "" for the directory: how many it has missed, and the last reason."""
    waiting: dict[str, int] = Factory(dict)
    """By a server's name: the profiles in its queue."""

    def count_loss(self, name: str, count: int, reason: str) -> None:
        self.losses[name] = self.losses.get(name, (0, ""))[0] + count, reason

    def describe_losses(self) -> Iterator[str]:
        for name, (count, reason) in self.losses.items():
            waiting = self.waiting.get(name, 0)
            if count or waiting > 1:
                what = f"did not reach {name}" if name else "could not be saved"
                also = f", and {waiting:,} wait" * (waiting > 1)
                yield f"{count:,} of the profiles {what}{also}: {reason}"

    @property
    def file(self) -> str:
        return f"{self.group}{ORDER}"

    def covers(self, window: SpooledWindow) -> bool:
        """For a window of its process, or of a descendant."""
        return bool(window.flags & layout.FOR_RUN) if self.is_run else window.group == self.group

    def store(self, directory: SpoolDirectory) -> None:
        """Without room on the disk, only this reader knows."""
        with suppress(OSError):
            write_new(path := os.path.join(directory.path, f"{self.group}.new"), asdict(self))
            os.rename(path, os.path.join(directory.path, self.file))


def write_new(path: str, fields: object) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "x", encoding="ascii") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(ascii(fields))


def read_posted(directory: SpoolDirectory, name: str) -> tuple[Any, tuple[int, int]] | None:
    """What the file says, and the user and group that wrote it. None while it is not whole."""
    try:
        with open(directory.open(name), encoding="ascii") as file:
            status = os.fstat(file.fileno())
            return literal_eval(file.read()), (status.st_uid, status.st_gid)
    except (OSError, ValueError, SyntaxError):
        return None


def parse_order(
    fields: dict[str, Any], user: tuple[int, int] | None, view: tuple[int, ...]
) -> Order:
    """`user` is who has placed it, if that is known."""
    order, is_own = Order(**fields), user is not None and user[0] == os.geteuid()
    if not is_own or order.view != view:
        order.lost_partial = order.partial or order.lost_partial
        order.is_foreign, order.partial, order.target = True, None, None
        order.user = user if order.view == view and not os.geteuid() else None
    return order
