"""Reads saved profiles."""

from __future__ import annotations

import os

from profcore.model import ProfileInfo
from profcore.reading.profile import Profile
from profcore.storage.profile_file import read_file, read_header


def load(path: str | os.PathLike[str]) -> Profile:
    """Reads a `.profcore` file. Raises FormatError for one that is missing, damaged or too new."""
    return Profile._of(read_file(path))


def read_info(path: str | os.PathLike[str]) -> ProfileInfo:
    """The processes, libraries, windows and diagnostics of a file, without decoding a sample."""
    tables = read_header(path)
    return ProfileInfo(tables.processes, tables.libraries, tables.windows, tables.diagnostics)
