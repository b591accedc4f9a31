"""Gives profcore the originals of modules, while the program and its threads see their namesakes.

Such an original is loaded as `profcore._originals.NAME`, and `sys.modules[NAME]` is left alone.
"""

import builtins
import sys
from _thread import get_ident

from profcore.options import namesakes
from profcore.options.fakes import is_fake

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib import __import__ as _import
    from typing import Any
else:
    from _frozen_importlib import __import__ as _import

_ORIGINALS = "profcore._originals"
_ALIASES = {
    "importlib": {
        "_bootstrap": "_frozen_importlib",
        "_bootstrap_external": "_frozen_importlib_external",
    },
    "collections": {"abc": "_collections_abc"} if sys.version_info >= (3, 13) else {},
}
"""These packages put other modules in the place of their own, but under their usual name."""
_ABSENT: "Any" = object()


class _Current:
    """Stands for a module that pyfakefs has replaced, and for the true one once that is back."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> "Any":
        return getattr(sys.modules.get(self.__name) or _import(self.__name), attribute)


class Importer:
    """Takes the place of `__import__`, and passes on all but profcore's imports in one thread."""

    def __init__(self, found: set[str]) -> None:
        self._namesakes = found
        self._fakes = {name for name in found if is_fake(sys.modules.get(name))}
        # A C module that is being loaded imports in the name of the import system.
        self._trusted = namesakes.NAMES - found | {"profcore", "importlib", "_frozen_importlib"}
        self._thread: int | None = get_ident()
        self._lent: list[tuple[str, Any]] = []
        self._next: Callable[..., Any]
        self._next, builtins.__import__ = builtins.__import__, self

    def remove(self) -> None:
        self._thread = None
        self._take_back()
        while isinstance(last := builtins.__import__, Importer) and last._thread is None:
            builtins.__import__ = last._next

    def __call__(
        self,
        name: str,
        globals: "Any" = None,
        locals: "Any" = None,
        fromlist: "Any" = None,
        level: int = 0,
    ) -> "Any":
        self._take_back()
        if get_ident() != self._thread or not self._is_for_profcore(globals):
            return self._next(name, globals, locals, fromlist, level)
        top = "" if level else name.partition(".")[0]
        if top in self._fakes:
            module = _import(name, globals, locals, fromlist)
            return _Current(top) if module is sys.modules[top] else module
        if top not in self._namesakes or top in sys.builtin_module_names:
            return _import(name, globals, locals, fromlist, level)
        module = _original(name, fromlist or ("__name__",))
        if fromlist is not None and not fromlist:  # C code asks so, and then reads sys.modules.
            self._lent.append((name, sys.modules.get(name, _ABSENT)))
            sys.modules[name] = module
        return module if fromlist else sys.modules[f"{_ORIGINALS}.{top}"]

    def _is_for_profcore(self, globals: "Any") -> bool:
        """The program's code may run in the block too, as a signal handler or a finalizer."""
        from_module = str((globals or {}).get("__name__", "profcore")).partition(".")[0]
        return from_module in self._trusted

    def _take_back(self) -> None:
        lent, self._lent = self._lent, []
        for name, module in lent:
            sys.modules.pop(name, None) if module is _ABSENT else sys.modules.update({name: module})


def _original(name: str, fromlist: "Any") -> "Any":
    package = sys.modules.setdefault(_ORIGINALS, type(sys)(_ORIGINALS))
    top = name.partition(".")[0]
    if f"{_ORIGINALS}.{top}" not in sys.modules:
        known = getattr(package, "__path__", namesakes.standard_folders())
        package.__path__ = [*dict.fromkeys((*known, *namesakes.homes(top)))]
        for alias, meant in _ALIASES.get(top, {}).items():
            sys.modules[f"{_ORIGINALS}.{top}.{alias}"] = _import(meant)
    _import(f"{_ORIGINALS}.{top}")
    return _import(f"{_ORIGINALS}.{name}", fromlist=fromlist)
