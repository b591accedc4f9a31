"""DWARF through `symbolic`, which first converts all of a file's into a table for lookups."""

from __future__ import annotations

import io
import os
import select
import signal
from contextlib import suppress
from functools import cache
from typing import Any

from profcore.options import real
from profcore.symbols.debug_image import debug_image
from profcore.symbols.elf import Elf
from profcore.symbols.files import UnusableFile, open_regular
from profcore.symbols.places import TIME_LIMIT, Place, Places, Unread, restrain
from profcore.version import VERSION

_LEAST_STORED = 1 << 20
_MOST_DESCRIPTORS = 1024
_POLL_MS = 100
"""A program that waits for the reader gives up on one that uses no processor at all."""


@cache
def _symbolic() -> Any:
    """None where it has no wheel, as on musl."""
    try:
        import symbolic.debuginfo
        import symbolic.symcache
    except (ImportError, OSError):
        return None
    return symbolic


def is_available() -> bool:
    return _symbolic() is not None


class SymCache:
    def __init__(self, elf: Elf, *, may_fork: bool) -> None:
        path = _stored_path(elf)
        with suppress(Exception):  # Then it is converted again.
            if path:
                self._load(_read_stored(path))
                return
        self._load(
            content := _converted_in_child(elf) if may_fork else _converted(debug_image(elf))
        )
        if path and may_fork:
            _store(path, content)

    def _load(self, content: bytes) -> None:
        """Raises unless it is whole."""
        self.size, self._cache = len(content), _symbolic().symcache.SymCache.from_bytes(content)

    def places(self, address: int) -> Places:
        found = reversed(self._cache.lookup(address))
        return tuple(
            Place.of(each.symbol, real.fsdecode((each.full_path or "").encode()), each.line)
            for each in found
        )


def _stored_path(elf: Elf) -> str | None:
    folder = os.path.expanduser(os.environ.get("PROFCORE_SYMBOL_CACHE", ""))
    if not (folder and elf.build_id and elf.identity) or elf.size < _LEAST_STORED:
        return None
    _, size, modified_ns = elf.identity
    versions = f"{VERSION}-{_symbolic().symcache.SYMCACHE_LATEST_VERSION}"
    return f"{folder}/{elf.build_id[:64]}-{size}-{modified_ns}-{versions}.symcache"


def _read_stored(path: str) -> bytes:
    with open_regular(path, os.O_NOFOLLOW) as stream:
        if os.fstat(stream.fileno()).st_uid != os.geteuid():
            raise UnusableFile("belongs to another user")
        return stream.read()


def _store(path: str, content: bytes) -> None:
    with suppress(OSError):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        flags, new = os.O_WRONLY | os.O_CREAT | os.O_EXCL, f"{path}.{os.getpid()}"
        with open(os.open(new, flags, 0o600), "wb") as stream:
            try:
                stream.write(content)
                stream.flush()
                os.rename(new, path)
            except OSError:
                os.unlink(new)


def _converted(image: bytes) -> bytes:
    """The archive points into `image`, but holds no reference to it."""
    (dwarf,) = _symbolic().debuginfo.Archive.from_bytes(image).iter_objects()
    return bytes(dwarf.make_symcache().open_stream().read())


def _converted_in_child(elf: Elf) -> bytes:
    """A child can be stopped, gives all its memory back, and takes nothing with it if it dies."""
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as answer:
        try:
            if not (pid := os.fork()):
                _be_child(elf, writing)
        except OSError:
            raise Unread("no process could be started to read it. Allow one more.") from None
        finally:
            os.close(writing)
        content, poll, deadline = io.BytesIO(), select.poll(), real.monotonic() + TIME_LIMIT
        poll.register(reading)
        try:
            while real.monotonic() < deadline:
                if poll.poll(_POLL_MS) and not content.write(answer.read(1 << 16)):
                    break
            else:
                os.kill(pid, signal.SIGKILL)
                raise Unread(f"reading it took over {TIME_LIMIT} s. Build with -g1.")
        finally:
            answer.close()
            with suppress(ChildProcessError):  # SIGCHLD may be ignored.
                os.waitpid(pid, 0)
    return content.getvalue()


def _be_child(elf: Elf, writing: int) -> None:
    try:
        restrain(os.getpid())
        image = debug_image(elf)
        # The reader's locks must end with the reader.
        os.closerange(3, writing)
        os.closerange(writing + 1, _MOST_DESCRIPTORS)
        content = _converted(image)
        with open(writing, "wb") as answer:
            answer.write(content)
    finally:
        os._exit(0)
