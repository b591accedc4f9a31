"""From 3.15 on, a shared libpython keeps the thread state where a handler cannot simply ask.

conda-forge's interpreters are static, so a small library with such a variable stands in for one.
"""

import platform
import sys
import sysconfig

import pytest
from helpers.compiling import compile_library, compile_program
from helpers.machine import tool
from helpers.paths import NATIVE

pytestmark = [
    pytest.mark.core,
    pytest.mark.skipif(
        sys.version_info < (3, 15) or platform.libc_ver()[0] != "glibc",
        reason="the interpreter's own function is safe here",
    ),
]
LIBPYTHON = """
    __thread void *others[1000], *state;
    const char *Py_GetCopyright(void) { return "a stand-in"; }
    void *PyGILState_GetThisThreadState(void) { return state; }
    """
USER = """
    #include "capture/own_state.c"
    extern __thread void *state;
    static void *check(void *value) {
        bool had_none = !pc_own_state();
        state = value;
        return had_none && pc_own_state() == value ? value : NULL;
    }
    const char *outcome(void) {
        pthread_t thread;
        void *found;
        state = &thread;
        if (!pc_own_state_locate())
            return "refused";
        pthread_create(&thread, NULL, check, &found);
        pthread_join(thread, &found);
        return found && pc_own_state() == &thread ? "found" : "wrong";
    }
    """
MAIN = """
    #include <dlfcn.h>
    #include <stdio.h>
    int main(int count, char **arguments) {
        puts(((char *(*)(void))dlsym(dlopen(arguments[1], RTLD_NOW), "outcome"))());
    }
    """


@pytest.mark.parametrize(("at_start", "outcome"), [(True, "found"), (False, "refused")])
def test_the_state_is_read_directly_or_not_at_all(tmp_path, at_start, outcome):
    for name, text in {"python.c": LIBPYTHON, "user.c": USER, "main.c": MAIN}.items():
        (tmp_path / name).write_text(text)
    python = compile_library(tmp_path / "python.so", tmp_path / "python.c")
    flags = ["-iquote", NATIVE, "-I", sysconfig.get_path("include"), python, "-ldl"]
    user = compile_library(tmp_path / "user.so", tmp_path / "user.c", flags=flags)
    linked = ["-Wl,--no-as-needed", python] if at_start else []
    main = compile_program(tmp_path / "main", tmp_path / "main.c", flags=[*linked, "-ldl"])
    assert tool(main, user).strip() == outcome
