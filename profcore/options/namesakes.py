"""Finds the program's modules that have the name of one which profcore may import."""

import sys

from profcore.options import real
from profcore.options.private_modules import library_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec, PathFinder
else:
    from _frozen_importlib_external import PathFinder

_DEPENDENCIES = {
    "attr": "attr/_make.py",
    "attrs": "attr/_make.py",
    "elftools": "elftools/elf",
    "pycxxfilt": "pycxxfilt/__init__.py",
    "backports": "backports/zstd",
    "symbolic": "symbolic/symcache.py",
}
"""Each with something that only its true folder holds."""
NAMES = frozenset((*sys.stdlib_module_names, *_DEPENDENCIES, "org"))
"""`copy` and `pickle` look for Jython's `org`."""

_listings: dict[str, tuple[int, frozenset[str]]] = {}


def _search_path() -> list[str]:
    return [entry or "." for entry in sys.path if isinstance(entry, str)]


def standard_folders() -> list[str]:
    encodings = getattr(sys.modules["encodings"], "__path__", ())
    folders = (*map(real.dirname, encodings), getattr(sys, "_stdlib_dir", None))
    return [*dict.fromkeys(filter(None, (*folders, *library_folders())))]


def _exists(path: str) -> bool:
    return "\0" not in path and real.access(path, real.posix.F_OK)


def homes(name: str) -> list[str]:
    """The folders in which the original of a module may be."""
    if name not in _DEPENDENCIES:
        return standard_folders()
    return [entry for entry in _search_path() if _exists(f"{entry}/{_DEPENDENCIES[name]}")]


def _names_in(entry: str) -> frozenset[str]:
    try:
        changed_ns = real.stat(entry).st_mtime_ns
        if entry not in _listings or _listings[entry][0] != changed_ns:
            stems = (name.partition(".")[0] for name in real.listdir(entry))
            _listings[entry] = changed_ns, NAMES.intersection(stems)
    except NotADirectoryError:  # It may be a zip file.
        _listings[entry] = 0, frozenset(n for n in NAMES if PathFinder.find_spec(n, [entry]))
    except (OSError, ValueError):
        return frozenset()
    return _listings[entry][1]


def _is_original(name: str, spec: object, standard: list[str]) -> bool:
    origin = getattr(spec, "origin", None)
    folders = homes(name) if name in _DEPENDENCIES else standard
    if origin in ("built-in", "frozen") or not folders:  # A dependency may be in a zip file.
        return True
    if not isinstance(origin, str):
        return name == "backports" and spec is not None  # It is a namespace package.
    starts = (f"{real.abspath(folder)}/{name}{end}" for folder in folders for end in "./")
    return real.abspath(origin).startswith(tuple(starts))


def _spec_of(module: object) -> object:
    try:
        return object.__getattribute__(module, "__spec__")  # getattr would load a lazy module.
    except AttributeError:
        return None


def find() -> set[str]:
    """The names for which an `import` would now give something other than the original."""
    if getattr(sys, "frozen", False):  # Its build has kept one module of each name.
        return set()
    standard, modules = standard_folders(), sys.modules.copy()
    usual = tuple(f"{folder}/" for folder in standard)
    specs = {}
    for name in NAMES.intersection(modules):
        spec = _spec_of(modules[name])
        origin = str(getattr(spec, "origin", None))
        if not origin.startswith(usual) or "-packages/" in origin:
            specs[name] = spec
    listed = (_names_in(entry) for entry in _search_path() if entry not in standard)
    for name in set().union(*listed).difference(modules, sys.builtin_module_names):
        if spec := PathFinder.find_spec(name):
            specs[name] = spec
    return {name for name, spec in specs.items() if not _is_original(name, spec, standard)}


def prefer_originals() -> None:
    """For a process of profcore's own, in which no namesake is to be imported at all."""
    if not (found := find()):
        return
    for name in list(sys.modules):
        if name.partition(".")[0] in found:
            del sys.modules[name]
    sys.meta_path.insert(0, _OriginalsFinder(found))


class _OriginalsFinder:
    def __init__(self, names: set[str]) -> None:
        self._names = names

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name not in self._names:
            return None
        if spec := PathFinder.find_spec(name, homes(name)):
            return spec
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
