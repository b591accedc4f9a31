"""Keeps the symbols of sampled libraries within reach for as long as a segment names them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from profcore.spool import layout
from profcore.spool.directory import SpoolDirectory
from profcore.spool.file import Module, Spool
from profcore.symbols import LibraryFile, Symbolizer
from profcore.symbols.library_file import VDSO, open_descriptor
from profcore.symbols.processes import ProcessView, find_by_mapping

_MOST_DESCRIPTORS = 256
_UNNAMED_COPY_KEPT_NS = 5_000_000_000
"""A copy is made a moment before the record that names it."""


def view_of(spool: Spool) -> ProcessView:
    pid = spool.page.pid
    return (spool.alive and find_by_mapping(pid, spool.name)) or ProcessView(pid)


def library_file(spool: Spool, module: Module, root: str) -> LibraryFile:
    copy = module.copy_name and os.path.join(spool.directory.path, module.copy_name)
    is_interpreter = bool(module.flags & layout.INTERPRETER)
    return LibraryFile(module.path, module.build_id, module.identity, copy, root, is_interpreter)


class _Held(NamedTuple):
    file: LibraryFile
    descriptor: int | None


class Libraries:
    """A library that has no copy of its symbols is held open, as it may be deleted or replaced."""

    def __init__(self, directory: SpoolDirectory, symbolizer: Symbolizer) -> None:
        self._directory = directory
        self._symbolizer = symbolizer
        self._seen: dict[str, set[int]] = {}
        """The ids of each spool's modules."""
        self._held: dict[tuple[str, str], _Held] = {}
        """By the library's path, and the name of its copy, which tells it from any other."""
        self._unnamed_since_ns: dict[str, int] = {}

    def hold(self, spools: Iterable[Spool]) -> None:
        """Call it after updating them. It costs nearly nothing when no module is new."""
        for spool in spools:
            modules, seen = spool.sampled_modules, self._seen.get(spool.name, set())
            if modules.keys() != seen:
                self._seen[spool.name] = set(modules)
                for id in modules.keys() - seen:
                    self._hold(spool, modules[id])

    def _hold(self, spool: Spool, module: Module) -> None:
        if not module.copy_name or module.flags & layout.OURS or module.path == VDSO:
            return
        key = module.path, module.copy_name
        earlier = self._held.get(key)
        if (earlier and earlier.descriptor) or self._directory.read(module.copy_name, 0, 1):
            return
        file = library_file(spool, module, view_of(spool).root)
        page, descriptor = spool.page, None
        collectors = f"/proc/{page.pid}/task/{page.collector_tid}/fd/{module.descriptor}"
        paths = [collectors] if module.descriptor and spool.alive else []
        # Inside the program, which would notice our descriptors, the collector's have to do.
        in_use = sum(bool(held.descriptor) for held in self._held.values())
        if self._directory.keeps_open and in_use < _MOST_DESCRIPTORS:
            descriptor = open_descriptor(file, paths + file.places(file.path))
        self._held[key] = _Held(file, descriptor)
        own = [f"/proc/self/fd/{descriptor}"] if descriptor else paths
        self._symbolizer.library(file).copies.set_descriptors(own)

    def release(self, spools: Iterable[Spool], now: int) -> list[str]:
        """Lets go of what none of all the spools names. Returns the copies that can be deleted."""
        named: set[tuple[str, str | None]] = set()
        seen, self._seen = self._seen, {}
        for spool in spools:
            self._seen[spool.name] = seen.get(spool.name, set())
            named.update((m.path, m.copy_name) for m in spool.sampled_modules.values())
        for key in [key for key in self._held if key not in named]:
            file, descriptor = self._held.pop(key)
            library = self._symbolizer.library(file)
            library.copies.set_descriptors([])
            library.shed()
            if descriptor:
                with suppress(OSError):
                    os.close(descriptor)
        unnamed = set(self._directory.names(".elf")).difference(name for _, name in named)
        since_ns = self._unnamed_since_ns = {n: self._unnamed_since_ns.get(n, now) for n in unnamed}
        return [name for name in unnamed if now - since_ns[name] > _UNNAMED_COPY_KEPT_NS]
