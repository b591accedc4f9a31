"""Turns the numbered stacks of a spool into named frames, without profcore's own."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache, cached_property, partial
from typing import NamedTuple

from profcore.analyze import causes
from profcore.analyze.causes import Cause
from profcore.analyze.libraries import library_file, view_of
from profcore.analyze.source_text import Sampled, SampledCode, unadapted
from profcore.model.tables import ROOT, TablesBuilder
from profcore.model.values import Frame, FrameKind
from profcore.spool import layout, wrappers
from profcore.spool.file import Module, Spool
from profcore.spool.records import Code, Labels
from profcore.symbols import JitMap, LibraryFile, Location, NativeFrames, Symbolizer
from profcore.symbols.frames import EVALUATOR
from profcore.symbols.jit import registered_name
from profcore.symbols.processes import ProcessView

_GREENLET_SWITCH = re.compile("slp_|g_switchstack")
_PACKAGE = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "profcore/")
"""In a frozen program, the paths of code are relative."""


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
    layout.NO_NATIVE: (note("native frames unknown"), causes.NO_NATIVE),
    layout.STALE_COPY: (note("native frames unknown"), causes.STALE_COPY),
    layout.SHORT_CALLS: (note("short calls"), causes.SHORT_CALLS),
    layout.GARBAGE_COLLECTION: (note("garbage collection"), None),
    layout.RUNNABLE: (note("waiting for a processor"), None),
    layout.NOT_SAMPLED: (note("not sampled"), None),
    layout.NO_PYTHON: (note("no Python code"), None),
}


class Traits(NamedTuple):
    """Of a stack. Most stacks share those of their parents."""

    gaps: frozenset[tuple[Cause, str | None]] = frozenset()
    """Why frames are missing, and in which library."""
    unnamed: tuple[LibraryFile | None, ...] = ()
    """The libraries of frames without a name, the innermost last. None is generated code."""
    lacks_line: bool = False
    """CPython's JIT has left a frame without its line."""
    has_python: bool = False
    ended: bool = False
    """It has reached profcore's own code, so deeper frames are left out."""
    is_own: bool = False
    """That code is Python, so what the stack allocates is profcore's."""
    labels: Labels | None = None


Stack = tuple[int, Traits]
"""With its leaf node."""
_EMPTY: Stack = ROOT, Traits()


class _Step(NamedTuple):
    """What one frame of a spool does to a stack."""

    indexes: tuple[int, ...] = ()
    change: Callable[[Traits], Traits] | None = None
    of_greenlet: Frame | None = None
    is_cython: bool = False


def _in_python(traits: Traits) -> Traits:
    return traits if traits.has_python else traits._replace(has_python=True)


def _in_profcore(traits: Traits) -> Traits:
    return traits._replace(ended=True)


def _in_own_python(traits: Traits) -> Traits:
    return traits._replace(ended=True, is_own=True)


def _without_line(traits: Traits) -> Traits:
    return traits._replace(lacks_line=True)


def _in_unnamed(file: LibraryFile | None, traits: Traits) -> Traits:
    if traits.unnamed and traits.unnamed[-1] is file:
        return traits
    return traits._replace(unnamed=(*(f for f in traits.unnamed if f is not file), file))


def _with_labels(labels: Labels, traits: Traits) -> Traits:
    return traits._replace(labels=labels)


def _after_gap(cause: Cause, library: str | None, traits: Traits) -> Traits:
    return traits._replace(gaps=traits.gaps | {(cause, library)})


class _Steps:
    """Each segment of each process numbers its frames anew. Here they go by what they are."""

    def __init__(self, builder: TablesBuilder, native: NativeFrames) -> None:
        self._builder, self.native = builder, native
        self._of_code: dict[tuple[Code, int], _Step] = {}
        self._of_library: dict[tuple[LibraryFile, int], dict[int, _Step]] = defaultdict(dict)

    def note(self, frame: Frame, cause: Cause | None = None, library: str | None = None) -> _Step:
        change = partial(_after_gap, cause, library) if cause else None
        return _Step((self._builder.frame(frame),), change)

    def python(self, code: Code, line: int) -> _Step:
        if step := self._of_code.get((code, line)):
            return step
        if code.name.endswith(wrappers.MARK):
            return _Step((), _in_python)
        if code.file.startswith(_PACKAGE):
            return _Step((), _in_own_python)
        frame = Frame(
            FrameKind.PYTHON,
            code.name,
            file=code.file,
            line=line or None,
            first_line=code.first_line,
        )
        step = self._of_code[code, line] = _Step((self._builder.frame(frame),), _in_python)
        return step

    def of_library(self, file: LibraryFile, flags: int) -> Callable[[int], _Step]:
        """Takes an address."""
        known, is_gone = self._of_library[file, flags], bool(flags & layout.LOST)
        is_greenlet = os.path.basename(file.path).startswith("_greenlet.")
        unnamed = partial(_in_unnamed, file)

        def step_at(address: int) -> _Step:
            if step := known.get(address):
                return step
            indexes = self.native.expand(Location(file, address, is_gone))
            frame = self._builder.frames[indexes[0]]
            if is_gone:
                step = self.note(frame, causes.LIBRARY_GONE, file.path)
            elif frame.interpreter and frame.name.startswith(EVALUATOR):
                step = _Step()  # It is on its way in or out, and runs no Python frame.
            else:
                step = _Step(
                    indexes,
                    None if frame.named else unnamed,
                    frame if is_greenlet else None,
                    indexes[0] in self.native.cython_roles,
                )
            known[address] = step
            return step

        return step_at

    def registered(self, symbol: str) -> _Step:
        return _Step((self._builder.frame(Frame(FrameKind.NATIVE, registered_name(symbol))),))

    def generated(self, jit: JitMap, address: int) -> _Step:
        indexes = self.native.expand(Location(jit, address))
        frame = self._builder.frames[indexes[0]]
        if frame.name.startswith("py::"):
            return _Step()  # The trampoline of `python -X perf` repeats the Python frame.
        return _Step(indexes, None if frame.named else partial(_in_unnamed, None))


class Namer:
    """What naming shares among the processes of one profile, and among its parts in time."""

    def __init__(self, builder: TablesBuilder, symbolizer: Symbolizer) -> None:
        self.builder = builder
        self.native = NativeFrames(builder, symbolizer)
        self.code = SampledCode()
        self._steps = _Steps(builder, self.native)
        self._stacks: dict[str, Stacks] = {}

    def stacks_of(self, spool: Spool) -> Stacks:
        """For the segments whose samples were read last."""
        stacks = self._stacks.get(spool.name)
        if not stacks or stacks.nodes is not spool.nodes:
            stacks = self._stacks[spool.name] = Stacks(spool, self.builder, self._steps, self.code)
        vars(stacks).pop("_jit", None)  # Its map may have grown.
        return stacks

    def keep_only(self, spool_names: Collection[str]) -> None:
        self._stacks = {name: each for name, each in self._stacks.items() if name in spool_names}

    def size(self) -> int:
        """About how many bytes it takes, with a chunk writer that has written all of it."""
        builder, numbered = self.builder, sum(len(each.known) for each in self._stacks.values())
        records = len(builder.frames) + len(builder.contexts)
        return 150 * numbered + 300 * len(builder.node_frame) + 1000 * records + self.code.size


class Stacks:
    """The stacks of some segments of one process."""

    def __init__(
        self, spool: Spool, builder: TablesBuilder, steps: _Steps, code: SampledCode
    ) -> None:
        self.nodes = spool.nodes
        self.known: dict[int, Stack] = {0: _EMPTY}
        """Those that were asked for so far, and their parents."""
        self._spool = spool
        self._builder = builder
        self._steps = steps
        self._code = code
        self._of_frame: dict[int, _Step] = {}
        self._of_module: dict[int, Callable[[int], _Step]] = {}
        self._sampled: dict[int, Sampled] = {}

    @cached_property
    def _view(self) -> ProcessView:
        return view_of(self._spool)

    @cached_property
    def _jit(self) -> JitMap:
        page = self._spool.page
        ended_ns = None if self._spool.alive else page.written_ns + page.epoch_ns
        return JitMap.load(self._view, page.born_ns, ended_ns)

    def __getitem__(self, node: int) -> Stack:
        path, known, row_of = [], self.known, self.nodes.__getitem__
        try:
            while node not in known:
                parent, frame_id = row_of(node)
                path.append((node, frame_id))
                node = parent
        except KeyError:
            path.append((-1, -1))  # No frame has that id, so this stands for the damage.
        return self._follow(known.get(node, _EMPTY), reversed(path), known)

    def extended(self, node: int, frame_ids: Iterable[int]) -> Stack:
        return self._follow(self[node], enumerate(frame_ids), {})

    def _follow(
        self, stack: Stack, path: Iterable[tuple[int, int]], found: dict[int, Stack]
    ) -> Stack:
        """`path` has keys and the ids of frames. The stack so far is put in `found` at each key."""
        (node, traits), steps, node_of = stack, self._of_frame, self._builder.node
        for key, frame_id in path:
            if not traits.ended or self._holds_labels(frame_id):
                step = steps.get(frame_id) or self._step(frame_id)
                indexes, change, of_greenlet, is_cython = step
                if of_greenlet:
                    node, traits = self._in_greenlet(of_greenlet, node, traits)
                    indexes, change = ((), None) if traits.ended else (indexes, change)
                elif is_cython:
                    node = self._steps.native.caller_of(indexes[0], node)
                for index in indexes:
                    node = node_of(node, index)
                if change:
                    traits = change(traits)
                stack = node, traits
            found[key] = stack
        return stack

    def _holds_labels(self, frame_id: int) -> bool:
        return self._spool.frames.get(frame_id, (-1,))[0] == layout.LABELS_FRAME

    def _in_greenlet(self, frame: Frame, node: int, traits: Traits) -> Stack:
        if _GREENLET_SWITCH.search(frame.name) if frame.named else traits.has_python:
            # The C stack is being replaced, and the Python frames follow only later.
            return self._builder.stack([note("greenlet switch")]), Traits(ended=True)
        if not traits.has_python:
            # A greenlet's stack is laid over its creator's, whose frames there are long stale.
            return self._builder.stack([note("greenlet")]), Traits()
        return node, traits

    def _step(self, frame_id: int) -> _Step:
        kind, owner, value = self._spool.frames.get(frame_id, (-1, 0, 0))
        module = self._spool.modules.get(owner)
        if kind == layout.PYTHON_FRAME and owner in self._spool.codes:
            step = self._python(owner, value)
        elif kind == layout.NATIVE_FRAME and module:
            step = self._native(owner, module, value)
        elif kind == layout.NATIVE_FRAME and not owner:
            return self._steps.generated(self._jit, value)
        elif kind == layout.LABELS_FRAME and owner in self._spool.labels:
            step = _Step((), cache(partial(_with_labels, self._spool.labels[owner])))
        elif kind == layout.NOTE_FRAME and value == layout.JIT_LINE:
            step = _Step((), _without_line)
        elif kind == layout.NOTE_FRAME and value in _NOTES:
            library = module.path if module and not module.flags & layout.FUNCTION else None
            step = self._steps.note(*_NOTES[value], library)
        else:
            return self._steps.note(note("damaged record"), causes.DAMAGED)
        self._of_frame[frame_id] = step
        return step

    def _python(self, code_id: int, line: int) -> _Step:
        step = self._steps.python(self._spool.codes[code_id], line)
        for index in step.indexes:
            if code_id not in self._sampled:
                bytecode = self._spool.bytecodes.get(code_id)
                loaded_since_ns = self._spool.page.loaded_since_ns
                self._sampled[code_id] = Sampled(bytecode and unadapted(bytecode), loaded_since_ns)
            self._code.add(index, self._builder.frames[index], self._sampled[code_id])
        return step

    def _native(self, module_id: int, module: Module, address: int) -> _Step:
        if module.flags & layout.OURS:
            return _Step((), _in_profcore)
        if module.flags & layout.FUNCTION:
            return self._steps.registered(module.path)
        if module_id not in self._of_module:
            file = library_file(self._spool, module, self._view.root)
            self._of_module[module_id] = self._steps.of_library(file, module.flags)
        return self._of_module[module_id](address)
