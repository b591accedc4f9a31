"""What the program could see of profcore's own housekeeping."""

import pytest
from helpers.compiling import compile_library
from helpers.tolerances import about

SETENV = """
#define _GNU_SOURCE
#include <dlfcn.h>
int changes;
int setenv(const char *name, const char *value, int replace) {
    changes++;
    int (*real)(const char *, const char *, int) = dlsym(RTLD_NEXT, "setenv");
    return real(name, value, replace);
}
int unsetenv(const char *name) {
    changes++;
    return ((int (*)(const char *))dlsym(RTLD_NEXT, "unsetenv"))(name);
}
"""


def test_the_collector_is_woken_without_renaming_a_thread(run):
    result = run.record(
        """
        assert library.forbid(b"prctl", 0) == 0  # From here on, that call kills.
        for depth in range(800, 900, 5):  # Copies of these fill the ring.
            library.c_deep(depth, 5)
        profcore.snapshot().windows
        """,
        setup="library = helper()",
        options="rate=10_000",
    )
    assert result.profile.total_seconds("c_deep") == about(0.1, 20)


@pytest.mark.core
def test_no_window_calls_setenv_and_children_still_find_the_run(run):
    (run.folder / "setenv.c").write_text(SETENV)
    library = compile_library(run.folder / "libsetenv.so", run.folder / "setenv.c")
    result = run(
        """
        import ctypes
        from profcore.integrations.gate import opened_gate
        libc = ctypes.CDLL(None)
        libc.getenv.restype = ctypes.c_char_p
        del os.environ["LD_PRELOAD"]  # The shell may have another C library.
        changes = ctypes.c_int.in_dll(libc, "changes")
        before = changes.value
        for _ in range(3):
            with profcore.profile(enabled=True) as session, opened_gate():
                os.system(f"{sys.executable} -c 'import work; work.burn_child(0.1)'")
                assert libc.getenv(b"PROFCORE_RUN").decode() == os.environ["PROFCORE_RUN"]
        hand_over(profile=session.profile)
        profcore.shutdown()
        hand_over(changes=changes.value - before, left=libc.getenv(b"PROFCORE_RUN"))
        os.environ["OWN"] = "1"
        hand_over(counted=changes.value - before, own=libc.getenv(b"OWN"))
        """,
        LD_PRELOAD=library,
    )
    assert (result.changes, result.left, result.counted, result.own) == (0, None, 1, b"1")
    assert result.profile.total_seconds("burn_child") == about(0.1)
