"""This process's spool, and its place in the tree of processes that share the directory."""

import sys

from profcore.native import ffi, lib
from profcore.options import outputs, real
from profcore.options.config import RUN_VARIABLE
from profcore.options.masking import masked_words
from profcore.record import child_cpu
from profcore.record.host.environment import set_variable
from profcore.spool import leftovers, page
from profcore.spool.directory import FOLDER, SpoolDirectory, is_private
from profcore.spool.page import Page
from profcore.spool.removal import remove_if_unneeded, remove_spent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_LOADED_SINCE_NS = child_cpu.process_start_ns(of_program=True)
"""A forked child keeps this, as it keeps its parent's code."""
_JOINS_BETWEEN_SWEEPS = 64
_EMPTY_PAGE = bytes(page.SIZE)
_CREATE = real.posix.O_WRONLY | real.posix.O_CREAT | real.posix.O_EXCL


def _is_private(directory: str) -> bool:
    try:
        return is_private(real.lstat(directory))
    except (OSError, ValueError):
        return False


def _command() -> bytes:
    command = real.basename(sys.executable or "python")
    for word in masked_words(sys.orig_argv[1:]):
        command += f" {word}"
        if len(command) > page.LONGEST_COMMAND:  # The page cuts off the rest.
            break
    return command.encode(errors="backslashreplace").replace(b"\0", b"")


_COMMAND = _command()


class OwnSpool:
    """A control page of this process's own, and the chain of those of its ancestors."""

    def __init__(self, folder: str, ancestors: dict[str, Page], startup_cpu_ns: int) -> None:
        self.directory = SpoolDirectory(folder)
        self.ancestors = ancestors
        """Oldest first, as they were when this process joined."""
        self.pid = real.getpid()
        self.name = f"{self.pid}-{real.urandom(4).hex()}{page.SUFFIX}"
        self.path = real.join(folder, self.name)
        self._replaced_variable: tuple[str | None] | None = None
        self._chain: dict[str, Page] = {}
        self.startup_cpu_ns = startup_cpu_ns
        self.started_ns = real.monotonic_ns()
        descriptor = real.open(self.path, _CREATE, 0o600)
        try:
            if not real.geteuid():  # See `profcore.spool.directory`.
                real.chmod(descriptor, 0o666)
            # Written in full, as touching a mapped hole on a full disk raises SIGBUS.
            if real.write(descriptor, _EMPTY_PAGE) != page.SIZE:
                raise OSError("the disk is full")
        except OSError:
            real.unlink(self.path)
            raise
        finally:
            real.close(descriptor)

    @classmethod
    def create_root(cls) -> "OwnSpool":
        """The first of a new tree."""
        for parent in leftovers.parents():
            if lib.pc_copies_on_write(real.fsencode(parent)):
                continue
            leftovers.remove_empty(parent)
            try:
                top = real.abspath(
                    real.join(parent, f"profcore-{real.getpid()}-{real.urandom(4).hex()}")
                )
                real.mkdir(top, 0o700)
            except OSError:
                continue
            try:
                real.mkdir(folder := real.join(top, FOLDER), 0o700)
                real.chmod(folder, 0o700 if real.geteuid() else 0o777)
                return cls(folder, {}, 0)
            except OSError:
                SpoolDirectory(real.join(top, FOLDER)).remove()
        raise OSError("no directory can be written: set TMPDIR to one that can")

    @classmethod
    def join(cls, parent_path: str, *, forked: bool = False) -> "OwnSpool | None":
        """None when the tree is gone, or another user could have written it."""
        folder, name = real.split(parent_path)
        directory = SpoolDirectory(folder)
        if not folder.startswith("/") or directory.top == folder or not _is_private(directory.top):
            return None
        chain: dict[str, Page] = {}
        while name and name not in chain:
            if not (ancestor := directory.page(name) if "/" not in name else None):
                return None
            chain[name] = ancestor
            name = ancestor.parent
        if not chain:
            return None
        # After an exec, the clock still holds the time of the program before.
        is_new = not forked and next(iter(chain.values())).pid != real.getpid()
        try:
            return cls(
                folder, dict(reversed(chain.items())), real.process_time_ns() if is_new else 0
            )
        except OSError:
            return None

    def prepare_fork(self) -> None:
        """Reads once what each child would, where every page that it touches has to be copied."""
        if not self._chain and (own := self.directory.page(self.name)):
            self._chain = self.ancestors | {self.name: own}

    def join_as_forked_child(self) -> "OwnSpool | None":
        if not self._chain:
            return self.join(self.path, forked=True)
        if not _is_private(self.directory.top) or self.is_gone():
            return None
        try:
            return OwnSpool(self.directory.path, self._chain, 0)
        except OSError:
            return None

    def map_pages(self) -> "Any":
        """Maps the control pages of the first ancestor, of the nearest ones, and its own."""
        names = [*self.ancestors, self.name]
        del names[1 : max(1, len(names) - lib.PC_MAX_PAGES + 1)]
        paths = [
            ffi.new("char[]", real.fsencode(f"{self.directory.path}/{name}")) for name in names
        ]
        own = lib.pc_control_join(paths, len(paths))
        if not own:
            raise OSError(f"cannot map {self.path}")
        first = next(iter(self.ancestors.values()), None)
        self.epoch_ns = first.epoch_ns if first else real.epoch_ns(real.time.CLOCK_MONOTONIC)
        numbers = self.pid, real.getppid(), self.started_ns, self.epoch_ns, self.startup_cpu_ns
        own.identity = page.identity(
            (*numbers, _LOADED_SINCE_NS, child_cpu.process_start_ns()),
            next(reversed(self.ancestors), ""),
            real.uname().nodename,
            outputs.program_name(),
            _COMMAND,
        )
        own.magic = page.MAGIC
        if own.process_id % _JOINS_BETWEEN_SWEEPS == _JOINS_BETWEEN_SWEEPS - 1:
            remove_spent(self.directory)
        return own

    @property
    def is_first(self) -> bool:
        """Whether it is the tree's first process, under any of its programs."""
        return all(ancestor.pid == self.pid for ancestor in self.ancestors.values())

    def living_ancestors(self) -> "Iterator[Page]":
        for name in self.ancestors:
            now = self.directory.page(name)
            if now and not now.ending and self.directory.is_collecting(name):
                yield now

    def ancestor_has_role(self, role: int) -> bool:
        return any(ancestor.role & role for ancestor in self.living_ancestors())

    def has_living_parent(self) -> bool:
        """Whether the process that forked this one is still there, and has not ended its run."""
        parent = self.directory.page(next(reversed(self.ancestors), ""))
        return parent is not None and parent.pid == real.getppid() and not parent.ending

    def is_gone(self) -> bool:
        try:
            real.lstat(self.path)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    @property
    def is_shared(self) -> bool:
        return self._replaced_variable is not None

    def share(self) -> None:
        """Lets new interpreters find this process."""
        self._replaced_variable = self._replaced_variable or (real.getenv(RUN_VARIABLE),)
        set_variable(RUN_VARIABLE, self.path)

    def unshare(self) -> None:
        if self._replaced_variable and real.getenv(RUN_VARIABLE) == self.path:
            set_variable(RUN_VARIABLE, self._replaced_variable[0])

    def remove_if_last(self) -> None:
        # Were each of many workers to read all pages, the cost would grow with their square.
        first = next(iter(self.ancestors), "")
        if (
            self.is_first
            or not (now := self.directory.page(first))
            or now.ending
            or not self.directory.is_alive(first, now)
        ):
            remove_if_unneeded(self.directory, self.name)
