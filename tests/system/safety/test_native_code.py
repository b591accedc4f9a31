"""Native code that holds the locks which a careless signal handler would take."""

import os
import sysconfig

import pytest
from helpers.compiling import compile_library
from helpers.machine import tool
from helpers.samples import names, samples_in, share
from helpers.tolerances import about

from profcore import load

CALLER = """
import callee

cdef double relay(object callback):
    return callee.receive(callback) + 1

def enter(callback):
    return relay(callback) + 1
"""
CALLEE = """
cdef extern from *:
    "static volatile double sink;"
    double sink

cdef double crunch(long rounds) noexcept nogil:
    global sink
    cdef long i
    for i in range(rounds):
        sink += i
    return sink

def receive(callback):
    cdef double total
    with nogil:
        total = crunch(1_000_000)
    callback()
    return total
"""
GO_LIBRARY = """
package main

import "C"
import ("runtime"; "time")

//export CollectBesideLoops
func CollectBesideLoops(milliseconds C.int) C.int {
    runtime.GOMAXPROCS(2)
    go func() { for {} }() // A collection can stop this only by SIGURG.
    collections := 0
    end := time.Now().Add(time.Duration(milliseconds) * time.Millisecond)
    for ; time.Now().Before(end) || collections < 3; collections++ {
        runtime.GC()
    }
    return C.int(collections)
}

func main() {}
"""


def test_exceptions_backtraces_and_the_loaders_list_survive_sampling_and_forks(run):
    result = run.record(
        """
        with ThreadPoolExecutor(4) as pool:
            futures = [pool.submit(library.use_the_unwinder, 300) for _ in range(4)]
            while not all(future.done() for future in futures):
                if not (child := os.fork()):
                    burn(0.005)
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
                time.sleep(0.05)
        hand_over(missed=[future.result() for future in futures])
        """,
        setup="from concurrent.futures import ThreadPoolExecutor; library = host()",
        options="rate=10_000",
    )
    assert result.missed == [0] * 4
    # While an exception lands, the stack belongs to no one caller.
    assert result.profile.total_seconds("use_the_unwinder") > 1.0


@pytest.mark.core
@pytest.mark.parametrize("leave", ["os._exit", "sys.exit"])
def test_a_child_that_inherits_the_loaders_lock_does_not_hang(run, leave):
    source = f"""
        import signal
        hold = host().hold_the_loaders_list
        (is_held, held), (release, releases) = os.pipe(), os.pipe()
        with profcore.profile():
            threading.Thread(target=hold, args=[held, release]).start()
            os.read(is_held, 1)
            if not (child := os.fork()):
                signal.alarm(30)
                with profcore.profile("a b", output="{{name}}.profcore"):
                    burn_a(0.1)
                {leave}(0)
            status = os.waitpid(child, 0)[1]
            os.write(releases, b"x")
        print(status)
        """
    assert run(source, PROFCORE="1", PROFCORE_OUTPUT="run.profcore").stdout == "0\n"
    assert [load(path).total_seconds("burn_a") for path in run.cwd.iterdir()] == [about(0.1)] * 2


def test_fresh_threads_in_one_heap_survive_windows_that_come_and_go(run):
    result = run(
        """
        library, done, profiles = host(), threading.Event(), []
        def work():
            for _ in range(30):
                library.use_the_heap_on_fresh_threads()
            done.set()
        threading.Thread(target=work).start()
        while not done.is_set():
            # Another rate has every timer made anew.
            with profcore.profile(enabled=True, rate=10_000 - len(profiles) % 2) as session:
                time.sleep(0.01)
            profiles.append(session.profile)
        hand_over(profile=profcore.merge(profiles))
        """,
        MALLOC_ARENA_MAX=1,
    )
    in_heap = samples_in(result.profile, "use_the_heap")
    assert any("malloc" in name for sample in in_heap for name in names(sample))


def test_cython_functions_stand_in_call_order(run):
    for name, source in (("caller", CALLER), ("callee", CALLEE)):
        (run.cwd / f"{name}.pyx").write_text(source)
        run.python("-m", "cython", "-3", f"{name}.pyx")
        flags = ["-Og", "-fno-inline", f"-I{sysconfig.get_path('include')}"]
        compile_library(run.cwd / f"{name}.so", run.cwd / f"{name}.c", flags=flags)
    profile = run.record(
        """
        end = time.thread_time() + 0.6
        while time.thread_time() < end:
            caller.enter(called_back)
        """,
        setup="""
        sys.path.insert(0, ".")
        import caller
        def called_back():
            burn(0.002)
        """,
    ).profile

    def has_in_order(sample, *parts):
        rest = iter(names(sample))
        return all(any(part in name for name in rest) for part in parts)

    assert share(list(profile.samples), lambda sample: sample.complete) > 0.99
    for leaf in ("crunch", "called_back"):
        samples = [sample for sample in profile.samples if has_in_order(sample, leaf)]
        order = ("<module>", "enter", "relay", "receive", leaf)
        assert len(samples) > 10
        assert all(has_in_order(sample, *order) for sample in samples)


@pytest.fixture(scope="module")
def go_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    (folder / "loops.go").write_text(GO_LIBRARY)
    words = ["build", "-buildmode=c-shared", "-o", "libloops.so", "loops.go"]
    tool("go", *words, cwd=folder, env=os.environ | {"GOPROXY": "off"})
    return folder / "libloops.so"


def test_a_go_library_keeps_its_preemption_signal(run, go_library):
    load = f"go = ctypes.CDLL({str(go_library)!r})"
    for before, during in ((load, "pass"), ("pass", load)):
        result = run.record(
            f"""
            burn(0.02)
            {during}
            hand_over(collections=go.CollectBesideLoops(200))
            burn_a(0.2)
            """,
            setup=f"import ctypes; {before}",
            options="rate=5000",
        )
        assert result.collections >= 3
        assert result.profile.total_seconds("burn_a") == about(0.2)
        assert any(name.startswith("main.") for s in result.profile.samples for name in names(s))
