"""Who built a library, which decides what its user can do about it."""

from __future__ import annotations

import os
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/bin/", "/usr/lib/", "/usr/lib64/", "/usr/bin/")
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/", "/uv/python/")


class Origin(Enum):
    SYSTEM = auto()
    """The distribution, which has debug packages."""
    PUBLISHED = auto()
    """A wheel's or a conda package's publisher, who has none."""
    OWN = auto()


def _holds_packages(folder: Path) -> bool:
    """As a conda environment does, or the target of `pip install --target`."""
    try:
        return any(
            name == "conda-meta" or name.endswith(".dist-info") for name in os.listdir(folder)
        )
    except (OSError, ValueError):
        return False


@lru_cache(1024)
def origin_of(path: str) -> Origin:
    if path.startswith((*_SYSTEM_FOLDERS, "[")) and "/site-packages/" not in path:
        return Origin.SYSTEM
    if any(folder in path for folder in _PACKAGE_FOLDERS):
        return Origin.PUBLISHED
    folders = Path(path).parents[:-1] if os.path.isabs(path) else ()
    return Origin.PUBLISHED if any(map(_holds_packages, folders)) else Origin.OWN
