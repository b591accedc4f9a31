"""Folds away the frames that only get a call from one place to another.

Always folded: start-up code, thread bootstrap, runpy, the import machinery, and what a worker of
`multiprocessing` inherits. A sequence of the interpreter's own frames, or of a foreign-function
layer, is folded when it leads to Python code or into another library. When it ends the stack, or
ends in the C library or the kernel, it is the work itself, such as a sort, and its first and last
telling frames stay. Of the C library, only the function that was called stays.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import cache

from attrs import evolve

from profcore.model.tables import ROOT, Tables, TablesBuilder
from profcore.model.values import Frame, FrameKind
from profcore.model.workers import MARKERS, SPINNING

_MAX_WORK_FRAMES = 3
_BEFORE_A_THREAD = (*MARKERS, SPINNING)

_MACHINERY_FILE = re.compile(
    r"<frozen (importlib\._bootstrap\w*|zipimport|runpy)>$"
    r"|.*/python3[.\dt]*/(runpy|importlib/(__init__|_bootstrap\w*))\.py$"
)
_THREAD_BOOTSTRAP = {"Thread._bootstrap", "Thread._bootstrap_inner", "Thread.run"}
_SYSTEM_LIBRARY = re.compile(r"(lib(c|m|pthread|dl|rt)[.-]|ld-|\[?vdso|linux-vdso)")
_FOREIGN_CALL_LIBRARY = re.compile(r"libffi[.-]|_ctypes\.|_cffi_backend\.|_asyncio\.")
# What an exported function of the C library may jump to, and so leave no frame of its own.
_SYSTEM_INTERNALS = re.compile(r"_*(GI_+)?(futex_|lll_|(internal_)?syscall_cancel)")

# These go by CPython's ways of naming, as each release has new helpers. Its shared functions begin
# with `Py` or `_Py` and a family. All of them only pass a call on, but for a few families.
_SHARED_FUNCTION = re.compile(r"_?Py_?[A-Z]")
_WORKING_FAMILY = re.compile(
    r"""
    _?Py_?(Dict|List|Tuple|Set|FrozenSet|Unicode|Bytes|ByteArray|Complex|Hash|Codec
        |(Long|Float)_(?!New|From|As)|Marshal|Parser|Pegen|Tokenizer|AST|Symtable|Compile
        |GC|Err|Thread_acquire|Mutex|Event|Semaphore|ParkingLot|OS
        |Eval_(RestoreThread|AcquireLock)|Sequence_|Object_(Repr|Str|Format))
    (?!Main|.*StackRef)
    """,
    re.VERBOSE,
)
# The functions behind methods and operators have lower-case names, as do these.
_CALL_MACHINERY = re.compile(
    r"""
    (\w*_)?((vector|va|fast|do)?call|CALL|trampoline|frame|descr_[gs]et)(_|\b)
    | slot_ | pymain_ | pyrun_ | run_(mod|eval_code_obj) | builtin_(exec|__import__)
    | binary_i?op | ternary_op | do_richcompare | gen_(send|iternext) | pymalloc_
    | (thread_run|pythread_wrapper|main|_start)\b | .*@plt$
    """,
    re.VERBOSE,
)
_PYTHON_HEADER = re.compile(r".*/include/python3[.\w]*/")


class _Role(Enum):
    SHOWN = auto()
    HIDDEN = auto()
    SYSTEM = auto()
    """The C library, which works on behalf of its caller, as does the kernel."""
    SYSTEM_INTERNAL = auto()
    KERNEL = auto()
    FOREIGN_CALL = auto()
    GLUE = auto()
    INTERPRETER_WORK = auto()
    INTERPRETER_UNNAMED = auto()
    BIRTH = auto()
    """Only a new process runs it. All frames above it are copies of its parent's."""


_C_LIBRARY = (_Role.SYSTEM, _Role.SYSTEM_INTERNAL)

_Pending = tuple[tuple[int, ...], tuple[int, ...]]
"""Frames that depend on what follows: work, and the latest without a name, to stand in for it."""
_NOTHING: _Pending = (), ()


def fold_stacks(tables: Tables, leaves: Iterable[int], builder: TablesBuilder) -> Sequence[int]:
    """At the index of each leaf, the node in `builder` of its folded stack, which is never empty.

    The new nodes hold indexes into `tables.frames`, not into the builder's frames.
    """
    leaves = leaves if isinstance(leaves, set) else set(leaves)
    frames, parents, indexes, add = (
        tables.frames,
        tables.node_parent,
        tables.node_frame,
        builder.node,
    )
    role_of = cache(lambda index: _role(frames[index]))
    plain = _Role.SHOWN  # A member of an Enum is slow to look up.

    def extended(node: int, more: Iterable[int]) -> int:
        for index in more:
            node = add(node, index)
        return node

    notes = {i for i, f in enumerate(frames) if f.kind is FrameKind.NOTE and f in _BEFORE_A_THREAD}

    def is_start(node: int) -> bool:
        """Whether a thread's own stack begins below it."""
        return node == ROOT or builder.node_frame[node] in notes

    def is_in_c_library(node: int) -> bool:
        return node != ROOT and role_of(indexes[node]) in _C_LIBRARY

    # For each node, the part of its stack that is surely shown, and the rest.
    shown = tables.per_node(ROOT)
    pending: dict[int, _Pending] = {}
    for node in tables.nodes_under(leaves):
        index, above = indexes[node], shown[parents[node]]
        role = role_of(index)
        if role is plain:
            shown[node] = add(above, index)
            continue
        rest = pending.get(parents[node], _NOTHING)
        work = rest[0]
        if role is _Role.GLUE or role is _Role.SYSTEM_INTERNAL:
            pass
        elif role is _Role.INTERPRETER_WORK:
            # `list_sort` only checks the arguments of `list_sort_impl`: one of them says it all.
            name = frames[index].name.removesuffix("_impl")
            if all(frames[kept].name != name for kept in work):
                rest = (*work[: _MAX_WORK_FRAMES - 1], index), ()
        elif role is _Role.INTERPRETER_UNNAMED:
            rest = work, (index,)
        elif role is _Role.FOREIGN_CALL:
            rest = (), (index,)
        elif role is _Role.HIDDEN:
            rest = _NOTHING
        elif role is _Role.BIRTH:
            above, rest = ROOT, _NOTHING
        elif role is _Role.SYSTEM and is_in_c_library(parents[node]):
            pass
        elif work or role is _Role.KERNEL or not is_start(above):
            above, rest = add(extended(above, work), index), _NOTHING
        shown[node] = above
        if rest is not _NOTHING:
            pending[node] = rest
    for leaf in sorted(leaves.intersection(pending)):
        work, unnamed = pending[leaf]
        shown[leaf] = extended(shown[leaf], work or unnamed)
    for leaf in leaves:
        if shown[leaf] == ROOT:
            shown[leaf] = add(ROOT, indexes[leaf])
    return shown


def folded(tables: Tables, leaves: Iterable[int]) -> tuple[Tables, Sequence[int]]:
    """Tables with the stacks that a report shows, and the new node of each of `leaves`.

    Their samples are left as they are, and do not fit those stacks.
    """
    builder = TablesBuilder()
    nodes = fold_stacks(tables, leaves, builder)
    return evolve(tables, node_parent=builder.node_parent, node_frame=builder.node_frame), nodes


def is_detail(frame: Frame) -> bool:
    """Whether it is native code that few readers know: the runtime's own, or without a name."""
    return frame.kind is FrameKind.NATIVE and (not frame.named or _role(frame) is not _Role.SHOWN)


def is_system(frame: Frame) -> bool:
    return _role(frame) in (_Role.SYSTEM, _Role.KERNEL)


def _role(frame: Frame) -> _Role:
    if frame.kind is FrameKind.PYTHON:
        file = frame.file or ""
        if frame.name == "BaseProcess._bootstrap" and file.endswith("/process.py"):
            return _Role.BIRTH
        bootstrap = frame.name in _THREAD_BOOTSTRAP and file.endswith("/threading.py")
        return _Role.HIDDEN if bootstrap or _MACHINERY_FILE.match(file) else _Role.SHOWN
    if frame.kind is FrameKind.KERNEL:
        return _Role.KERNEL
    if frame.kind is FrameKind.NOTE:
        return _Role.SHOWN
    if frame.interpreter:
        if not frame.named:
            return _Role.INTERPRETER_UNNAMED
        return _Role.GLUE if frame.inlined or _is_glue(frame.name) else _Role.INTERPRETER_WORK
    if frame.inlined and _PYTHON_HEADER.match(frame.file or ""):
        return _Role.GLUE
    library = (frame.library or "").rpartition("/")[2]
    if frame.name == "_start":
        return _Role.HIDDEN
    if _FOREIGN_CALL_LIBRARY.match(library):
        return _Role.GLUE if frame.inlined else _Role.FOREIGN_CALL
    if not _SYSTEM_LIBRARY.match(library):
        return _Role.SHOWN
    return _Role.SYSTEM_INTERNAL if _SYSTEM_INTERNALS.match(frame.name) else _Role.SYSTEM


def _is_glue(name: str) -> bool:
    if _SHARED_FUNCTION.match(name):
        return not _WORKING_FAMILY.match(name)
    return bool(_CALL_MACHINERY.match(name))
