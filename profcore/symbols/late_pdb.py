"""Keeps the import of pyelftools from importing pdb.

From CPython 3.13, pdb imports readline, which takes SIGWINCH, changes how `input` reads and
replaces a shell's completer. Reading a profile must do none of that to the program.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


class _LatePdb(ModuleType):
    """Whoever gets hold of this, on any thread, gets the real module's names at first use."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module("pdb"), name)

    def withdraw(self) -> None:
        if sys.modules.get("pdb") is self:
            del sys.modules["pdb"]


@contextmanager
def late_pdb() -> Iterator[None]:
    stand_in = _LatePdb("pdb")
    sys.modules.setdefault("pdb", stand_in)
    try:
        yield
    finally:
        stand_in.withdraw()
