"""What the compiled signal handler can reach, by its machine code."""

import re
import subprocess
import sys
from collections import defaultdict

import pytest
from helpers.compiling import compile_library
from helpers.machine import require

from profcore.record import native

# The walk calls the second through a pointer, which a listing does not always name.
ENTRIES = ["pc_handle_signal", "pc_read_in_handler"]
SAFE = {
    *("__errno_location", "__stack_chk_fail", "clock_gettime", "pthread_self", "syscall"),
    *("memcpy", "memmove", "memset", "pthread_getspecific"),
}
if sys.version_info < (3, 15):
    SAFE.add("PyGILState_GetThisThreadState")  # It is pthread_getspecific.


def imports_reached(library, entries):
    """Follows calls, jumps and taken addresses. Static functions of one name count as one."""
    listing = subprocess.check_output([require("objdump"), "-d", library], text=True)
    mentions = defaultdict(set)
    for line in listing.splitlines():
        if start := re.fullmatch(r"[0-9a-f]+ <(.+)>:", line):
            mentioned = mentions[start[1]]
        elif (target := re.search(r"<([^>+]+)>$", line)) and "adrp" not in line:
            mentioned.add(target[1])
    assert set(entries) <= set(mentions)
    reached = list(entries)
    for name in reached:
        if "@" not in name:
            reached += mentions[name].difference(reached)
    return {name.partition("@")[0] for name in reached if "@" in name}


@pytest.mark.core
def test_the_handler_calls_only_safe_functions():
    reached = imports_reached(native._core.__file__, ENTRIES)
    assert "clock_gettime" in reached
    assert reached <= SAFE


@pytest.mark.core
def test_no_call_is_bound_lazily():
    tags = subprocess.check_output([require("readelf"), "-d", native._core.__file__], text=True)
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
    assert imports_reached(library, ["handle"]) == {"malloc"}
