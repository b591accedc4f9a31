"""Turns locations in native code into frames, for profcore's own samples and for perf's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from attrs import evolve

from profcore.model.tables import TablesBuilder
from profcore.model.values import Frame, FrameKind
from profcore.symbols.jit import JitMap
from profcore.symbols.library import Symbolizer
from profcore.symbols.library_file import LibraryFile


class Location(NamedTuple):
    """An ELF address in a library, or an address in the generated code of a process."""

    code: LibraryFile | JitMap
    address: int
    is_file_offset: bool = False
    """The library was gone before its segments were read, so no symbol can be looked up."""


class NativeFrames:
    """Those of one profile. Their files and lines are slow to decode, and wait for `locate`."""

    def __init__(self, builder: TablesBuilder, symbolizer: Symbolizer) -> None:
        self.symbolizer = symbolizer
        self._builder = builder
        self.by_library: dict[LibraryFile, dict[int, tuple[int, ...]]] = defaultdict(dict)
        self._unlocated: dict[LibraryFile, list[int]] = defaultdict(list)
        self._located: list[Frame] = []

    def expand(self, location: Location) -> tuple[int, ...]:
        """The indexes of its frames, outermost first. That one is the symbol table's function."""
        code, address, is_file_offset = location
        if isinstance(code, JitMap):
            name = code.name(address)
            frame = Frame(FrameKind.NATIVE, name or "[unknown code]", named=bool(name))
            return (self._builder.frame(frame),)
        known = self.by_library[code]
        if is_file_offset or address not in known:
            library = self.symbolizer.library(code)
            name, named = library.unnamed(address) if is_file_offset else library.function(address)
            frame = Frame(
                FrameKind.NATIVE, name, named, library=code.path, interpreter=code.is_interpreter
            )
            if is_file_offset:
                return (self._builder.frame(frame),)
            known[address] = (self._builder.distinct_frame(frame),)
            self._unlocated[code].append(address)
        return known[address]

    def locate(self) -> Sequence[Frame]:
        """All frames of the builder, with the files and lines of these."""
        frames = self._located
        frames += self._builder.frames[len(frames) :]
        for file, addresses in self._unlocated.items():
            for address, (path, line) in self.symbolizer.library(file).lines(addresses).items():
                innermost = self.by_library[file][address][-1]
                frames[innermost] = evolve(frames[innermost], file=path, line=line)
        self._unlocated.clear()
        self.symbolizer.trim()
        return list(frames)
