"""Descriptors that stay safe to use in a program that closes or replaces them."""

import errno

from profcore.options.private_modules import private_module
from profcore.options.real import posix

fcntl, select = private_module("fcntl"), private_module("select")

LOWEST = 10
"""Above the standard streams, which the program may have closed, and the numbers that perf gets."""


_open: "set[Descriptor]" = set()


class Descriptor:
    """Owns a descriptor, and never touches another file that has taken its number."""

    def __init__(self, fd: int) -> None:
        try:
            self._fd: int = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, LOWEST)
        finally:
            posix.close(fd)
        self._identity = _identity(self._fd)
        _open.add(self)

    @property
    def is_open(self) -> bool:
        return self._fd >= 0 and _identity(self._fd) == self._identity

    def fileno(self) -> int:
        if not self.is_open:
            raise OSError(errno.EBADF, "the program closed one of profcore's descriptors")
        return self._fd

    def wait_readable(self, seconds: float) -> bool:
        poller = select.poll()
        poller.register(self.fileno(), select.POLLIN)
        return bool(poller.poll(max(seconds, 0) * 1000))

    def close(self) -> None:
        fd, was_open = self._fd, self.is_open
        self._fd = -1
        _open.discard(self)
        if was_open:
            posix.close(fd)


def close_all() -> None:
    """For a forked child, whose parent may have been in the middle of starting perf."""
    for descriptor in list(_open):
        descriptor.close()


def _identity(fd: int) -> tuple[int, int] | None:
    try:
        status = posix.fstat(fd)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def pipe(owned: list[Descriptor]) -> tuple[Descriptor, Descriptor]:
    """The read end and the write end of a new pipe, which are also added to `owned`."""
    read_fd, write_fd = posix.pipe()
    try:
        owned.append(Descriptor(read_fd))
    except BaseException:
        posix.close(write_fd)
        raise
    owned.append(Descriptor(write_fd))
    return owned[-2], owned[-1]


def inheritable() -> list[int]:
    """The program's descriptors that a child would inherit, besides the standard streams."""
    found = []
    for fd in map(int, posix.listdir("/proc/self/fd")):
        try:
            if fd > 2 and posix.get_inheritable(fd):
                found.append(fd)
        except OSError:
            continue
    return found
