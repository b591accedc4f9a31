"""Learns of the program's imports, so that profcore need not import a module to hook it."""

import _thread
import sys
from _frozen_importlib import BuiltinImporter

from profcore.errors import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

before_any: "list[Callable[[str], None]]" = []
"""Each gets the name of every module that is about to be imported."""
_after: "dict[str, Callable[[Any], None]]" = {}
"""By the name of a module: what to call once it has run."""


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: "ModuleSpec") -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        if callback := _after.get(self._spec.name):
            with suppress(Exception):
                callback(module)


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        for callback in before_any:
            callback(name)
        finders: list[Any] = sys.meta_path[:] if name in _after else []
        for finder in finders[finders.index(cls) + 1 :] if cls in finders else ():
            spec: ModuleSpec | None = getattr(finder, "find_spec", _nothing)(name, path, target)
            if spec and hasattr(spec.loader, "exec_module"):
                spec.loader = _Loader(spec)  # type: ignore[assignment]
            if spec:
                return spec
        return None


def _nothing(*args: object) -> None:
    return None


def watch() -> None:
    """Behind other tools' finders: some, such as pyfakefs, later remove whichever is first."""
    finders: list[Any] = sys.meta_path
    if _Finder not in finders:
        finders.insert(finders.index(BuiltinImporter) if BuiltinImporter in finders else 0, _Finder)


def when_imported(name: str, hook: "Callable[[Any], None]") -> None:
    """`hook` gets the module, now or later. If it fails, the program does without it."""
    _after[name] = hook
    if module := sys.modules.get(name):
        with suppress(Exception):
            hook(module)
    else:
        watch()


def unwatch() -> None:
    """Beside other threads it stays: one that is importing would skip the next finder."""
    _after.clear()
    if _Finder in sys.meta_path and not _thread._count():
        sys.meta_path.remove(_Finder)
