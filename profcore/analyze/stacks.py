"""Turns the numbered stacks of a spool into named frames, without profcore's own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

from profcore.analyze import causes
from profcore.analyze.causes import Cause
from profcore.analyze.libraries import library_file, view_of
from profcore.analyze.source_text import Sampled, SampledCode
from profcore.model.tables import ROOT, TablesBuilder
from profcore.model.values import Frame, FrameKind
from profcore.spool import layout, wrappers
from profcore.spool.file import Module, Spool
from profcore.symbols import JitMap, LibraryFile, Location, NativeFrames, Symbolizer
from profcore.symbols.processes import ProcessView

_GREENLET_SWITCH = re.compile("slp_|g_switchstack")
_PACKAGE = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "profcore/")
"""In a frozen program, the paths of code are relative."""
EVALUATOR = ("_PyEval_EvalFrameDefault", "_TAIL_CALL_")


def note(name: str) -> Frame:
    return Frame(FrameKind.NOTE, f"[{name}]")


_NOTES = {
    layout.SP_OUTSIDE: (note("unknown stack"), causes.SP_OUTSIDE),
    layout.TRUNCATED: (note("stack truncated"), causes.TRUNCATED),
    layout.NO_RULE: (note("unwind failed"), causes.NO_RULE),
    layout.NO_FRAME_POINTER: (note("unwind failed"), causes.NO_FRAME_POINTER),
    layout.REGISTER: (note("unwind failed"), causes.REGISTER),
    layout.BAD_STEP: (note("unwind failed"), causes.BAD_STEP),
    layout.PYTHON_UNREADABLE: (note("Python frames unreadable"), causes.PYTHON_UNREADABLE),
    layout.STATE_UNREADABLE: (note("native frames unreadable"), causes.STATE_UNREADABLE),
    layout.GARBAGE_COLLECTION: (note("garbage collection"), None),
    layout.RUNNABLE: (note("waiting for a processor"), None),
    layout.NO_PYTHON: (note("no Python code"), None),
}


class Stack(NamedTuple):
    node: int = ROOT
    gaps: frozenset[tuple[Cause, str | None]] = frozenset()
    """Why frames are missing, and in which library."""
    unnamed: tuple[LibraryFile | None, ...] = ()
    """The libraries of frames without a name, the innermost last. None is generated code."""
    has_python: bool = False
    ended: bool = False
    """It has reached profcore's own code, so deeper frames are left out."""


def _with_last(
    files: tuple[LibraryFile | None, ...], last: LibraryFile | None
) -> tuple[LibraryFile | None, ...]:
    return files if files and files[-1] is last else (*(f for f in files if f is not last), last)


class Namer:
    """What naming shares among the processes of one profile, and among its parts in time."""

    def __init__(self, builder: TablesBuilder, symbolizer: Symbolizer) -> None:
        self.builder = builder
        self.native = NativeFrames(builder, symbolizer)
        self.code = SampledCode()
        self._stacks: dict[str, Stacks] = {}

    def stacks_of(self, spool: Spool) -> Stacks:
        if spool.name not in self._stacks:
            self._stacks[spool.name] = Stacks(spool, self)
        vars(self._stacks[spool.name]).pop("_jit", None)  # Its map may have grown.
        return self._stacks[spool.name]

    def size(self) -> int:
        """How many entries it holds, each of some hundred bytes."""
        builder, named = self.builder, sum(len(each._stacks) for each in self._stacks.values())
        return len(builder.frames) + len(builder.node_frame) + len(builder.contexts) + named


class Stacks:
    """The stacks of one process."""

    def __init__(self, spool: Spool, namer: Namer) -> None:
        self._spool = spool
        self._namer = namer
        self._builder = namer.builder
        self._stacks = {0: Stack()}
        self._python_frames: dict[int, int] = {}
        self._files: dict[int, LibraryFile] = {}

    @cached_property
    def _view(self) -> ProcessView:
        return view_of(self._spool)

    @cached_property
    def _jit(self) -> JitMap:
        return JitMap.load(self._view, self._spool.page.loaded_since_ns)

    def __getitem__(self, node: int) -> Stack:
        path = []
        while node not in self._stacks and node in self._spool.nodes:
            path.append(node)
            node = self._spool.nodes[node][0]
        stack = self._stacks.get(node) or self.gap(Stack(), note("damaged record"), causes.DAMAGED)
        for node in reversed(path):
            if not stack.ended:
                stack = self._extend(stack, self._spool.nodes[node][1])
            self._stacks[node] = stack
        return stack

    def extended(self, node: int, frame_ids: Iterable[int]) -> Stack:
        stack = self[node]
        for frame_id in frame_ids:
            if not stack.ended:
                stack = self._extend(stack, frame_id)
        return stack

    def gap(self, stack: Stack, frame: Frame, cause: Cause, library: str | None = None) -> Stack:
        node = self._builder.stack([frame], stack.node)
        return stack._replace(node=node, gaps=stack.gaps | {(cause, library)})

    def _extend(self, stack: Stack, frame_id: int) -> Stack:
        kind, owner, value = self._spool.frames.get(frame_id, (-1, 0, 0))
        module = self._spool.modules.get(owner)
        if kind == layout.PYTHON_FRAME and owner in self._spool.codes:
            return self._add_python(stack, frame_id, owner, value)
        if kind == layout.NATIVE_FRAME and module:
            return self._add_native(stack, owner, module, value)
        if kind == layout.NATIVE_FRAME and not owner:
            return self._add_generated(stack, value)
        if kind == layout.NOTE_FRAME and value in _NOTES:
            frame, cause = _NOTES[value]
            if cause:
                return self.gap(stack, frame, cause, module.path if module else None)
            return stack._replace(node=self._builder.stack([frame], stack.node))
        return self.gap(stack, note("damaged record"), causes.DAMAGED)

    def _add_python(self, stack: Stack, frame_id: int, code_id: int, line: int) -> Stack:
        code = self._spool.codes[code_id]
        is_wrapper = code.name.endswith(wrappers.MARK)
        if is_wrapper or code.file.startswith(_PACKAGE):
            return stack._replace(has_python=True, ended=not is_wrapper)
        index = self._python_frames.get(frame_id)
        if index is None:
            index = self._python_frames[frame_id] = self._builder.frame(
                Frame(
                    FrameKind.PYTHON,
                    code.name,
                    file=code.file,
                    line=line or None,
                    first_line=code.first_line,
                )
            )
            bytecode = self._spool.bytecodes.get(code_id)
            sampled = Sampled(bytecode, self._spool.page.loaded_since_ns)
            self._namer.code.add(index, self._builder.frames[index], sampled)
        return Stack(self._builder.node(stack.node, index), stack.gaps, stack.unnamed, True)

    def _file_of(self, module_id: int, module: Module) -> LibraryFile:
        if module_id not in self._files:
            self._files[module_id] = library_file(self._spool, module, self._view.root)
        return self._files[module_id]

    def _add_native(self, stack: Stack, module_id: int, module: Module, address: int) -> Stack:
        if module.flags & layout.OURS:
            return stack._replace(ended=True)
        file = self._file_of(module_id, module)
        is_gone = bool(module.flags & layout.LOST)
        indexes = self._namer.native.expand(Location(file, address, is_gone))
        frame = self._builder.frames[indexes[0]]
        if is_gone:
            return self.gap(stack, frame, causes.LIBRARY_GONE, module.path)
        if os.path.basename(module.path).startswith("_greenlet."):
            if _GREENLET_SWITCH.search(frame.name) if frame.named else stack.has_python:
                # The C stack is being replaced, and the Python frames follow only later.
                return Stack(self._builder.stack([note("greenlet switch")]), ended=True)
            if not stack.has_python:
                # A greenlet's stack is laid over its creator's, whose frames there are long stale.
                stack = Stack(self._builder.stack([note("greenlet")]))
        if frame.interpreter and frame.name.startswith(EVALUATOR):
            return stack  # It is on its way in or out, and runs no Python frame.
        return self._with_frames(stack, indexes, file)

    def _add_generated(self, stack: Stack, address: int) -> Stack:
        indexes = self._namer.native.expand(Location(self._jit, address))
        if self._builder.frames[indexes[0]].name.startswith("py::"):
            return stack  # The trampoline of `python -X perf` repeats the Python frame.
        return self._with_frames(stack, indexes, None)

    def _with_frames(self, stack: Stack, indexes: Sequence[int], file: LibraryFile | None) -> Stack:
        named = self._builder.frames[indexes[0]].named
        unnamed = stack.unnamed if named else _with_last(stack.unnamed, file)
        node = reduce(self._builder.node, indexes, stack.node)
        return Stack(node, stack.gaps, unnamed, stack.has_python)
