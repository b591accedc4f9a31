"""Where a user saves: a path, or an open binary file."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Protocol, TypeGuard, cast

from profcore.errors import ConfigError
from profcore.formats.atomic import write_file
from profcore.options import real
from profcore.options.format_names import FORMATS


class BinaryFile(Protocol):
    def write(self, data: bytes, /) -> object: ...


Destination = str | os.PathLike[str] | BinaryFile


def is_path(destination: object) -> TypeGuard[str | os.PathLike[str]]:
    return real.is_path(destination)


def name_of(destination: Destination, format: str | None) -> str:
    """The name whose suffix may tell the format. It refuses what cannot be written to."""
    if is_path(destination):
        return real.fsdecode(destination)
    if not hasattr(destination, "write"):
        raise ConfigError(f"save needs a path or an open binary file, not {destination!r}")
    if isinstance(getattr(destination, "file", destination), io.TextIOBase):  # as tempfile wraps it
        raise ConfigError('the file is open for text: open it with "wb", or give its .buffer')
    name = getattr(destination, "name", None)
    if format is None and not is_path(name):
        raise ConfigError(
            f"the file has no name to tell a format: give one of {', '.join(FORMATS)}"
        )
    return real.fsdecode(name) if is_path(name) else ""


def is_plain(destination: Destination) -> bool:
    """Whether the bytes reach the disk as they are. An open file may be one of gzip's."""
    return is_path(destination) or isinstance(destination, io.BufferedWriter | io.FileIO)


def write(destination: Destination, chunks: Iterable[bytes], *, private: bool = False) -> None:
    """An open file stays open."""
    if is_path(destination):
        write_file(destination, chunks, private=private)
        return
    file = cast(BinaryFile, destination)
    if private:
        _keep_to_owner(file)
    for chunk in chunks:
        # A file without a buffer may take only a part.
        while isinstance(count := file.write(chunk), int) and count < len(chunk):
            chunk = chunk[count:]


def _keep_to_owner(file: Any) -> None:
    """A file that has other content, such as a log, is for its opener to share."""
    with suppress(OSError, AttributeError):  # It has no descriptor, or is another user's.
        status = real.fstat(descriptor := file.fileno())
        if stat.S_ISREG(status.st_mode) and not status.st_size:
            real.posix.fchmod(descriptor, status.st_mode & 0o700)
