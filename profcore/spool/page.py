"""A process's control page, which also holds its identity."""

from profcore.spool import layout

MAGIC = b"PCSPOOL8"
"""A spool is private to one version: change this with any layout. It is written last."""
SIZE = layout.PAGE.size
HEAD_SIZE = 4096
"""The page without its mailbox."""
SUFFIX = ".spool"
COLLECTING, MAPPED, VISIT, SAMPLES, WAITS, MEMORY, DESCENDANTS = range(7)
"""The bytes of its file that are locked. See `pc_lock`."""

RUNNING, EXITED, EXECUTED = 0, 1, 2
"""The values of `ending`. A dead process that is still RUNNING was cut short."""
NOT, OWNER, HEIR = range(3)
"""The values of `continuous`."""
SAVES, HAS_OUTPUTS, WHOLE_PROGRAM, HAS_WINDOWS, SAVE_FAILED, UNPOSTED = 1, 2, 4, 8, 16, 32
"""The bits of `role`. UNPOSTED: an order has found no way into the spool, so no reader knows it."""
UNSAVED = SAVE_FAILED | UNPOSTED
"""Either keeps the process's samples, and the directory."""
NO_COLLECTOR = -1
"""A value of `write_errno` that is no errno."""

LONGEST_COMMAND = 3000
_LONGEST_PROGRAM = 200
_FIELDS = [name for name, kind in layout.C_FIELDS["pc_page"].items() if not kind.endswith("x")]
_HEAD = layout.Struct(layout.PAGE.format.partition("4096x")[0])
_NUMBERS = layout.Struct("<7q")


class Page:
    """The page as it was at one moment."""

    def __init__(self, data: bytes) -> None:
        if len(data) < HEAD_SIZE or not data.startswith(MAGIC):
            raise ValueError("it is not a spool of this version of profcore")
        control = dict(zip(_FIELDS, _HEAD.unpack_from(data), strict=True))
        self.ending: int = control["ending"]
        self.role: int = control["role"]
        self.process_id: int = control["process_id"] % 2**32
        self.processes: int = control["processes"]
        """In the first page: how many ids have been given out."""
        self.wants_reader = bool(control["wants_reader"])
        self.forked_ns: int = control["forked_ns"]
        self.bequeathed_ns: int = control["bequeathed_ns"]
        self.is_heir = bool(control["heir_of"])
        self.continuous: int = control["continuous"]
        self.dumped_ns: int = control["dumped_ns"]
        self.gil_holder: int = control["gil_holder"]
        self.inherited_ns: int = control["inherited_ns"]
        self.has_keeper = bool(control["has_keeper"])
        self.is_asking: bool = control["asked"] != control["answered"]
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
        numbers = _NUMBERS.unpack_from(control["identity"])
        self.pid: int = numbers[0]
        self.parent_pid: int = numbers[1]
        self.started_ns: int = numbers[2]
        self.epoch_ns: int = numbers[3]
        """What to add to the monotonic clock for the time of day."""
        self.startup_cpu_ns: int = numbers[4]
        self.loaded_since_ns: int = numbers[5]
        """The time of day before which it compiled no code, or 0 if that is unknown."""
        self.born_ns: int = numbers[6]
        """The time of day at which it was forked, or 0 if that is unknown."""
        texts = control["identity"][_NUMBERS.size :].split(b"\0", 4)
        self.parent, self.host, self.program, self.command = (
            text.decode(errors="surrogateescape") for text in texts[:4]
        )


def records_continuously(its_page: Page) -> bool:
    return its_page.continuous == OWNER or bool(its_page.continuous and its_page.inherited_ns)


def identity(
    numbers: tuple[int, ...], parent: str, host: str, program: str, command: bytes
) -> bytes:
    """`numbers` are the attributes of a `Page` from `pid` to `born_ns`."""
    if len(command) > LONGEST_COMMAND:
        command = command[:LONGEST_COMMAND] + "…".encode()
    texts = [
        text.encode(errors="surrogateescape")[:_LONGEST_PROGRAM] for text in (parent, host, program)
    ]
    return _NUMBERS.pack(*numbers) + b"\0".join((*texts, command, b""))
