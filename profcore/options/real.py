"""The system's functions, files and clocks, whatever the program's tests fake or mock.

The recording side uses these in the place of `os`, `os.path`, `time` and `open`. `posix` and `time`
have the constants, and the rarer functions. Away from Linux, what the system lacks is None.
"""

import sys
from _functools import partial  # type: ignore[import-not-found]

from profcore.options import variables
from profcore.options.private_modules import private_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    import posix as posix
    import time as time
    from os import PathLike

    Path = str | bytes | PathLike[str] | PathLike[bytes]
else:
    posix = private_module("nt" if "nt" in sys.builtin_module_names else "posix")
    time = private_module("time")
    posix.__getattr__ = time.__getattr__ = lambda name: None

getpid, getppid, geteuid, getegid = posix.getpid, posix.getppid, posix.geteuid, posix.getegid
uname, urandom, getcwd, kill = posix.uname, posix.urandom, posix.getcwd, posix.kill
stat, lstat, fstat, access = posix.stat, posix.lstat, posix.fstat, posix.access
open, close, read, pread, write = posix.open, posix.close, posix.read, posix.pread, posix.write
listdir, mkdir, rmdir, unlink = posix.listdir, posix.mkdir, posix.rmdir, posix.unlink
chmod, readlink, rename, strerror = posix.chmod, posix.readlink, posix.rename, posix.strerror
sleep, process_time_ns, thread_time_ns = time.sleep, time.process_time_ns, time.thread_time_ns
monotonic_ns, time_ns = time.monotonic_ns, time.time_ns
if sys.platform == "linux":  # time-machine replaces the C function behind each `monotonic_ns`.
    monotonic_ns = partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC)

if not TYPE_CHECKING:
    del posix.__getattr__, time.__getattr__

environ, getenv = variables.environ, variables.getenv

S_IFMT, S_IFDIR, S_IFREG = 0o170000, 0o040000, 0o100000
_MAX_LINKS = 40
FLOCK = "hhqqi4x"


def monotonic() -> float:
    return monotonic_ns() / 1e9


def epoch_ns(clock: int) -> int:
    """The time of day at which `clock` was 0. A preemption between two reads makes it too early."""
    return max(time_ns() - time.clock_gettime_ns(clock) for _ in range(3))


def fsencode(path: "Path") -> bytes:
    name = posix.fspath(path)
    if isinstance(name, bytes):
        return name
    return name.encode(sys.getfilesystemencoding(), sys.getfilesystemencodeerrors())


def fsdecode(path: "Path") -> str:
    name = posix.fspath(path)
    if isinstance(name, str):
        return name
    return name.decode(sys.getfilesystemencoding(), sys.getfilesystemencodeerrors())


def public_os() -> object:
    """The program's `os`, for hooks. pyfakefs replaces it everywhere but in `posixpath`."""
    return __import__("posixpath").os


def is_path(value: object) -> bool:
    return isinstance(value, (str, bytes)) or hasattr(type(value), "__fspath__")


def kind_of(path: str) -> int:
    """One of the `S_IF` constants, behind any link. 0 for what is not there or is out of reach."""
    try:
        return stat(path).st_mode & S_IFMT
    except (OSError, ValueError):
        return 0


def read_file(path: str) -> bytes:
    descriptor = open(path, posix.O_RDONLY)
    try:
        return b"".join(iter(partial(read, descriptor, 1 << 16), b""))
    finally:
        close(descriptor)


def read_part(path: str, offset: int, size: int) -> bytes:
    descriptor = open(path, posix.O_RDONLY)
    try:
        return pread(descriptor, size, offset)
    finally:
        close(descriptor)


def ofd_lock_is_held(descriptor: int, start: int, length: int, *, any_kind: bool = False) -> bool:
    """Whether another has a write lock on these bytes or, with `any_kind`, a read lock."""
    fcntl, struct = private_module("fcntl"), private_module("_struct")
    asked = struct.pack(FLOCK, fcntl.F_WRLCK if any_kind else fcntl.F_RDLCK, 0, start, length, 0)
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, asked)
    return bool(struct.unpack(FLOCK, answer)[0] != fcntl.F_UNLCK)


def split(path: str) -> tuple[str, str]:
    head, slash, tail = path.rpartition("/")
    return head.rstrip("/") or head + slash, tail


def dirname(path: str) -> str:
    return split(path)[0]


def basename(path: str) -> str:
    return split(path)[1]


def join(path: str, *names: str) -> str:
    for name in names:
        if name.startswith("/") or not path:
            path = name
        else:
            path += name if path.endswith("/") else f"/{name}"
    return path


def _steps(path: str) -> list[str]:
    return [step for step in path.split("/") if step not in ("", ".")]


def abspath(path: str) -> str:
    done = "/"
    for step in _steps(path if path.startswith("/") else join(getcwd(), path)):
        done = dirname(done) if step == ".." else join(done, step)
    return done


def realpath(path: str) -> str:
    """What is missing, or is a loop of links, stays as it is written."""
    done, pending, links = "/" if path.startswith("/") else getcwd(), _steps(path), 0
    while pending:
        step = pending.pop(0)
        done = dirname(done) if step == ".." else join(done, step)
        try:
            target = readlink(done)
        except OSError:
            continue
        if (links := links + 1) <= _MAX_LINKS:
            done = "/" if target.startswith("/") else dirname(done)
            pending[:0] = _steps(target)
    return done


def expanduser(path: str) -> str:
    if not path.startswith("~"):
        return path
    user, slash, rest = path[1:].partition("/")
    home = None if user else getenv("HOME")
    if home is None:
        try:
            users = private_module("pwd")
            home = (users.getpwnam(user) if user else users.getpwuid(posix.getuid())).pw_dir
        except (KeyError, ValueError):
            return path
    return f"{home.rstrip('/')}{slash}{rest}" or "/"
