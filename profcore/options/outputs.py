"""The paths that profiles are saved to: their fields, and whether they can be written."""

import sys
from _string import formatter_parser  # type: ignore[import-not-found]

from profcore.errors import ConfigError, suppress
from profcore.options import real
from profcore.options.format_names import format_of
from profcore.options.private_modules import private_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_FIELDS = ("pid", "host", "name", "seq")
_LONGEST_NAME = 120
_NEW = real.posix.O_CREAT | real.posix.O_EXCL
_sequence: dict[str, int] = {}


def as_file_name(name: str) -> str:
    """`name` as one harmless part of a path. Names that differ stay different."""
    safe = "".join(c if c.isalnum() or c in "-_.[]=," else "_" for c in name).lstrip(".")
    safe = safe.encode()[:_LONGEST_NAME].decode(errors="ignore")
    if safe == name and name:
        return name
    checksum = private_module("zlib").crc32(name.encode(errors="surrogatepass"))
    return f"{safe}-{checksum:08x}"


def fill_in(template: "real.Path", name: str) -> str:
    """The absolute path that `template` stands for now."""
    text = real.fsdecode(template)
    try:
        parts = list(formatter_parser(text))
    except ValueError as error:
        raise ConfigError(f"bad output {text!r}: {error}. Write a brace twice") from None
    values = {"pid": real.getpid(), "host": real.uname().nodename, "name": as_file_name(name)}
    path = ""
    for literal, field, spec, conversion in parts:
        if field is not None and (field not in _FIELDS or spec or conversion):
            raise ConfigError(
                f"bad output {text!r}: its fields can be {{pid}}, {{host}}, {{name}} and {{seq}}, "
                "and a brace is written twice"
            )
        if field == "seq" and field not in values:
            values[field] = _sequence[text] = _sequence.get(text, 0) + 1
        path += literal if field is None else f"{literal}{values[field]}"
    try:
        return real.abspath(real.expanduser(path))
    except OSError as error:
        raise ConfigError(
            f"cannot write {path!r}: the working directory is gone. Give an absolute path"
        ) from error


def fields_of(template: str) -> set[str]:
    """The fields of a template that `fill_in` accepts."""
    return {field for _, field, _, _ in formatter_parser(template) if field}


def checked(template: "real.Path", name: str) -> str:
    """`fill_in`, with `check_writable`."""
    check_writable(path := fill_in(template, name))
    return path


def check_template(template: "real.Path") -> None:
    """As `checked`, without using up a `{seq}`."""
    checked(real.fsdecode(template).replace("{seq}", "1"), "trial")


def _make_directories(path: str) -> None:
    if not real.kind_of(path):
        _make_directories(real.dirname(path))
        with suppress(FileExistsError):
            real.mkdir(path)


def made_directory(path: str) -> str:
    """Returns the absolute `path`, or raises ConfigError if no file can be written there."""
    try:
        _make_directories(path)
        _try_writing(real.join(path, "trial"))
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"cannot write to {path!r}: {getattr(error, 'strerror', None) or error}. "
            "Choose a directory that this user can make or write to"
        ) from error
    return path


def create_unused(
    path: str, suffix: str, mode: int, announce: "Callable[[str], None] | None" = None
) -> tuple[str, int]:
    """Makes a file at `path`, or at the first free name like it. Returns that and a descriptor.

    `announce` gets a name that seems free, before the file is made.
    """
    stem, suffix, attempt = path[: -len(suffix)], path[-len(suffix) :], 1
    while True:
        try:
            if announce and not real.access(path, real.posix.F_OK, follow_symlinks=False):
                announce(path)
            return path, real.open(path, real.posix.O_RDWR | _NEW, mode)
        except FileExistsError:
            attempt += 1
            path = f"{stem}-{attempt}{suffix}"


def check_writable(path: str) -> None:
    """Raises ConfigError now for a path that saving would fail on later."""
    format_of(path)
    try:
        _try_writing(path)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"cannot write {path!r}: {getattr(error, 'strerror', None) or error}. "
            "Choose a file in a directory that exists and that this user can write to"
        ) from error


def _try_writing(path: str) -> None:
    try:
        kind = real.stat(path).st_mode & real.S_IFMT
    except FileNotFoundError:
        kind = None
    if kind == real.S_IFDIR:
        raise ValueError("it is a directory")
    if kind and not real.access(path, real.posix.W_OK, effective_ids=True):
        raise ValueError("it is read-only")
    if kind in (None, real.S_IFREG):
        folder = real.dirname(real.realpath(path))
        trial = real.join(folder, f".profcore-{real.urandom(8).hex()}.tmp")
        real.close(real.open(trial, real.posix.O_WRONLY | _NEW, 0o600))
        real.unlink(trial)


def program_name() -> str:
    path = sys.argv[0] if getattr(sys, "argv", None) else ""
    if path == "-m" and "-m" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-m") + 1].rpartition(".")[2]
    folder, name = real.split(path.rstrip("/"))
    name = real.basename(folder) if name == "__main__.py" else name.removesuffix(".py")
    return "python" if not name or name.startswith("-") else name


def default_name(program: str, pid: int) -> str:
    """That of a run's file."""
    return f"profcore-{as_file_name(program)}-{pid}.profcore"


def new_group() -> int:
    """A number that tells one output of a tree of processes from all others."""
    return 1 + int.from_bytes(real.urandom(7))


def version_of(path: str) -> tuple[int, int] | None:
    """Changes when the file is replaced or written. None if there is none."""
    try:
        status = real.stat(path)
    except OSError:
        return None
    is_regular = status.st_mode & real.S_IFMT == real.S_IFREG
    return (status.st_ino, status.st_mtime_ns) if is_regular else (0, 0)


def own_view() -> tuple[int, ...]:
    """Equal in two processes if a path means the same to both."""
    root = real.stat("/")
    try:
        return root.st_dev, root.st_ino, real.stat("/proc/self/ns/mnt").st_ino
    except OSError:
        return root.st_dev, root.st_ino
