"""What the compiled signal handler can reach, by its machine code."""

import sys

import pytest
from helpers.call_graph import HANDLER, reached_from
from helpers.compiling import compile_library
from helpers.machine import tool

from profcore import native

SAFE = {
    *("__errno_location", "__stack_chk_fail", "clock_gettime", "pthread_self", "syscall"),
    *("memcpy", "memmove", "memset", "pthread_getspecific"),
    "_PyRuntime",  # It is data.
}
if sys.version_info < (3, 15):
    SAFE.add("PyGILState_GetThisThreadState")  # It is pthread_getspecific.


@pytest.mark.core
def test_the_handler_calls_only_safe_functions():
    _, reached = reached_from(native._core.__file__, HANDLER)
    assert "clock_gettime" in reached
    assert reached <= SAFE


@pytest.mark.core
def test_no_call_is_bound_lazily():
    tags = tool("readelf", "-d", native._core.__file__)
    assert "BIND_NOW" in tags


def test_the_check_sees_an_allocation_behind_other_calls(tmp_path):
    source = tmp_path / "handler.c"
    source.write_text("""
        #include <stdio.h>
        #include <stdlib.h>
        __attribute__((noinline)) static void *inner(void) { return malloc(1); }
        __attribute__((noinline)) static int outer(void) { return (long)inner() & 16; }
        int handle(void) { return outer(); }
        void elsewhere(void) { puts(""); }
        """)
    library = compile_library(tmp_path / "handler.so", source)
    assert reached_from(library, "handle")[1] == {"malloc"}
