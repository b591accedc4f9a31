"""The hooks beside other allocators, tools and loaders. What they cannot cover is said."""

import glob
import sys
import sysconfig
from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.machine import missing, require_perf_events
from helpers.samples import codes, diagnostics
from helpers.tolerances import KiB, MiB, about_bytes

BOTH = """
    kept = keep(8 * MiB)
    spike(20 * MiB)
    objects(8 * MiB)
    library = allocators()
    library.via_malloc(1000, 8 * KiB)
    library.via_new(1000, 8 * KiB)
    library.release_all()
    library.via_realloc(1000, 4 * KiB)
"""


def assert_both_are_right(profile, overhead=1):
    live, allocated = profile.event("live"), profile.event("allocated")
    assert live.total("objects") == about_bytes(8 * MiB * overhead)
    assert live.total("via_realloc") == about_bytes(4000 * KiB)
    assert profile.event("peak").total("spike") == about_bytes(20 * MiB)
    for name in ("via_malloc", "via_new"):
        assert (allocated.total(name), live.total(name)) == (about_bytes(8000 * KiB), 0), name
    assert not codes(profile) & {"heap-incomplete", "heap-hook-removed", "allocator-not-covered"}


def jemalloc():
    return next(iter(glob.glob("/usr/lib/*/libjemalloc.so.2")), None) or missing("no jemalloc")


@pytest.mark.parametrize("name", [pytest.param("debug", marks=pytest.mark.core), "malloc"])
def test_beside_another_allocator_of_pythons(run, name):
    if name == "malloc" and sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("the free-threaded build has no such allocator")
    assert_both_are_right(run.record(BOTH, PYTHONMALLOC=name).profile)


def test_beside_a_preloaded_jemalloc(run):
    assert_both_are_right(run.record(BOTH, LD_PRELOAD=jemalloc()).profile)


@pytest.mark.parametrize("flags", ["-Wl,-z,lazy", "-fno-plt", "-fuse-ld=lld -Wl,-z,now"])
def test_however_a_library_is_linked(run, build_allocators, flags):
    setup = "import functools; allocators = functools.partial(allocators, mode=os.RTLD_LAZY)"
    result = run.record(BOTH, setup=setup, TEST_ALLOCATORS=build_allocators(*flags.split()))
    assert_both_are_right(result.profile)


def test_read_only_tables_stay_so(run):
    setup = """
        def rights():
            return [line.split()[:2] for line in open("/proc/self/maps") if "liballocators" in line]
        library, before = allocators(), rights()
        """
    result = run.record("hand_over(ok=library.is_hooked() and rights() == before)", setup=setup)
    assert result.ok


def test_libraries_come_and_go(run):
    body = """
        import _ctypes
        for _ in range(50):
            library = allocators()
            library.via_malloc(2, MiB)
            library.release_all()
            _ctypes.dlclose(library._handle)
        hand_over(is_gone="liballocators" not in open("/proc/self/maps").read())
        """
    result = run.record(body)
    assert result.is_gone
    assert result.profile.event("allocated").total() == pytest.approx(100 * MiB, abs=3 * MiB)
    assert result.profile.event("live").total() < MiB


@pytest.mark.core
def test_errno_and_failures_are_as_ever(run):
    setup = """
        def fails():
            try:
                bytes(1 << 60)
            except MemoryError:
                return True
        library = allocators()
        library.fails_as_ever(1)  # On musl, the first throw allocates a table.
        """
    body = """
        hand_over(changes=library.count_changes_of_errno(20_000, 16 * KiB))
        hand_over(has_failed=library.fails_as_ever(4 * MiB) and fails())
        """
    result = run.record(body, setup=setup)
    assert (result.changes, result.has_failed) == (0, True)
    assert result.profile.event("live").total("fails_as_ever") == 4 * MiB
    assert result.profile.event("peak").total() < 8 * MiB


def test_samples_of_page_faults_interrupt_no_call(run):
    require_perf_events()
    body = "hand_over(interrupted=allocators().count_interruptions(2000))"
    result = run.record(body)
    assert result.interrupted == 0
    assert "count_interruptions" in result.profile.event("resident")


@pytest.mark.parametrize("order", [pytest.param("around", marks=pytest.mark.core), "inside"])
def test_tracemalloc_and_profcore_both_get_their_results(run, order):
    result = run(f"""
        import tracemalloc
        steps = [tracemalloc.start, lambda: profcore.start_profiling(enabled=True)]
        for step in steps[::{1 if order == "around" else -1}]:
            step()
        kept = keep(4 * MiB)
        objects(4 * MiB)
        hand_over(traced=tracemalloc.get_traced_memory()[0])
        {"tracemalloc.stop()" * (order == "inside")}
        hand_over(profile=profcore.stop_profiling())
        tracemalloc.stop()
        objects(MiB)
        """)
    assert result.traced > 4 * MiB - 250
    assert result.profile.event("live").total("objects") == about_bytes(4 * MiB)
    assert "heap-hook-removed" not in codes(result.profile)


def test_hooks_that_tracemalloc_removes_come_back_with_a_diagnostic(run):
    body = "tracemalloc.stop(); time.sleep(0.3); kept = keep(4 * MiB)"
    profile = run.record(body, setup="import tracemalloc; tracemalloc.start()").profile
    (diagnostic,) = diagnostics(profile, "heap-hook-removed")
    assert "tracemalloc" in diagnostic.message
    assert profile.event("live").total("keep") == about_bytes(4 * MiB)


def test_a_library_with_a_malloc_of_its_own_is_named(run):
    result = run(
        """
        library = allocators(mode=os.RTLD_DEEPBIND | os.RTLD_NOW)
        with profcore.profile(enabled=True) as session:
            library.via_malloc(4, MiB)
            library.release_all()
        hand_over(profile=session.profile)
        """,
        LD_PRELOAD=jemalloc(),
    )
    (diagnostic,) = diagnostics(result.profile, "allocator-not-covered")
    assert diagnostic.library.endswith("liballocators.so")
    assert result.profile.event("live").total("via_malloc") == 0


def test_a_free_past_the_hooks_is_counted(run):
    setup = """
        library, libc = allocators(), ctypes.CDLL("libc.so.6")
        early_free = libc.free
        early_free.argtypes = [ctypes.c_void_p]
        """
    body = """
        libc.malloc.restype = ctypes.c_void_p
        for _ in range(100):
            early_free(libc.malloc(100 * KiB))
        """
    profile = run.record(body, setup=setup).profile
    (diagnostic,) = diagnostics(profile, "heap-incomplete")
    assert diagnostic.count > 50 and "freed past the hooks" in diagnostic.message
    assert profile.event("live").total() < 2 * MiB


def test_a_stopped_collector_holds_up_no_allocation_and_its_losses_are_counted(run, tmp_path):
    stall = compile_library(tmp_path / "libstall.so", Path(__file__).with_name("stall.c"))
    body = f"""
        library.via_malloc(200_000, 2 * KiB)
        from profcore.native import lib
        stall = ctypes.CDLL("{stall}").stall(lib.pc_control_first_page().collector_tid)
        assert stall > 0
        library.via_calloc(100_000, 2 * KiB)
        library.release_all()
        os.kill(stall, 9), os.waitpid(stall, 0)
        time.sleep(0.3)
        """
    result = run.record(
        body, setup="library = allocators()", options="memory_interval=1024, native=False"
    )
    messages = [each.message for each in diagnostics(result.profile, "heap-incomplete")]
    assert [message.split(",")[0] for message in sorted(messages)] == [
        "Frees found no room",
        "Samples of the heap found no room",
    ]


@pytest.mark.core
def test_subinterpreters_and_threads_allocate_while_recording_starts_and_stops(run):
    module = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    result = run(f"""
        import {module} as interpreters
        SOURCE = "kept = [bytes(209) for _ in range(32768)]"
        def churn():
            while not done:
                assert len(objects(64 * KiB)) == 262
        done, threads = False, [threading.Thread(target=churn) for _ in range(2)]
        for thread in threads: thread.start()
        for turn in range(4):
            with profcore.profile(enabled=True, memory=turn % 2 == 0):
                time.sleep(0.01)
            profcore.shutdown()
        done = True
        for thread in threads: thread.join()
        with profcore.profile(enabled=True) as session:
            interpreter = interpreters.create()
            assert interpreters.run_string(interpreter, SOURCE) is None
            held = session.snapshot()
            interpreters.run_string(interpreter, "del kept")
            interpreters.destroy(interpreter)
        hand_over(held=held, profile=session.profile)
        """)
    assert result.stderr == ""
    held, left = (profile.event("live").total() for profile in (result.held, result.profile))
    assert held > 7 * MiB and left < held - 6 * MiB
