"""One window, from its opening to its profile. Importing this loads no native code."""

from __future__ import annotations

import os
import sys

from profcore.spool import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profcore.options.config import Settings
    from profcore.profiles import Profile
    from profcore.record.decorator import Tally
    from profcore.record.recorder import Recorder

_IMPORT_FAILURES = (ImportError, OSError, MemoryError)
"""Of a program that has run out of descriptors or memory, or changed its user."""


def say(line: str) -> None:
    """Prints on stderr, if there still is one."""
    try:
        # Standard streams are inheritable. A file that got the number after a close is not.
        if sys.stderr is not sys.__stderr__ or os.get_inheritable(2):
            sys.stderr.write(f"profcore: {line}\n")
            sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        return


class OpenWindow:
    __slots__ = (
        "__weakref__",
        "_profile",
        "channels",
        "child_cpu_ns",
        "end_ns",
        "flags",
        "name",
        "output",
        "rate",
        "recorder",
        "scoped_task",
        "serial",
        "settings",
        "start_ns",
        "tally",
        "task_scope",
        "tid",
    )
    rate: int
    scoped_task: tuple[int, int]
    """With a `task_scope`: the address of the task, and the scope that it had before."""

    def __init__(
        self, recorder: Recorder, name: str | None, settings: Settings, tally: Tally | None
    ) -> None:
        self.recorder = recorder
        self.name = name
        self.settings = settings
        self.tally = tally
        self.output: str | None = None
        self._profile: Profile | None = None
        self.start_ns = self.end_ns = self.flags = self.tid = self.task_scope = 0
        self.channels: tuple[int, ...] = ()
        self.serial = 0
        self.child_cpu_ns = 0
        """While it is open, the count at its start. Then, the difference."""

    def pack(self, end_ns: int, child_cpu_ns: int, calls: int = 1, folded_ns: int = 0) -> bytes:
        """Its record for the spool."""
        head = layout.WINDOW_HEAD.pack(
            self.serial,
            self.start_ns,
            end_ns,
            self.flags
            | (self.name is not None) * layout.NAMED
            | (self.settings.mode == "wall") * layout.WALL
            | self.settings.children * layout.CHILDREN
            | self.settings.source * layout.SOURCE,
            self.rate,
            self.tid,
            self.task_scope,
            self.tally.group if self.tally else 0,
            calls,
            folded_ns,
            child_cpu_ns,
        )
        return head + (self.name or "").encode(errors="surrogatepass")

    def is_open(self) -> bool:
        return not self.end_ns and not self.recorder.inherited

    def close(self) -> bool:
        """False when it was closed before, or belongs to the parent of this forked process."""
        return self.recorder.close(self)

    def has_profile(self) -> bool:
        return self._profile is not None

    def profile(self) -> Profile | None:
        if self._profile is None and self.end_ns:
            packed = self.pack(self.end_ns, self.child_cpu_ns)
            try:
                self._profile = self.recorder.results.profile(packed)
            except _IMPORT_FAILURES as error:
                self.recorder.results.give_up(f"the profile cannot be read now ({error!r})")
        return self._profile

    def snapshot(self) -> Profile | None:
        return self.recorder.snapshot(self) if self.is_open() else self.profile()

    def save(self) -> None:
        """Writes its `output`. A failure becomes a diagnostic of its profile."""
        if self.output and (profile := self.profile()):
            self._profile = self.recorder.results.save(profile, self.output)
        self.recorder.unsaved.pop(self.serial, None)
