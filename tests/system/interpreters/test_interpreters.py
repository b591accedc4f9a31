"""Interpreters that are out of the ordinary."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from helpers.compiling import rebuild
from helpers.machine import tool
from helpers.samples import codes, names, samples_in, share
from helpers.tolerances import about

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


@pytest.mark.core
@pytest.mark.skipif(not FREE_THREADED, reason="needs a free-threaded build")
def test_a_free_threaded_build_keeps_the_gil_off_and_each_thread_has_its_lines(run):
    setup = """
        def work(together):
            together.wait()
            burn(0.1)
            burn(0.2)
        together = threading.Barrier(4)
        threads = [threading.Thread(target=work, args=[together]) for _ in range(4)]
        """
    body = """
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        hand_over(gil=sys._is_gil_enabled(), first=work.__code__.co_firstlineno)
        """
    result = run.record(body, setup=setup)
    assert (result.gil, result.stderr) == (False, "")
    samples = samples_in(result.profile, "burn")
    assert len({sample.tid for sample in samples}) == 4
    assert share(samples, lambda sample: sample.complete) >= 0.99
    seconds = {2: 0, 3: 0}
    for sample in samples:
        (line,) = (frame.line for frame in sample.stack if frame.name == "work")
        seconds[line - result.first] += sample.weight_ns / 1e9
    assert seconds == {2: about(0.4, pieces=4), 3: about(0.8, pieces=4)}


@pytest.mark.core
def test_subinterpreters_come_and_go_and_their_time_is_kept(run):
    setup = '''
        if sys.version_info >= (3, 13):
            import _interpreters as interpreters
        else:
            import _xxsubinterpreters as interpreters
        BURN = """if True:
            import time
            def burn_sub(end):
                while time.thread_time() < end:
                    for _ in range(2000): pass
            burn_sub(time.thread_time() + 0.3)
            """
        def in_new_interpreter(source):
            interpreter = interpreters.create()
            assert interpreters.run_string(interpreter, source) is None
            interpreters.destroy(interpreter)
        def host():
            in_new_interpreter(BURN)
            hand_over(host_seconds=time.thread_time())
        def make_many():
            for _ in range(int(os.environ.get("TEST_SUBINTERPRETERS", 10))):
                in_new_interpreter("sum(i for i in range(10000))")
        threads = [threading.Thread(target=f, name=f.__name__) for f in (host, make_many)]
        # Before 3.12 they share a GIL that none can ask another to give up.
        at_once = sys.version_info >= (3, 12)
        '''
    body = """
        for thread in threads:
            thread.start()
            at_once or thread.join()
        burn_a(0.2)
        for thread in threads: thread.join()
        """
    result = run.record(body, setup=setup)
    profile = result.profile
    assert result.stderr == ""
    assert profile.total_seconds("burn_a") == about(0.2)
    hosted = [sample for sample in profile.samples if sample.thread_name == "host"]
    assert sum(sample.weight_ns for sample in hosted) / 1e9 == about(result.host_seconds)
    if sys.version_info >= (3, 12):
        assert profile.total_seconds("burn_sub") == about(0.3)
    else:
        assert profile.total_seconds("in_new_interpreter") > 0.3


MOVED_MEMBERS = {
    "thread state": "    PyInterpreterState *interp;",
    "frame": "    struct _PyInterpreterFrame *previous;",
    "code": "    PyObject *co_filename;",
}


@pytest.mark.parametrize("member", MOVED_MEMBERS.values(), ids=MOVED_MEMBERS)
def test_an_extension_built_for_another_layout_gives_native_frames_alone(run, tmp_path, member):
    headers = shutil.copytree(sysconfig.get_path("include"), tmp_path / "include")
    for header in headers.rglob("*.h"):
        text = header.read_text(encoding="utf-8")
        header.write_text(text.replace(member, f"void *added; {member}"), encoding="utf-8")
    path = rebuild(tmp_path, CFLAGS=f"-O0 -I{headers}")
    profile = run.record("helper().c_outer(100); burn_a(0.05)", PYTHONPATH=path).profile
    assert "python-frames-unreadable" in codes(profile)
    assert profile.total_seconds("c_leaf") == about(0.1)
    assert not any(names(sample, "python") or sample.complete for sample in profile.samples)


LAUNCHER = """
    #include <dlfcn.h>
    #include <stdlib.h>
    int main(int count, char **arguments) {
        void *library = dlopen(getenv("TEST_LIBPYTHON"), RTLD_NOW | RTLD_GLOBAL);
        return ((int (*)(int, char **))dlsym(library, "Py_BytesMain"))(count - 1, arguments + 1);
    }
    """


@pytest.mark.parametrize("preloaded", [False, True])
def test_a_program_that_loads_libpython_itself_is_recorded(run, tmp_path, preloaded):
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so"
    library = Path(sysconfig.get_config_var("LIBDIR"), name)
    if not library.exists():
        pytest.skip("this interpreter has no shared library")
    launcher = tmp_path / "launcher"
    tool("cc", "-xc", "-", "-o", launcher, "-ldl", input=LAUNCHER)
    profile = run.record(
        "library = helper(); library.start_worker(50, 0); library.run_workers(); burn_a(0.1)",
        prefix=[launcher],
        TEST_LIBPYTHON=library,
        LD_PRELOAD=library if preloaded else "",
    ).profile
    assert profile.total_seconds("native_worker") == about(0.05)
    if "python-frames-unreadable" in codes(profile):
        assert sys.version_info >= (3, 15)
        assert not preloaded
    else:
        assert profile.total_seconds("burn_a") == about(0.1)
