"""Stacks as the user sees them: their own code, and of a library its door and its hot spots.

Of each run of frames that are not the user's, the outline keeps the *call*, by which the run was
entered. If the stack ends there, or goes on with a note, it also keeps the *spots*: the way into
the last package, the innermost Python function, the innermost native one, and the system's part.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from attrs import evolve

from profcore.model.tables import ROOT, Tables, TablesBuilder
from profcore.model.values import Frame, FrameKind
from profcore.model.workers import MARKERS, SPINNING
from profcore.views.own import OwnCode, package_of
from profcore.views.plumbing import is_system

_PYTHON_WRAPPER = re.compile(r".*<locals>|(.*\.)?_(?!_)\w*$|_GeneratorContextManager")
_NATIVE_WRAPPER = re.compile(r"(\S+ )?<?(pyo3|pybind11|nanobind|std)::|__Pyx_")


class _Kind(Enum):
    OWN = auto()
    NOTE = auto()
    PYTHON = auto()
    NATIVE = auto()
    OBSCURE = auto()
    """The interpreter's code, or code without a name."""
    SILENT = auto()
    """The interpreter's code without a name, which tells nothing."""
    SYSTEM = auto()
    KERNEL = auto()


class _Run(NamedTuple):
    """The frames since the last that the outline has. Each is a node of the stack, or ROOT."""

    call: int = ROOT
    may_yield: bool = False
    """The call is only a wrapper, and gives way to what it wraps."""
    package: int = ROOT
    python: int = ROOT
    native: int = ROOT
    system: int = ROOT
    kernel: int = ROOT
    has_no_call: bool = False
    """It follows a note, so all of it lies within a library."""


_NEW, _AFTER_NOTE = _Run(), _Run(has_no_call=True)


class Outline:
    """`tables` has the new stacks, which hold the frames of the old ones."""

    def __init__(self, tables: Tables, leaves: Collection[int], own: OwnCode) -> None:
        self._old, self._own, self._builder = tables, own, TablesBuilder()
        self.indirect: set[int] = set()
        """The new nodes above which frames are left out."""
        self.spots: set[int] = set()
        self._kind = cache(lambda index: self._kind_of(tables.frames[index]))
        self._package = cache(lambda index: package_of(tables.frames[index].file))
        self._is_wrapper = cache(lambda index: _is_wrapper(tables.frames[index]))
        self.leaves = self._fold(leaves)
        """The new node of each old leaf."""
        self.tables = evolve(
            tables, node_parent=self._builder.node_parent, node_frame=self._builder.node_frame
        )
        del self._builder

    def _kind_of(self, frame: Frame) -> _Kind:
        if frame.kind is FrameKind.NOTE:
            return _Kind.NOTE
        if frame.named and frame in self._own:
            return _Kind.OWN
        if frame.kind is not FrameKind.NATIVE:
            return _Kind.PYTHON if frame.kind is FrameKind.PYTHON else _Kind.KERNEL
        if is_system(frame):
            return _Kind.SYSTEM
        if frame.interpreter and not frame.named:
            return _Kind.SILENT
        return _Kind.OBSCURE if frame.interpreter or not frame.named else _Kind.NATIVE

    def _fold(self, leaves: Collection[int]) -> dict[int, int]:
        old, add, own = self._old, self._builder.node, _Kind.OWN
        parents, indexes = old.node_parent, old.node_frame
        shown = old.per_node(ROOT)
        runs: dict[int, _Run] = {}
        spinning: set[int] = set()
        for node in old.nodes_under(leaves):
            parent, index = parents[node], indexes[node]
            kind, above = self._kind(index), shown[parent]
            if parent in spinning:
                spinning.add(node)
            elif kind is own and parent not in runs:
                above = add(above, index)
            elif kind is own or kind is _Kind.NOTE:
                run = runs.get(parent, _NEW)
                above = self._closed(above, _Run(run.call) if kind is own else run, node)
                if kind is not own:
                    runs[node] = (
                        _NEW if run == _NEW and old.frames[index] not in MARKERS else _AFTER_NOTE
                    )
                    spinning.update([node] * (old.frames[index] == SPINNING))
            elif kind is _Kind.SILENT and (above != ROOT or parent in runs):
                runs[node] = runs.get(parent, _NEW)
            else:
                run = self._extended(runs.get(parent, _NEW), node, kind)
                # A thread's first function is the one to know it by, whatever its name.
                is_first = parent == ROOT and kind is _Kind.PYTHON
                runs[node] = run._replace(may_yield=False) if is_first else run
            shown[node] = above
        return {
            leaf: self._closed(shown[leaf], runs[leaf]) if leaf in runs else shown[leaf]
            for leaf in leaves
        }

    def _extended(self, run: _Run, node: int, kind: _Kind) -> _Run:
        call, may_yield, package, python, native, system, kernel, has_no_call = run
        indexes = self._old.node_frame
        index = indexes[node]
        if call == ROOT and not has_no_call:
            call, may_yield = node, self._is_wrapper(index)
        elif may_yield and not self._is_wrapper(index):
            is_alike = (kind is _Kind.PYTHON) == (self._kind(indexes[call]) is _Kind.PYTHON)
            if is_alike and kind in (_Kind.PYTHON, _Kind.NATIVE):
                call, may_yield, package = node, False, ROOT
        if kind is _Kind.PYTHON:
            if python != ROOT and self._package(index) != self._package(indexes[python]):
                package = node
            python, native, system = node, ROOT, ROOT
        elif kind is _Kind.KERNEL:
            kernel = node
        elif kind is _Kind.SYSTEM:
            system = node if system == ROOT else system
        elif kind is _Kind.NATIVE or native == ROOT or self._kind(indexes[native]) is kind:
            native, system = node, ROOT
        return _Run(call, may_yield, package, python, native, system, kernel, has_no_call)

    def _closed(self, above: int, run: _Run, then: int = ROOT) -> int:
        """The new node that a run leads to, and after it the old node `then`."""
        builder, old = self._builder, self._old
        spots = {run.package, run.python, run.native, run.system, run.kernel} - {run.call}
        for node in sorted({run.call, then, *spots} - {ROOT}):
            is_inside = node in spots or (
                node == then and run != _NEW and self._kind(old.node_frame[node]) is _Kind.NOTE
            )
            parent = old.node_parent[node]
            is_direct = parent == ROOT or (
                above != ROOT and builder.node_frame[above] == old.node_frame[parent]
            )
            above = builder.node(above, old.node_frame[node])
            if is_inside:
                self.spots.add(above)
            if not is_direct:
                self.indirect.add(above)
        return above


def _is_wrapper(frame: Frame) -> bool:
    if frame.kind is FrameKind.PYTHON:
        return bool(_PYTHON_WRAPPER.match(frame.name))
    return not frame.named or bool(_NATIVE_WRAPPER.match(frame.name))
