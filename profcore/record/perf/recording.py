"""One perf process from its handshake to its finished file."""

import errno
from _io import FileIO

from profcore.errors import suppress
from profcore.options import real
from profcore.options.outputs import create_unused
from profcore.options.own_imports import own_imports
from profcore.options.perf_flags import CLOCK_EVENT
from profcore.record import procfs
from profcore.record.perf import advice, command, system
from profcore.record.perf.child import Child
from profcore.record.perf.event_names import event_names

_BLOCK = 1 << 20
_LONGEST_COMMAND = 62
_CLOCK_MONOTONIC_COARSE = 6


class Recording:
    """`pause`, `resume`, `flush` and `shake_hands` raise what `Child.ask` raises."""

    def __init__(
        self, perf: str, stem: str, plan: command.Plan, features: command.Features
    ) -> None:
        self.can_pause = features.named_commands
        """An older perf would stop its dummy event too, and miss forks and libraries."""
        self.flags = plan.flags
        self.rate = plan.rate
        self._parents = plan.parents
        self.data_path = f"{stem}.data"
        self.events: list[str] = []
        """The names of its events, in the order of its file."""
        self._doubtful_tids: list[int] = []
        """Threads that were born while perf attached, which it may have missed."""
        self._log_path = f"{stem}.log"
        self._earlier_tids = procfs.thread_ids()
        argv = [perf, *command.arguments(plan, features, self.data_path)]
        self.child = Child(argv, command.environment(), self._log_path)

    def shake_hands(self, timeout: float) -> None:
        """Returns once perf is recording. Raises `Ambiguous` too."""
        self.child.ask(["enable"], timeout)
        self._doubtful_tids = sorted(procfs.thread_ids() - self._earlier_tids)
        if not self.can_pause:
            with suppress(OSError):
                self.events = event_names(self.flags, self.data_path)
            return
        # perf prints a line for `enable` after its answer, and the list before it.
        self.child.ask(["ping"], timeout)
        with suppress(OSError):
            offset = real.stat(self._log_path).st_size
            self.child.ask(["evlist"], timeout)
            self.events = advice.log_lines(self._log_path, offset)

    def has_lost_threads(self) -> bool:
        return bool(self._earlier_tids - procfs.thread_ids())

    def _switch(self, verb: str) -> list[str]:
        """The dummy event stays on: without it, forks and libraries would leave no record."""
        names = dict.fromkeys(name for name in self.events if not name.startswith("dummy"))
        commands = [f"{verb} {name}" for name in names]
        by_name = any(name.startswith(CLOCK_EVENT) for name in names)
        return commands if by_name and max(map(len, commands)) <= _LONGEST_COMMAND else [verb]

    def resume(self, timeout: float) -> None:
        self.child.ask(self._switch("enable"), timeout)

    def pause(self, timeout: float) -> None:
        self.child.ask([*self._switch("disable"), "ping"], timeout)

    def flush(self, timeout: float) -> None:
        """perf empties its buffers into its file between two commands."""
        self.child.ask(["ping" if self.can_pause else "enable"] * 2, timeout)

    def description(self) -> dict[str, object]:
        """What analysis needs to know beside the file."""
        flags = " ".join(self.flags)
        return {
            "file": real.basename(self.data_path),
            # perf adds `:u` when it may not count the kernel, and `kernel-hidden` says so.
            "events": [name if name in flags else name.removesuffix(":u") for name in self.events],
            "wants_kernel": "--all-user" not in self.flags,
            "parents": list(self._parents.items()),
            "doubtful_tids": self._doubtful_tids,
            "tick_ns": round(
                (real.time.clock_getres(_CLOCK_MONOTONIC_COARSE) + 1 / self.rate) * 1e9
            ),
            "boot_id": system.setting("random/boot_id"),
            "paranoia": system.setting("perf_event_paranoid"),
        }

    def words(self) -> str:
        return advice.perfs_words(self._log_path, self.events)

    def is_complete(self) -> bool:
        """The header says so. The status cannot, since the program may have reaped perf."""
        try:
            return any(real.read_part(self.data_path, 48, 8))
        except OSError as exc:
            return exc.errno in (errno.EMFILE, errno.ENFILE) and self.child.status in (0, 2)

    def remove_log(self) -> None:
        with suppress(OSError):
            real.unlink(self._log_path)

    def keep_copy(self, directory: str) -> None:
        """Puts the data file into `directory`, under a name that is not taken."""
        _make_directories(directory)
        path = real.join(directory, real.basename(self.data_path))
        with (
            FileIO(self.data_path) as source,
            FileIO(create_unused(path, ".data", 0o600)[1], "r+") as copy,
        ):
            while block := source.read(_BLOCK):
                while block:
                    block = block[copy.write(block) :]
            if not self.is_complete():
                with own_imports():
                    from profcore.analyze.perf.datafile import DataFile, NotPerfData

                    with suppress(NotPerfData):
                        DataFile.repair(copy)


def _make_directories(path: str) -> None:
    if not real.kind_of(parent := real.dirname(path)) and parent != path:
        _make_directories(parent)
    with suppress(FileExistsError):
        real.mkdir(path)
