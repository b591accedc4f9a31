"""This process's spool file, and its place in the tree of processes that share the directory."""

from __future__ import annotations

import os
import stat
import sys
import time

from profcore.options.config import RUN_VARIABLE
from profcore.options.masking import masked_words
from profcore.record import child_cpu, clock
from profcore.record.host.environment import set_variable
from profcore.record.native import ffi, gil, lib
from profcore.spool import page
from profcore.spool.directory import SpoolDirectory
from profcore.spool.page import Page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FALLBACK_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm", ".")
_LOADED_SINCE_NS = child_cpu.program_start_ns()
"""A forked child keeps this, as it keeps its parent's code."""


def _is_private(path: str, kind: int) -> bool:
    try:
        status = os.lstat(path)
    except (OSError, ValueError):
        return False
    return (
        stat.S_IFMT(status.st_mode) == kind
        and status.st_uid == os.geteuid()
        and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    )


def _command() -> bytes:
    command = os.path.basename(sys.executable or "python")
    for word in masked_words(sys.orig_argv[1:]):
        command += f" {word}"
        if len(command) > page.LONGEST_COMMAND:  # Each fork would mask what the page cuts off.
            break
    return command.encode(errors="backslashreplace").replace(b"\0", b"")


class OwnSpool:
    """A spool file of this process's own, and the chain of those of its ancestors."""

    def __init__(self, directory: str, ancestors: dict[str, Page], startup_cpu_ns: int) -> None:
        self.directory = SpoolDirectory(directory)
        self.ancestors = ancestors
        """Oldest first, as they were when this process joined."""
        self.pid = os.getpid()
        self.name = f"{self.pid}-{os.urandom(4).hex()}{page.SUFFIX}"
        self.path = os.path.join(directory, self.name)
        self._replaced_variable: tuple[str | None] | None = None
        self.startup_cpu_ns = startup_cpu_ns
        self.started_ns = now = clock.monotonic_ns()
        epoch_ns = next(iter(ancestors.values())).epoch_ns if ancestors else clock.time_ns() - now
        self.joined_ns = now + epoch_ns
        data = page.new_page(
            (self.pid, os.getppid(), now, epoch_ns, startup_cpu_ns, _LOADED_SINCE_NS),
            next(reversed(ancestors), ""),
            os.uname().nodename,
            _command(),
        )
        descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # Written in full, as touching a mapped hole on a full disk raises SIGBUS.
            if os.write(descriptor, data) != len(data):
                raise OSError("the disk is full")
        except OSError:
            os.unlink(self.path)
            raise
        finally:
            os.close(descriptor)

    @classmethod
    def create_root(cls) -> OwnSpool:
        """The first of a new tree."""
        chosen = os.path.expanduser(os.environ.get("TMPDIR", ""))
        for parent in filter(None, (chosen, *_FALLBACK_DIRECTORIES)):
            if lib.pc_copies_on_write(os.fsencode(parent)):
                continue
            try:
                name = f"profcore-{os.getpid()}-{os.urandom(4).hex()}"
                directory = os.path.abspath(os.path.join(parent, name))
                os.mkdir(directory, 0o700)
                try:
                    return cls(directory, {}, 0)
                except OSError:
                    os.rmdir(directory)
                    raise
            except OSError:
                continue
        raise OSError("no directory can be written: set TMPDIR to one that can")

    @classmethod
    def join(cls, parent_path: str, *, forked: bool = False) -> OwnSpool | None:
        """None when the tree is gone, or another user could have written it."""
        path, name = os.path.split(parent_path)
        if not os.path.isabs(path) or not _is_private(path, stat.S_IFDIR):
            return None
        directory = SpoolDirectory(path)
        chain: dict[str, Page] = {}
        while name and name not in chain:
            ancestor = directory.page(name) if os.sep not in name else None
            if not ancestor or not _is_private(os.path.join(path, name), stat.S_IFREG):
                return None
            chain[name] = ancestor
            name = ancestor.parent
        if not chain:
            return None
        # After an exec, the clock still holds the time of the program before.
        is_new = not forked and next(iter(chain.values())).pid != os.getpid()
        try:
            return cls(path, dict(reversed(chain.items())), time.process_time_ns() if is_new else 0)
        except OSError:
            return None

    def map_pages(self) -> Any:
        """Maps the control pages of the first ancestor, of the nearest ones, and its own."""
        names = [*self.ancestors, self.name]
        del names[1 : max(1, len(names) - lib.PC_MAX_PAGES + 1)]
        paths = [ffi.new("char[]", os.fsencode(f"{self.directory.path}/{name}")) for name in names]
        self._page = lib.pc_control_join(paths, len(paths))
        if not self._page:
            raise OSError(f"cannot map {self.path}")
        return self._page

    def first_program(self) -> str:
        """Its spool's name or, if it came from an `exec`, that of the process's first program."""
        first = self.name
        for name, ancestor in reversed(self.ancestors.items()):
            if ancestor.pid != self.pid:
                break
            first = name
        return first

    def ancestor_has_role(self, role: int) -> bool:
        for name in self.ancestors:
            now = self.directory.page(name)
            if now and now.role & role and not now.ending and self.directory.is_collecting(name):
                return True
        return False

    def _pages(self) -> dict[str, Page]:
        pages = ((name, self.directory.page(name)) for name in self.directory.names())
        return {name: other for name, other in pages if other}

    def has_runs_to_adopt(self) -> bool:
        """Whether workers left their runs to this process, or died before they could save them.

        The second is the fate of a pool's workers, and falls to the tree's first process.
        """
        is_first = all(ancestor.pid == self.pid for ancestor in self.ancestors.values())
        # Were each of many workers to read all pages, the cost would grow with their square.
        for name, other in self._pages().items() if is_first or gil.has_forked() else ():
            if other.role & page.LEFT_TO_PARENT and other.parent_pid == self.pid:
                return True
            is_unfinished = is_first and other.role & page.SAVES and not other.ending
            if is_unfinished and not self.directory.is_collecting(name):
                return True
        return False

    def has_living_parent(self) -> bool:
        """Whether the process that forked this one is still there, and has not ended its run."""
        parent = self.directory.page(next(reversed(self.ancestors), ""))
        return parent is not None and parent.pid == os.getppid() and not parent.ending

    def can_be_read(self) -> bool:
        """Not once the directory is removed, or the process has changed its user or root."""
        try:
            os.close(os.open(self.path, os.O_RDONLY))
        except OSError:
            return False
        return True

    @property
    def is_shared(self) -> bool:
        return self._replaced_variable is not None

    def share(self) -> None:
        """Lets new interpreters find this process."""
        self._replaced_variable = self._replaced_variable or (os.environ.get(RUN_VARIABLE),)
        set_variable(RUN_VARIABLE, self.path)

    def unshare(self) -> None:
        if self._replaced_variable and os.environ.get(RUN_VARIABLE) == self.path:
            set_variable(RUN_VARIABLE, self._replaced_variable[0])

    def _is_needed_by(self, name: str) -> bool:
        other = self.directory.page(name)
        if not other or other.ending:
            return False
        if other.collector_tid:
            needs = other.role & page.HAS_WINDOWS or name in self.ancestors
            return bool(needs) and self.directory.is_collecting(name)
        try:
            os.kill(other.pid, 0)
        except OSError:
            return False
        return name in self.ancestors and other.pid != self.pid

    def _holds_a_crashed_run(self) -> bool:
        for name, joined in self.ancestors.items():
            now = self.directory.page(name)
            if now and now.role & page.HAS_WINDOWS and not now.ending and joined.pid != self.pid:
                return True
        return False

    def _holds_unsaved_samples(self) -> bool:
        pages = self._pages().values()
        finished = {other.pid for other in pages if other.ending == page.EXITED}
        return any(
            other.role & page.UNSAVED
            or (other.role & page.LEFT_TO_PARENT and other.parent_pid not in finished)
            for other in pages
        )

    def remove_if_last(self) -> None:
        """Removes the directory, unless a living process needs it or it has unsaved samples."""
        if self._holds_a_crashed_run() or any(map(self._is_needed_by, self.ancestors)):
            return
        if any(map(self._is_needed_by, self.directory.names())) or self._holds_unsaved_samples():
            return
        for _ in range(3):  # A child may be adding a file just now.
            try:
                for name in os.listdir(self.directory.path):
                    os.unlink(os.path.join(self.directory.path, name))
                os.rmdir(self.directory.path)
                return
            except OSError:
                continue
