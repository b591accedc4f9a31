"""The first page of a spool file: the control page, then the identity of the process."""

from __future__ import annotations

import struct

from profcore.spool import layout

MAGIC = b"PCSPOOL3"
"""A spool is private to one version: change this with any layout."""
SIZE = 4096
SUFFIX = ".spool"

RUNNING, EXITED, EXECUTED = 0, 1, 2
"""The values of `ending`. A dead process that is still RUNNING was cut short."""
SAVES, HAS_SAVED, WHOLE_PROGRAM, HAS_WINDOWS, LEFT_TO_PARENT, UNSAVED = 1, 2, 4, 8, 16, 32
"""The bits of `role`. UNSAVED keeps the directory: a save has failed, and named it."""
NO_COLLECTOR = -1
"""A value of `write_errno` that is no errno."""

_IDENTITY = struct.Struct("<6q")
_IDENTITY_OFFSET = 256
LONGEST_COMMAND = 3000


class Page:
    """The page as it was at one moment."""

    def __init__(self, data: bytes) -> None:
        if len(data) < SIZE or not data.startswith(MAGIC):
            raise ValueError("it is not a spool of this version of profcore")
        control = dict(zip(layout.C_FIELDS["pc_page"], layout.PAGE.unpack_from(data), strict=True))
        self.ending: int = control["ending"]
        self.role: int = control["role"]
        self.collector_tid: int = control["collector_tid"]
        self.flushed_ns: int = control["flushed_ns"]
        self.written_ns: int = control["written_ns"]
        self.write_errno: int = control["write_errno"]
        self.write_failed_ns: int = control["write_failed_ns"]
        self.segment: int = control["segment"]
        self.reach_ns: int = control["reach_ns"]
        self.dropped: tuple[int, int, int] = (
            control["dropped_since_ns"],
            control["dropped_until_ns"],
            control["dropped"],
        )
        self.saving_cpu_ns: int = control["saving_cpu_ns"]
        self.rate: int = control["rate"] % 2**32
        self.recording = bool(control["recording"])
        saved_ns = control["saved_cpu_ns"]
        self.teardown_cpu_ns: int = max(control["exit_cpu_ns"] - saved_ns, 0) if saved_ns else 0
        identity = _IDENTITY.unpack_from(data, _IDENTITY_OFFSET)
        self.pid: int = identity[0]
        self.parent_pid: int = identity[1]
        self.started_ns: int = identity[2]
        self.epoch_ns: int = identity[3]
        """What to add to the monotonic clock for the time of day."""
        self.startup_cpu_ns: int = identity[4]
        self.loaded_since_ns: int = identity[5]
        """The time of day before which it compiled no code, or 0 if that is unknown."""
        texts = data[_IDENTITY_OFFSET + _IDENTITY.size : SIZE].split(b"\0")
        self.parent, self.host, self.command = (
            text.decode(errors="surrogateescape") for text in texts[:3]
        )


def new_page(numbers: tuple[int, ...], parent: str, host: str, command: bytes) -> bytes:
    """`numbers` are pid, parent_pid, started_ns, epoch_ns, startup_cpu_ns and loaded_since_ns."""
    if len(command) > LONGEST_COMMAND:
        command = command[:LONGEST_COMMAND] + "…".encode()
    texts = b"\0".join((parent.encode(), host.encode(errors="surrogateescape"), command))
    return (MAGIC.ljust(_IDENTITY_OFFSET, b"\0") + _IDENTITY.pack(*numbers) + texts).ljust(
        SIZE, b"\0"
    )
