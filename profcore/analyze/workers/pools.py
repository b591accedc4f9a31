"""What a stack says of a thread pool: whose it is, and whether it works or spins."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from profcore.model.tables import ROOT, TablesBuilder
from profcore.model.values import Frame, FrameKind

_RUNTIME = re.compile(
    r"lib(c|m|pthread|dl|rt|stdc\+\+|c\+\+|gcc_s|ffi|jemalloc|tcmalloc\w*|mimalloc)[.-]"
    r"|ld-|\[?vdso|linux-vdso"
)
_OPENMP = re.compile(r"lib(gomp|omp|iomp5)[.-]")
_OPENBLAS = re.compile(r"lib\w*openblas")
_SPINS = re.compile(
    r"""
    gomp_(team_)?barrier_wait | gomp_\w+_slow | do_(spin|wait)\b
    | .*(__kmp_(\w*barrier|wait|yield|now_nsec|hardware_timestamp)|kmp_flag\w*<.*>::wait)
    | blas_thread_server | exec_blas_async_wait
    | <?rayon_core::(registry::WorkerThread>?::(wait_until_cold|find_work)|sleep::)
    | <?crossbeam_(deque::deque::\w+<rayon_core::job::JobRef>>?::steal|epoch::)
    | \w*moodycamel::LightweightSemaphore::wait
    """,
    re.VERBOSE,
)
_HANDS_OUT_JOBS = re.compile(r"rayon_core::|arrow::internal::|duckdb::TaskScheduler::")


def library_of(frame: Frame) -> str | None:
    """None for all but native code, and for the interpreter and the runtimes of C and C++."""
    if frame.kind is not FrameKind.NATIVE or frame.interpreter or not frame.library:
        return None
    return None if _RUNTIME.match(frame.library.rpartition("/")[2]) else frame.library


class Shape(NamedTuple):
    """Of a stack."""

    python: int = ROOT
    """The node of its innermost Python frame."""
    first: str | None = None
    """The library of the thread's first function. It is empty if that is the interpreter's."""
    called: frozenset[str] = frozenset()
    """The libraries below its innermost Python frame."""
    function: str | None = None
    """The innermost that is not a runtime's."""
    spins: bool = False
    is_in_a_job: bool = False
    """Whether a known pool has called the rest."""


class Shapes:
    def __init__(self, builder: TablesBuilder) -> None:
        self._builder = builder
        self._known = {ROOT: Shape()}
        self._library = cache(lambda index: library_of(builder.frames[index]))
        self._is_named_spin = cache(lambda name: bool(_SPINS.match(name)))
        self._is_pool = cache(lambda name: bool(_HANDS_OUT_JOBS.search(name)))

    def __getitem__(self, node: int) -> Shape:
        known, parents, path = self._known, self._builder.node_parent, []
        while node not in known:
            path.append(node)
            node = parents[node]
        shape = known[node]
        for node in reversed(path):
            shape = known[node] = self._extended(shape, node)
        return shape

    def _extended(self, above: Shape, node: int) -> Shape:
        index = self._builder.node_frame[node]
        frame, library = self._builder.frames[index], self._library(index)
        if frame.inlined:  # What is known of pools goes by the functions that hold the code.
            return above
        python, first, called, _, _, is_in_a_job = above
        if frame.kind is FrameKind.PYTHON:
            return Shape(node, first or "", frozenset(), frame.name, False, is_in_a_job)
        if frame.interpreter:
            return Shape(python, first or "", called, frame.name, False, is_in_a_job)
        if not library:
            yields = "sched_yield" in frame.name and bool(self._caller_library(node))
            is_generated = frame.kind is FrameKind.NATIVE and not frame.library
            return above._replace(spins=yields) if yields or is_generated else above
        name = library.rpartition("/")[2]
        return Shape(
            python,
            library if first is None else first,
            called if library in called else called | {library},
            frame.name,
            self._is_named_spin(frame.name) if frame.named else self._spins(above, node, name),
            is_in_a_job or self._is_pool(frame.name) or bool(_OPENMP.match(name)),
        )

    def _caller_library(self, node: int) -> str | None:
        parent = self._builder.node_parent[node]
        return None if parent == ROOT else self._library(self._builder.node_frame[parent])

    def _spins(self, above: Shape, node: int, file_name: str) -> bool:
        """For stripped code. All that OpenMP calls within itself for long is its barriers, and
        OpenBLAS's threads wait in their first function."""
        if _OPENMP.match(file_name):
            return self._caller_library(node) == self._library(self._builder.node_frame[node])
        return above.first is None and bool(_OPENBLAS.match(file_name))
