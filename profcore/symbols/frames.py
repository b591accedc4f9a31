"""Turns locations in native code into frames, for profcore's own samples and for perf's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from profcore.model.tables import ROOT, TablesBuilder
from profcore.model.values import Frame, FrameKind
from profcore.symbols.builds import Build
from profcore.symbols.cython_names import Role
from profcore.symbols.jit import JitMap
from profcore.symbols.library import Call
from profcore.symbols.library_file import LibraryFile
from profcore.symbols.symbolizer import Symbolizer

EVALUATOR = ("_PyEval_EvalFrameDefault", "_TAIL_CALL_")


class Location(NamedTuple):
    """An ELF address in a library, or an address in the generated code of a process."""

    code: LibraryFile | JitMap
    address: int
    is_file_offset: bool = False
    """The library was gone before its segments were read, so no symbol can be looked up."""


class NativeFrames:
    """Those of one profile."""

    def __init__(self, builder: TablesBuilder, symbolizer: Symbolizer) -> None:
        self.symbolizer = symbolizer
        self._builder = builder
        self.by_library: dict[LibraryFile, dict[int, tuple[int, ...]]] = defaultdict(dict)
        self.unread: dict[int, set[Build | None]] = defaultdict(set)
        """The frames whose source text is still to be read, with the builds that they are of."""
        self.cython_roles: dict[int, Role] = {}
        self._of_cython: dict[tuple[Frame, Role], int] = {}

    def expand(self, location: Location) -> tuple[int, ...]:
        """The indexes of its frames, outermost first. That one is the symbol table's function."""
        code, address, is_file_offset = location
        if isinstance(code, JitMap):
            name = code.name(address)
            frame = Frame(FrameKind.NATIVE, name or "[unknown code]", named=bool(name))
            return (self._builder.frame(frame),)
        known = self.by_library[code]
        if is_file_offset:
            return (self._index(code, Call(*self.symbolizer.library(code).unnamed(address)), 0),)
        if address not in known:
            library = self.symbolizer.library(code)
            function = library.function(address)
            # Python frames take the evaluator's place, and so that of all that is inlined in it.
            is_evaluator = code.is_interpreter and function.name.startswith(EVALUATOR)
            calls = (Call(*function),) if is_evaluator else library.calls(address)
            known[address] = tuple(self._index(code, call, n) for n, call in enumerate(calls))
        return known[address]

    def _index(self, code: LibraryFile, call: Call, depth: int) -> int:
        frame = Frame(
            FrameKind.NATIVE,
            call.name,
            call.named,
            call.file,
            call.line,
            code.path,
            interpreter=code.is_interpreter,
            inlined=depth > 0,
        )
        if not call.role:
            index = self._builder.frame(frame)
        elif (index := self._of_cython.get((frame, call.role), ROOT)) == ROOT:
            index = self._of_cython[frame, call.role] = self._builder.distinct_frame(frame)
            self.cython_roles[index] = call.role
        if call.line and not code.is_interpreter:
            self.unread[index].add(call.build)
        return index

    def _wraps(self, outer: int, inner: int) -> bool:
        roles, frames = self.cython_roles, self._builder.frames
        return (
            inner in roles
            and roles.get(outer, Role.CDEF) < roles[inner]
            and frames[outer].name == frames[inner].name
            and frames[outer].library == frames[inner].library
        )

    def caller_of(self, index: int, node: int) -> int:
        """`node`, or its parent if it is only Cython's wrapper around the frame `index`."""
        builder = self._builder
        is_wrapper = node != ROOT and self._wraps(builder.node_frame[node], index)
        return builder.node_parent[node] if is_wrapper else node

    def without_wrappers(self, indexes: Iterable[int]) -> tuple[int, ...]:
        """As `caller_of`, for a whole stack, root first."""
        kept: list[int] = []
        for index in indexes:
            if kept and self._wraps(kept[-1], index):
                kept.pop()
            kept.append(index)
        return tuple(kept)
