"""Folding goes by rules, which hold for names that no release has yet."""

import pytest
from attrs import evolve
from helpers.made import Maker, native

from profcore.model.values import Frame, FrameKind
from profcore.views.stacks import Stacks


def cpython(name, **fields):
    return evolve(native(name, "/usr/bin/python3", interpreter=True), **fields)


def libc(*names):
    return [native(name, "/usr/lib/libc.so.6") for name in names]


def folded(*stack):
    stacks = Stacks(Maker().add(list(stack)).tables(), plumbing=False)
    (leaf,) = stacks.leaves([0])
    return " ".join(stacks.frames[index].name for index in stacks.path(leaf))


@pytest.mark.parametrize(
    "helper",
    [
        "_Py_VectorCallInstrumentation_StackRefSteal",
        "_PyEvalFrameClearAndPop",
        "_PyTuple_FromStackRefStealOnSuccess",
        "_TAIL_CALL_STORE_FAST.llvm.123",
        "_PyJIT_Entry",
        "_PyInvented_Dispatch",
        "invented_vectorcall_helper",
    ],
)
def test_a_helper_is_folded(helper):
    assert folded("f", cpython(helper), cpython("list_sort")) == "f list_sort"


@pytest.mark.parametrize(
    "work", ["PyUnicode_Format", "_PyDict_Invented", "_Py_dg_dtoa", "calloc_x"]
)
def test_work_stays(work):
    assert folded("f", cpython("PyObject_Call"), cpython(work)) == f"f {work}"


def test_the_c_library_shows_the_function_that_was_called():
    kernel = Frame(FrameKind.KERNEL, "vfs_read")
    assert folded("f", *libc("read", "invented", "invented_arch"), kernel) == "f read vfs_read"
    callback = [*libc("qsort", "msort"), native("compare"), *libc("strcmp")]
    assert folded("f", *callback) == "f qsort compare strcmp"
    jumped_to = libc("__syscall_cancel", "invented")
    assert folded("f", cpython("os_pause"), *jumped_to) == "f os_pause"


def test_only_the_runtimes_inlined_functions_are_folded():
    inner = cpython("binarysort", inlined=True)
    assert folded("f", cpython("list_sort"), inner) == "f list_sort"
    ffi = native("ffi_call", "/lib/libffi.so.8")
    assert folded("f", ffi, evolve(ffi, name="classify", inlined=True)) == "f ffi_call"
    stage = evolve(native("stage"), inlined=True, file="/src/stage.c")
    macro = evolve(native("Py_DECREF"), inlined=True, file="/usr/include/python3.14t/refcount.h")
    assert folded("f", native("run"), stage, macro) == "f run stage"
