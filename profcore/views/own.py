"""Which code is the user's own: what lies outside the standard library and installed packages."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

from profcore.errors import ConfigError
from profcore.model.tables import ROOT, Tables
from profcore.model.values import Frame, FrameKind
from profcore.options import real
from profcore.views.text import import_path, is_installed

Names = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
"""Packages, modules, files or folders."""

_PREFIX = re.compile(r"(.*)/lib(?:64)?/python3\.\d+t?/")
_SYSTEM = ("/lib", "/usr/lib", "/usr/local/lib", "/usr/bin/", "/bin/", "/nix/store/", "[")
_BORROWED = re.compile(
    r"^(/usr/(local/)?(include|lib\w*)|/rustc|/rust/deps|/nix/store)/"
    r"|/(\.?cargo/(registry|git)|rustlib|(site|dist)-packages|include/(c\+\+|python3[.\w]*)"
    r"|lib/(gcc|clang)|sysroot/usr)/"
)
_OF_A_COMPILER = re.compile(r"^(numba\.|__numba_|NRT_|nrt_|_Py)| \(wrapper\)$")
_TYPED = ("<stdin>", "<python-input", "<ipython-input", "<timed", "<magic-timeit")


def checked_names(option: str, names: Names) -> tuple[str, ...]:
    """A text may list several, with commas."""
    listed: Any = [names] if real.is_path(names) else names
    try:
        texts = [real.fsdecode(name) for name in listed]
    except TypeError:
        raise ConfigError(f"{option} must be names of packages or paths, not {names!r}") from None
    parts = (part for text in texts for part in ([text] if "/" in text else text.split(",")))
    return tuple(filter(None, map(str.strip, parts)))


def is_within(path: str, name: str) -> bool:
    """Whether the file is that package, module, file or folder, or lies in it."""
    if name.startswith(("/", "~", ".")) and name.partition("/")[0] in ("", "~", ".", ".."):
        whole = os.path.abspath(os.path.expanduser(name))
        return any(
            f"{path}/".startswith(f"{w.rstrip('/')}/") for w in (whole, os.path.realpath(whole))
        )
    # The folders around an environment say nothing of the packages in it.
    imported = import_path(path)
    forms = {name.rstrip("/"), name.replace(".", "/")}
    start = "^" if imported else "(^|/)"
    return any(re.search(f"{start}{re.escape(form)}($|[/.])", imported or path) for form in forms)


def path_of(frame: Frame) -> str | None:
    return frame.file if frame.kind is FrameKind.PYTHON else frame.library


def is_borrowed(frame: Frame) -> bool:
    """Whether native code comes from others' headers, crates or code generator."""
    return frame.name.startswith(("__Pyx_", "__pyx_")) or _is_borrowed_file(frame.file or "")


@lru_cache(1024)
def _is_borrowed_file(file: str) -> bool:
    return bool(_BORROWED.search(file))


class OwnCode:
    def __init__(
        self, tables: Tables, own: tuple[str, ...] = (), not_own: tuple[str, ...] = ()
    ) -> None:
        self._tables, self._own, self._not_own = tables, own, not_own
        self._paths = {path for frame in tables.frames if (path := path_of(frame))}
        prefixes = {found[1] for path in self._paths if (found := _PREFIX.match(path))}
        self._environments = tuple(f"{p}/{folder}" for p in prefixes for folder in ("bin/", "lib"))
        self._has_path = cache(self._decide)
        self._has_source = cache(self._decide_source)

    def __contains__(self, frame: Frame) -> bool:
        path = path_of(frame)
        if frame.kind is FrameKind.NATIVE and frame.named and not path:
            return not _OF_A_COMPILER.search(frame.name)  # It was generated from the user's code.
        if not path or frame.interpreter or not self._has_path(path, frame.kind):
            return False
        return frame.kind is FrameKind.PYTHON or self._has_source(frame.file, is_borrowed(frame))

    def _said(self, path: str) -> bool | None:
        """Of two names that apply, the longer is the more exact."""
        said = [(len(name), True) for name in self._own if is_within(path, name)]
        said += [(len(name), False) for name in self._not_own if is_within(path, name)]
        return max(said)[1] if said else None

    def _decide_source(self, file: str | None, is_borrowed: bool) -> bool:
        """In a library of the user's."""
        said = self._said(file) if file else None
        return not is_borrowed if said is None else said

    def _decide(self, path: str, kind: FrameKind) -> bool:
        if (said := self._said(path)) is not None:
            return said
        if path.startswith("<"):  # Most such code is generated, as by dataclasses.
            first = self._tables.processes[:1]
            is_command = path == "<string>" and any(" -c " in p.command for p in first)
            return is_command or path in self._tables.sources or path.startswith(_TYPED)
        if is_installed(path) or (kind is not FrameKind.PYTHON and path.startswith(_SYSTEM)):
            return False
        return path.endswith(".py") or not path.startswith(self._environments)

    def unmatched(self) -> list[str]:
        """The names that were given, and fit no file of the profile."""
        names = (*self._own, *self._not_own)
        sources = {frame.file for frame in self._tables.frames if frame.file} if names else ()
        paths = self._paths.union(sources)
        return [name for name in names if not any(is_within(path, name) for path in paths)]

    def including(self, package: str) -> OwnCode:
        return OwnCode(self._tables, (*self._own, package), self._not_own)

    def program(self, tables: Tables, by_stack: Mapping[int, int]) -> str | None:
        """If no Python code is the user's, the installed package in which most stacks begin."""
        python = [frame for frame in tables.frames if frame.kind is FrameKind.PYTHON]
        if self._own or any(frame in self for frame in python):
            return None
        outermost: dict[int, str | None] = {ROOT: None}
        for node in tables.nodes_under(by_stack):
            frame, above = (
                tables.frames[tables.node_frame[node]],
                outermost[tables.node_parent[node]],
            )
            is_packaged = frame.kind is FrameKind.PYTHON and "-packages/" in (frame.file or "")
            outermost[node] = above or (package_of(frame.file) if is_packaged else None)
        weights: Counter[str | None] = Counter()
        for stack, weight in by_stack.items():
            weights[outermost[stack]] += weight
        return max(filter(None, weights), key=weights.__getitem__, default=None)


def package_of(path: str | None) -> str:
    """The top-level package of an installed file, or the folder of any other."""
    imported = import_path(path or "")
    return (
        imported.partition("/")[0].partition(".")[0]
        if imported
        else (path or "").rpartition("/")[0]
    )
