"""The one file in which all windows of a run end."""

from __future__ import annotations

import fcntl
import os
import stat
import sys
import time

from profcore.errors import ConfigError
from profcore.options import config, outputs
from profcore.options.format_names import SUFFIXES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from profcore.profiles import Profile

_LOCK_ATTEMPTS = 200


def _program() -> str:
    path = sys.argv[0] if getattr(sys, "argv", None) else ""
    if path == "-m" and "-m" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-m") + 1]
    folder, name = os.path.split(path.rstrip("/"))
    name = os.path.basename(folder) if name == "__main__.py" else name.removesuffix(".py")
    return "python" if not name or name.startswith("-") else name


def _default_name() -> str:
    return f"profcore-{outputs.as_file_name(_program())}-{os.getpid()}.profcore"


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_ino, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else (0, 0)


class RunFile:
    """Decided when the run's first window opens."""

    def __init__(self, named: str | None = None, since_ns: int | None = None) -> None:
        """`since_ns` is the time of day at which the run began, if that was before now."""
        self.named = named
        self._default_name: str | None = None
        try:
            self._directory = os.getcwd()
        except OSError:
            self._directory = os.environ.get("TMPDIR") or "/tmp"
        template = os.environ.get("PROFCORE_OUTPUT", "").strip()
        try:
            if template and not named:
                self.named = outputs.checked(template, _program())
        except ConfigError as error:
            config.warn_once(f"PROFCORE_OUTPUT is ignored, and the default applies: {error}")
        self._version_at_start = _version(self.named) if self.named else None
        if since_ns and self._version_at_start and self._version_at_start[1] > since_ns:
            self._version_at_start = None

    def state(self) -> dict[str, Any]:
        """Plain data, from which another process can save this one's file."""
        return vars(self) | {"_default_name": _default_name()}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> RunFile:
        run_file = cls.__new__(cls)
        vars(run_file).update(state)
        return run_file

    def save(self, profile: Profile) -> str:
        """Returns the path that it got."""
        if self.named:
            return self._save_named(profile, self.named)
        name = self._default_name or _default_name()
        return self._save_unused(profile, os.path.join(self._directory, name))

    @staticmethod
    def _save_unused(profile: Profile, path: str) -> str:
        suffix = max((s for s in SUFFIXES if path.lower().endswith(s)), key=len)
        path, descriptor = outputs.create_unused(path, suffix, 0o666)
        os.close(descriptor)
        try:
            profile.save(path)
        except BaseException:
            os.unlink(path)
            raise
        return path

    def _save_named(self, profile: Profile, path: str) -> str:
        """A file that changed during this run is another run's, which is left as it is."""
        lock = self._lock_directory(os.path.dirname(path))
        try:
            if _version(path) not in (self._version_at_start, None):
                return self._save_unused(profile, path)
            profile.save(path)
            return path
        finally:
            if lock is not None:
                os.close(lock)

    @staticmethod
    def _lock_directory(path: str) -> int | None:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return None
        for _ in range(_LOCK_ATTEMPTS):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.025)
                continue
            except OSError:
                pass  # This file system has no such locks.
            break
        return descriptor
