"""Copies of the interpreter's C modules, which no mock has touched and `sys.modules` lacks."""

import _imp
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any
else:
    from _frozen_importlib import ModuleSpec

_copies: "dict[str, Any]" = {}


def private_module(name: str) -> "Any":
    """Its classes are its own too, so catch its `error` and not that of the public module."""
    if name not in _copies:
        if name in sys.builtin_module_names:
            module = _imp.create_builtin(ModuleSpec(name, None))
            _imp.exec_builtin(module)
        else:
            module = _imp.create_dynamic(ModuleSpec(name, None, origin=_library_of(name)))
            _imp.exec_dynamic(module)
        # pyfakefs looks through every module for what to replace, and knows it by these names.
        module.__name__ = f"profcore's {name}"
        for member in vars(module).values():
            if type(member) is type(len):
                member.__module__ = module.__name__
        _copies.setdefault(name, module)
    return _copies[name]


def load_ahead() -> None:
    """Those that recording needs only now and then.

    A forked child cannot load a library if another thread held the loader's lock at the fork.
    """
    for name in ("fcntl", "_json", "pwd", "zlib"):
        try:
            private_module(name)
        except ImportError:
            continue  # What needs it will say so.


def library_folders() -> list[str]:
    """A frozen program has the interpreter's folder in another place, which `sys.path` names."""
    version = "{}.{}{}".format(*sys.version_info[:2], "t" * ("t" in sys.abiflags))
    usual = f"{sys.base_exec_prefix}/{sys.platlibdir}/python{version}/lib-dynload"
    return [usual, *(path for path in map(str, sys.path) if path.endswith("/lib-dynload"))]


def _library_of(name: str) -> str:
    folders = library_folders()
    for path in (f"{f}/{name}{suffix}" for f in folders for suffix in _imp.extension_suffixes()):
        if private_module("posix").access(path, 0, effective_ids=True):
            return path
    raise ImportError(f"the module {name} is not in {folders[0]}", name=name)
