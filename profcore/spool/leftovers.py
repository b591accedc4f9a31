"""The spools that dead trees of this user have left: finding them, and removing the empty ones.

All is reached through descriptors that were opened without following a link.
"""

from profcore.errors import suppress
from profcore.options import real
from profcore.options.private_modules import private_module
from profcore.options.real import posix
from profcore.spool import layout, page
from profcore.spool.directory import FOLDER, NEWS, ORDER, is_private, runs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_FALLBACK_PARENTS = ("/tmp", "/var/tmp", "/dev/shm", ".")
_OPEN = posix.O_RDONLY | posix.O_NOFOLLOW | posix.O_NONBLOCK
_PATIENCE_NS = 2_000_000
"""Of CPU time, for listing a folder and again for what is in it. The next run does the rest."""
_SETTLED_NS = 60_000_000_000
"""A process holds no lock while it makes its page, and from an exec until it has joined again."""
_LARGEST_EMPTY_SEGMENT = 1 << 18
_WITHOUT_SAMPLES = (page.SUFFIX, ORDER, NEWS, ".new", ".elf", ".log")
_FIRST_MAGIC, _FIRST_IDENTITY = b"PCSPOOL1", slice(296, 4096)
"""In a page of profcore 0.1.0: its parent, its host and its command."""
_NODE = list(layout.C_FIELDS["pc_spooled_sample"]).index("node")


def parents() -> list[str]:
    """The folders that a spool may be in, in the order of preference."""
    chosen = real.expanduser(real.getenv("TMPDIR") or "")
    return [*filter(None, (chosen, *_FALLBACK_PARENTS))]


def _pid_in(name: str) -> int:
    """Of `profcore-PID-RANDOM`, or 0 for any other name."""
    words = name.split("-")
    is_ours = len(words) == 3 and words[0] == "profcore" and len(words[2]) == 8
    is_ours = is_ours and not words[2].strip("0123456789abcdef")
    return int(words[1]) if is_ours and words[1].isascii() and words[1].isdigit() else 0


class Leftover:
    """A context manager. It raises OSError for what is not a directory of this user's alone."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._top = self._folder = real.open(path, _OPEN | posix.O_DIRECTORY)
        try:
            if not is_private(real.fstat(self._top)):
                raise PermissionError(path)
            if real.listdir(self._top) == [FOLDER]:
                self._folder = real.open(FOLDER, _OPEN | posix.O_DIRECTORY, dir_fd=self._top)
            self._names = real.listdir(self._folder)
        except BaseException:
            self.__exit__()
            raise
        self.pages: list[page.Page] = []
        self.older_commands: list[str] = []
        """Of the pages of another version of profcore."""

    def __enter__(self) -> "Leftover":
        return self

    def __exit__(self, *exception: object) -> None:
        for descriptor in {self._top, self._folder}:
            real.close(descriptor)

    def statuses(self) -> "Iterator[posix.stat_result]":
        return (real.lstat(name, dir_fd=self._folder) for name in self._names)

    def _open(self, name: str) -> int:
        if real.lstat(name, dir_fd=self._folder).st_mode & real.S_IFMT != real.S_IFREG:
            raise OSError(f"{name} is no regular file")
        return real.open(name, _OPEN, dir_fd=self._folder)

    def is_dead(self) -> bool:
        """Whether it is a spool, and no process uses it. This reads `pages`."""
        names = [name for name in self._names if name.endswith(page.SUFFIX)]
        return all(map(self._has_died, names)) and bool(self.pages or self.older_commands)

    def _has_died(self, name: str) -> bool:
        descriptor = self._open(name)
        try:
            # Unlike a pid, a lock tells of a process in another namespace too.
            if real.ofd_lock_is_held(descriptor, 0, 0, any_kind=True):
                return False
            data = real.pread(descriptor, page.HEAD_SIZE, 0)
            is_settled = real.time_ns() - real.fstat(descriptor).st_mtime_ns > _SETTLED_NS
        finally:
            real.close(descriptor)
        if data.startswith(page.MAGIC) and len(data) == page.HEAD_SIZE:
            self.pages.append(its_page := page.Page(data))
            return its_page.ending != page.EXECUTED or (is_settled and not runs(its_page.pid))
        if data.startswith(page.MAGIC[:-1]):
            texts = data[_FIRST_IDENTITY].split(b"\0") if data.startswith(_FIRST_MAGIC) else []
            self.older_commands.append(b"".join(texts[2:3]).decode(errors="replace"))
            # Its first process may have held no lock.
            return not runs(_pid_in(real.basename(self.path)))
        return is_settled

    def is_empty(self) -> bool:
        """Whether it surely holds no sample, and nothing that profcore has not put there."""
        is_kept = self.older_commands or any(each.role & page.UNSAVED for each in self.pages)
        return not is_kept and all(map(self._holds_nothing, self._names))

    def _holds_nothing(self, name: str) -> bool:
        descriptor = self._open(name)
        try:
            stem, _, number = name.rpartition(".")
            if stem.endswith(page.SUFFIX) and number.isdigit():
                data = real.pread(descriptor, _LARGEST_EMPTY_SEGMENT, 0)
                return len(data) < _LARGEST_EMPTY_SEGMENT and not _may_hold_samples(data)
            return name.endswith(_WITHOUT_SAMPLES)
        finally:
            real.close(descriptor)

    def _lock(self, kind: str) -> None:
        fcntl = private_module("fcntl")
        for descriptor in {self._top, self._folder}:
            fcntl.flock(descriptor, getattr(fcntl, kind) | fcntl.LOCK_NB)

    def has_reader(self) -> bool:
        """One outlives its tree while it finishes the files. Ask only once that is dead."""
        try:
            self._lock("LOCK_EX")
        except BlockingIOError:
            return True
        finally:
            self._lock("LOCK_UN")  # A fork may hold a copy of the descriptors.
        return False

    def remove(self) -> None:
        """The pages go last: without one, what is left could not be told for a spool."""
        for name in sorted(self._names, key=lambda name: name.endswith(page.SUFFIX)):
            real.unlink(name, dir_fd=self._folder)
        real.rmdir(FOLDER, dir_fd=self._top)
        real.rmdir(self.path)


def _may_hold_samples(segment: bytes) -> bool:
    """Damage may hide some. A sample without a stack only tells a thread's clock."""
    offset = 0
    while (start := offset + layout.HEADER.size) <= len(segment):
        magic, kind, size, _ = layout.HEADER.unpack_from(segment, offset)
        offset = start + size
        if magic != layout.MAGIC or offset > len(segment):
            return True
        if kind == layout.SAMPLES and (
            size % layout.SAMPLE.size
            or any(sample[_NODE] for sample in layout.SAMPLE.iter_unpack(segment[start:offset]))
        ):
            return True
    return False


def candidates(parent: str, deadline_ns: int | None = None) -> list[str]:
    """What is named like a spool. `deadline_ns` is on the thread's CPU clock."""
    paths = []
    with suppress(OSError, ValueError), posix.scandir(parent) as entries:
        for count, entry in enumerate(entries, 1):
            if entry.name.startswith("profcore-") and _pid_in(entry.name):
                paths.append(entry.path)
            if deadline_ns and not count % 100 and real.thread_time_ns() > deadline_ns:
                break
    return paths


def remove_empty(parent: str) -> None:
    paths = candidates(parent, real.thread_time_ns() + _PATIENCE_NS)
    deadline_ns, host = real.thread_time_ns() + _PATIENCE_NS, real.uname().nodename
    # Each run begins at another, so that those which stay do not use up the time of all.
    first = int.from_bytes(real.urandom(4)) % (len(paths) or 1)
    for path in paths[first:] + paths[:first]:
        with suppress(OSError), Leftover(path) as leftover:
            # Another machine's locks may not reach this one.
            is_dead = leftover.is_dead() and all(each.host == host for each in leftover.pages)
            if is_dead and leftover.is_empty() and not leftover.has_reader():
                leftover.remove()
        if real.thread_time_ns() > deadline_ns:
            return
