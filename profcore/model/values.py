"""The plain values that a profile is made of."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import StrEnum

from attrs import field, frozen


class FrameKind(StrEnum):
    PYTHON = "python"
    NATIVE = "native"
    KERNEL = "kernel"
    NOTE = "note"


class State(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    GIL = "gil"


class Stage(StrEnum):
    CAPTURE = "capture"
    UNWIND = "unwind"
    SYMBOLS = "symbols"


OR = " or "
"""Joins the names of functions that were folded into one, which a sample cannot tell apart."""


@frozen(cache_hash=True)
class Frame:
    """One entry of a stack: a line of a function, or a note such as a gap."""

    kind: FrameKind
    name: str
    named: bool = True
    file: str | None = None
    line: int | None = None
    library: str | None = None
    first_line: int | None = None
    """Where a Python function is defined."""
    interpreter: bool = False
    """Whether this is native code of the CPython executable or of libpython."""
    inlined: bool = False
    """Whether the compiler inlined this function into the frame before it."""


@frozen(cache_hash=True)
class Process:
    """One program in one process: an `exec` starts a new one under the same pid."""

    id: int
    pid: int
    parent_pid: int | None
    host: str
    command: str
    parent_id: int | None = None
    """The `id` of the nearest ancestor in the profile."""
    worker: str | None = None
    """Its name in a cluster."""


@frozen
class Library:
    path: str
    build_id: str | None
    pids: tuple[int, ...]


def joined_libraries(libraries: Iterable[Library]) -> tuple[Library, ...]:
    """Each build at each path once, with all of its pids."""
    pids: dict[tuple[str, str], set[int]] = {}
    for library in libraries:
        pids.setdefault((library.path, library.build_id or ""), set()).update(library.pids)
    return tuple(Library(key[0], key[1] or None, (*sorted(pids[key]),)) for key in sorted(pids))


@frozen
class Window:
    """A span of recording. It covers the samples with `start_ns < time_ns <= end_ns`."""

    name: str | None
    process: Process
    mode: str
    start_ns: int
    end_ns: int
    children: bool = True
    """Whether it covers the descendants of its process."""
    tid: int | None = None
    """The one thread that it covers, with `scope="thread"`."""
    task_scope: int | None = None
    """With `scope="task"`, the token that the samples of its tasks carry."""
    calls: int = 1
    """How many calls of a decorated function it stands for: itself, and earlier unsampled ones."""
    folded_ns: int = 0
    """The elapsed time of those earlier calls."""
    memory: bool = False
    """Whether it recorded memory too."""


@frozen
class RssTrack:
    """The size of a process's resident set. Each reading holds until the next."""

    process: Process
    time_ns: tuple[int, ...]
    size: tuple[int, ...]


@frozen
class Diagnostic:
    """Something that is missing from a profile. `message` gives the cause and the remedy."""

    code: str
    stage: Stage
    count: int
    message: str
    process: Process | None = None
    library: str | None = None
    weight_ns: int | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    """Between these two lies a loss that concerns only the windows of that time."""


@frozen
class Sample:
    time_ns: int
    weight_ns: int
    """0 unless the profile's unit is seconds."""
    process: Process
    tid: int
    thread_name: str
    state: State
    stack: tuple[Frame, ...]
    complete: bool
    task: str | None = None
    weight: float = 0
    """In the profile's unit."""
    labels: Mapping[str, str] = field(factory=dict, hash=False)
    """Those that an integration added."""
    caller: tuple[Frame, ...] = ()
    """For a library's worker thread, the Python frames of the thread that it worked for."""

    @property
    def pid(self) -> int:
        return self.process.pid


@frozen
class ProfileInfo:
    """What a file holds besides its samples."""

    processes: tuple[Process, ...]
    libraries: tuple[Library, ...]
    windows: tuple[Window, ...]
    diagnostics: tuple[Diagnostic, ...]
