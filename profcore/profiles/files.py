"""Reads saved profiles."""

from __future__ import annotations

import os
import sys

from profcore.errors import FormatError
from profcore.formats.profcore.file import read_file, read_header
from profcore.model.tables import Tables
from profcore.model.values import ProfileInfo
from profcore.options.format_names import PARTIAL
from profcore.options.own_imports import own_imports
from profcore.profiles.profile import Profile


def _read_spools(path: str | os.PathLike[str]) -> Tables:
    if sys.platform != "linux":
        raise FormatError(
            f"{os.fsdecode(path)} is a directory. A crashed run's spool can be read only on Linux: "
            "load it where it was recorded, and save it as a .profcore file"
        )
    with own_imports():
        from profcore.analyze.run import read_directory

        return read_directory(path)


def _existing(path: str | os.PathLike[str]) -> str:
    name = os.path.expanduser(os.fsdecode(path))
    if not os.path.exists(name) and os.path.isfile(name + PARTIAL):
        raise FormatError(
            f"{name!r} is not there, as its recording is still going or was killed: read "
            f"{name + PARTIAL!r}, which has it so far"
        )
    return name


def load(path: str | os.PathLike[str]) -> Profile:
    """Reads a `.profcore` file, or the spool directory that a crashed run left.

    Raises FormatError for one that is missing, damaged or too new.
    """
    path = _existing(path)
    return Profile._of(_read_spools(path) if os.path.isdir(path) else read_file(path))


def read_info(path: str | os.PathLike[str]) -> ProfileInfo:
    """The processes, libraries, windows and diagnostics of a file, without decoding a sample."""
    path = _existing(path)
    tables = _read_spools(path) if os.path.isdir(path) else read_header(path)
    return ProfileInfo(tables.processes, tables.libraries, tables.windows, tables.diagnostics)
