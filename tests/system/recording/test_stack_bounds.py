import resource

import pytest
from helpers.compiling import compile_library
from helpers.paths import PROGRAMS
from helpers.samples import codes, diagnostics, names, samples_in, share
from helpers.tolerances import about


@pytest.mark.parametrize("call", ["on_context_stack", "in_signal_handler"])
@pytest.mark.parametrize("on_thread", [False, True])
def test_a_foreign_stack_keeps_the_leaf_and_the_python_frames(run, call, on_thread):
    setup = f"def caller(): helper().{call}(150, 65536)"
    body = "t = threading.Thread(target=caller); t.start(); t.join()" if on_thread else "caller()"
    profile = run.record(body, setup=setup).profile
    samples = samples_in(profile, "c_loop")
    assert {tuple(names(s)[-3:]) for s in samples} == {("caller", "[unknown stack]", "c_loop")}
    assert not any(sample.complete for sample in samples)
    (outside,) = diagnostics(profile, "sp-outside-stack")
    assert outside.count >= len(samples)
    assert outside.weight_ns / 1e9 == about(0.15)


def test_a_signal_handler_on_the_threads_own_stack_is_unwound_through(run):
    profile = run.record("helper().in_signal_handler(100, 0)").profile
    for sample in samples_in(profile, "c_loop"):
        assert sample.complete
        assert names(sample).index("in_signal_handler") < names(sample).index("work_in_handler")


def test_a_thread_with_a_small_stack_is_whole(run):
    body = """
        size = max(65536, os.sysconf("SC_THREAD_STACK_MIN"))
        assert helper().start_worker(150, size) == 0
        helper().run_workers()
        """
    assert all(s.complete for s in samples_in(run.record(body).profile, "native_worker"))


def test_a_stack_deeper_than_the_copy_keeps_its_leaf_and_says_so(run):
    profile = run.record("caller()", setup="def caller(): helper().c_deep(1500, 150)").profile
    for sample in samples_in(profile, "c_loop"):
        assert names(sample)[:4] == ["<module>", "caller", "[stack truncated]", "c_deep"]
        assert 900 < names(sample).count("c_deep") < 1100
        assert not sample.complete
    assert "stack-truncated" in codes(profile)


def test_an_unlimited_stack_is_bounded_all_the_same(run):
    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("the hard limit on the stack is finite")
    profile = run.record(
        "helper().c_deep(500, 100); helper().on_context_stack(100, 65536)",
        prefix=["sh", "-c", 'ulimit -s unlimited && exec "$@"', "sh"],
    ).profile
    assert all(sample.complete for sample in samples_in(profile, "c_deep"))
    assert profile.total_seconds("[unknown stack]") == about(0.1)


def test_frame_pointers_alone_give_whole_stacks_through_code_built_with_them(run, tmp_path):
    flags = ["-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer", "-O0"]
    flags += ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-Wl,-z,now"]
    library = compile_library(tmp_path / "libfp.so", PROGRAMS / "helper.c", flags=flags)
    profile = run.record(
        "caller()",
        setup="def caller(): helper().c_deep(3, 150)",
        options="unwind='fp'",
        TEST_HELPER=library,
    ).profile
    samples = samples_in(profile, "c_loop")
    expected = ["c_deep"] * 4 + ["c_leaf", "c_loop"]
    assert share(samples, lambda sample: names(sample)[-6:] == expected) > 0.95
    assert {tuple(names(sample, "python")) for sample in samples} == {("<module>", "caller")}
