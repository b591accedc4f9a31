"""The directory that a tree of processes shares.

Its files lie in a folder within. The directory keeps other users out, and so the folder can stay
open to a process of the tree that gives up root, and reaches it by a descriptor.
"""

from profcore.options import real
from profcore.spool import page
from profcore.spool.page import VISIT, Page

FOLDER = "spool"
ORDER = ".order"
"""The suffix of a file that asks for a delivery. See `reader/orders.py`."""
NEWS = ".news"
"""That of a file for `reader/surroundings.py`."""
_READING = real.posix.O_RDONLY | real.posix.O_NOFOLLOW | real.posix.O_NONBLOCK


class SpoolDirectory:
    """A file that cannot be read is an empty one."""

    def __init__(self, path: str, top: str | None = None, *, keeps_open: bool = False) -> None:
        """`path` leads to the folder. With `keeps_open`, files outlast the directory's removal."""
        self.path = path
        self.top = top or (real.dirname(path) if real.basename(path) == FOLDER else path)
        self.keeps_open = keeps_open
        self._kept: dict[str, int] | None = {} if keeps_open else None

    @classmethod
    def within(cls, top: str) -> "SpoolDirectory":
        folder = real.join(top, FOLDER)
        return cls(folder if real.access(folder, real.posix.F_OK) else top)

    def names(self, suffix: str = page.SUFFIX) -> list[str]:
        try:
            names = real.listdir(self.path)
        except OSError:
            names = list(self._kept or ())
        return [name for name in names if name.endswith(suffix)]

    def holds(self, name: str) -> bool:
        return real.access(real.join(self.path, name), real.posix.F_OK)

    def open(self, name: str, *, writable: bool = False) -> int:
        """Give the descriptor to `release`."""
        if self._kept and name in self._kept:
            return self._kept[name]
        keeps = self._kept is not None and page.SUFFIX in name
        writable |= keeps and name.endswith(page.SUFFIX)
        descriptor = real.open(real.join(self.path, name), _READING | writable * real.posix.O_RDWR)
        if keeps and self._kept is not None:
            self._kept[name] = descriptor
        return descriptor

    def release(self, name: str, descriptor: int) -> None:
        if not self._kept or name not in self._kept:
            real.close(descriptor)

    def read(self, name: str, offset: int, size: int) -> bytes:
        try:
            descriptor = self.open(name)
        except OSError:
            return b""
        try:
            size = min(size, real.fstat(descriptor).st_size - offset)
            return real.pread(descriptor, size, offset) if size > 0 else b""
        except OSError:
            return b""
        finally:
            self.release(name, descriptor)

    def page(self, name: str) -> Page | None:
        try:
            return Page(self.read(name, 0, page.HEAD_SIZE))
        except ValueError:
            return None

    def _is_locked(self, name: str, byte: int, *, any_kind: bool = False) -> bool:
        try:
            descriptor = self.open(name)
            try:
                return real.ofd_lock_is_held(descriptor, byte, 1, any_kind=any_kind)
            finally:
                self.release(name, descriptor)
        except OSError:
            return False

    def is_collecting(self, name: str) -> bool:
        return self._is_locked(name, page.COLLECTING)

    def is_visited(self, name: str, lock: int = VISIT) -> bool:
        return self._is_locked(name, lock, any_kind=True)

    def is_alive(self, name: str, its_page: Page) -> bool:
        """Whether the process may still write to its spool or its page."""
        if self.is_collecting(name):
            return True
        if not self._is_locked(name, page.MAPPED):
            return False
        # A keeper shares the process's memory, and so keeps the mapping.
        return not its_page.has_keeper or (its_page.ending != page.EXECUTED and runs(its_page.pid))

    def close(self, name: str) -> None:
        if self._kept and name in self._kept:
            real.close(self._kept.pop(name))

    def unlink(self, name: str) -> None:
        self.close(name)
        try:
            real.unlink(real.join(self.path, name))
        except OSError:
            return

    def close_unlinked(self) -> None:
        """Frees the room of files that a collector has deleted, while the folder is there."""
        for name in (self._kept or {}).keys() - self.names(""):
            self.unlink(name)

    def remove(self) -> None:
        for _ in range(3):  # A child may be adding a file just now.
            for name in self.names(""):
                self.unlink(name)
            for path in (real.join(self.top, FOLDER), self.top):
                try:
                    real.rmdir(path)
                except OSError:
                    continue
            if not real.access(self.top, real.posix.F_OK):
                return


def is_private(status: "real.posix.stat_result") -> bool:
    """Whether it is a directory that only this user can enter."""
    return status.st_mode & 0o170777 == real.S_IFDIR | 0o700 and status.st_uid == real.geteuid()


def runs(pid: int) -> bool:
    """False for a zombie too."""
    try:
        return real.read_file(f"/proc/{pid}/stat").rpartition(b")")[2][1:2] not in b"ZX"
    except OSError:
        pass  # There may be no /proc.
    try:
        real.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
