import sys

import pytest
from helpers.running import PRELUDE
from helpers.samples import codes, names, samples_in, share
from helpers.tolerances import about

CALLBACKS = """
    import ctypes
    library = helper()
    Callback = ctypes.CFUNCTYPE(None)
"""


@pytest.mark.core
@pytest.mark.usefixtures("either_thread")
def test_python_and_c_frames_stand_in_call_order(run):
    setup = """
    def a(): b()
    def b(): library.c_mid(Callback(d))
    def d(): e()
    def e(): library.c_leaf(300)
    """
    profile = run.record("a()", setup=CALLBACKS + setup).profile
    order = ["<module>", "a", "b", "c_mid", "d", "e", "c_leaf"]
    for sample in samples_in(profile, "c_leaf"):
        assert [name for name in names(sample) if name in order] == order
        assert sample.complete
        assert not any("EvalFrameDefault" in name for name in names(sample))


@pytest.mark.core
@pytest.mark.usefixtures("either_thread")
def test_forty_nested_callbacks_reach_the_root(run):
    setup = """
    def nest(depth):
        if depth:
            library.c_mid(Callback(lambda: nest(depth - 1)))
        else:
            burn_a(0.3)
    """
    profile = run.record("nest(40)", setup=CALLBACKS + setup).profile
    samples = samples_in(profile, "burn_a")
    assert share(samples, lambda sample: sample.complete) >= 0.99
    found = {tuple(n for n in names(s) if n in ("nest", "c_mid")) for s in samples}
    assert found == {("nest", "c_mid") * 40 + ("nest",)}


@pytest.mark.core
@pytest.mark.usefixtures("either_thread")
def test_frames_have_qualified_names_files_and_the_lines_being_run(run):
    result = run("""
        class Outer:
            def method(self):
                def inner():
                    burn_a(0.05)

                    helper().c_leaf(50)
                inner()
        with profcore.profile(enabled=True) as session:
            Outer().method()
        hand_over(profile=session.profile, file=__file__)
        """)
    before = PRELUDE.count("\n") + 1
    for leaf, line in ("burn_a", 4), ("c_leaf", 6):
        stacks = {
            tuple((f.name, f.line - before) for f in sample.stack if f.file == result.file)
            for sample in samples_in(result.profile, leaf)
        }
        inner = "Outer.method.<locals>.inner"
        assert stacks == {(("<module>", 9), ("Outer.method", 7), (inner, line))}
    (native,) = {f for f in samples_in(result.profile, "c_loop")[0].stack if f.name == "c_leaf"}
    assert (native.library[-12:], native.file[-8:]) == ("libhelper.so", "helper.c")


@pytest.mark.core
@pytest.mark.usefixtures("either_thread")
def test_generators_and_coroutines_stand_under_what_resumes_them(run):
    setup = """
        import asyncio

        def inner():
            try:
                yield burn_a(0.05)
            except KeyError:
                yield burn_b(0.05)

        def outer():
            yield from inner()

        def consume():
            generator = outer()
            next(generator)
            generator.throw(KeyError())

        async def awaited():
            await asyncio.sleep(0)
            burn_child(0.05)

        async def task():
            await awaited()
        """
    profile = run.record("consume(); asyncio.run(task())", setup=setup).profile
    expected = {
        "burn_a": ["consume", "outer", "inner"],
        "burn_b": ["consume", "outer", "inner"],
        "burn_child": ["Handle._run", "task", "awaited"],
    }
    for leaf, callers in expected.items():
        for sample in samples_in(profile, leaf):
            python = names(sample, "python")
            assert python[python.index(leaf) - 3 : python.index(leaf)] == callers
            assert sample.complete


@pytest.mark.core
@pytest.mark.usefixtures("either_thread")
def test_the_first_window_may_open_under_deep_calls_and_generators(run):
    result = run("""
        def record():
            with profcore.profile(enabled=True) as session:
                burn_a(0.1)
            hand_over(profile=session.profile)
        def descend(depth):
            yield next(descend(depth - 1)) if depth else call(400)
        def call(depth):
            return call(depth - 1) if depth else record()
        next(descend(20))
        """)
    assert result.profile.total_seconds("burn_a") == about(0.1)


@pytest.mark.parametrize("depth", [900, 5000, 50_000])
def test_deep_recursion_is_whole_or_marked(run, depth):
    setup = """
        sys.setrecursionlimit(60_000)
        def descend(depth): return descend(depth - 1) if depth else burn_a(0.1)
        """
    profile = run.record(f"descend({depth})", setup=setup, options="rate=200").profile
    for sample in samples_in(profile, "burn_a"):
        if depth <= 5000:
            assert (names(sample).count("descend"), sample.complete) == (depth + 1, True)
        else:
            assert (names(sample)[0], sample.complete) == ("[stack truncated]", False)
    assert ("stack-truncated" in codes(profile)) == (depth > 5000)


@pytest.mark.parametrize("allocator", ["default", "debug", "malloc"])
@pytest.mark.core
def test_code_that_is_freed_while_recording_keeps_its_own_name(run, allocator):
    if allocator == "malloc" and "t" in sys.abiflags:
        pytest.skip("a free-threaded build has no such allocator")
    body = """
        for number in range(100):
            space = {"burn": burn, "mark": burn_a if number % 2 else burn_b}
            exec(f"def made_{number}():\\n    mark(0.006)", space)
            space[f"made_{number}"]()
            space.clear()
        """
    profile = run.record(body, PYTHONMALLOC=allocator).profile
    pairs = {tuple(names(sample, "python")[1:3]) for sample in samples_in(profile, "burn")}
    assert pairs <= {(f"made_{n}", "burn_a" if n % 2 else "burn_b") for n in range(100)}
    assert len(pairs) >= 90
    assert "python-frames-unreadable" not in codes(profile)


def test_code_that_is_being_freed_when_its_samples_are_read_keeps_its_name(run):
    # A large line table makes each death slow, so that the collector meets some of them.
    profile = run.record(
        """
        for _ in range(60):
            type(mortal)(mortal.__code__.replace(co_linetable=table), globals())()
        """,
        setup="""
        def mortal():
            burn(0.005)
        table = mortal.__code__.co_linetable + bytes(8_000_000)
        """,
        options="rate=5000",
    ).profile
    assert samples_in(profile, "mortal") and "python-frames-unreadable" not in codes(profile)


def test_no_sample_of_call_heavy_code_shows_a_stack_that_never_existed(run):
    setup = """
        def leaf(x): return x
        def wide(a=1, b=2, c=3, d=4, e=5): return leaf(a)
        def produce(): yield wide()
        def by_c(x): return sum(produce())
        def loop():
            end = time.thread_time() + 0.7
            while time.thread_time() < end:
                for _ in produce(): leaf(0)
                list(map(by_c, (1, 2)))
        """
    profile = run.record("loop()", setup=setup, options="rate=10000").profile
    calls = {("<module>", "loop"), ("loop", "produce"), ("loop", "leaf"), ("loop", "by_c")}
    calls |= {("by_c", "produce"), ("produce", "wide"), ("wide", "leaf")}
    for stack in {tuple(names(sample, "python")) for sample in profile.samples}:
        assert set(zip(stack, stack[1:], strict=False)) <= calls  # noqa: RUF007
    assert share(profile.samples, lambda sample: sample.complete) >= 0.99
    assert profile.total_seconds("loop") == about(0.7)


@pytest.mark.core
def test_names_in_any_script_come_back_as_they_were(run):
    setup = """
        names = ["é", "привет", "中文", "a\\U0001F600", "bad\\udcff", "x" * 5000]
        def call(name):
            exec(compile("burn(0.03)", f"/{name[:9]}.py", "exec").replace(co_qualname=name))
        """
    body = """
        for name in names:
            thread = threading.Thread(target=call, args=(name,), name=name)
            thread.start()
            thread.join()
        hand_over(names=names)
        """
    result = run.record(body, setup=setup)
    for name in result.names:
        shown = name if len(name) < 1000 else name[:1000] + "…"
        sample = samples_in(result.profile, shown)[0]
        assert sample.thread_name == shown
        assert [f.file for f in sample.stack if f.name == shown] == [f"/{name[:9]}.py"]


def test_without_native_frames_python_ones_remain(run):
    profile = run.record(
        "caller()", setup="def caller(): helper().c_leaf(100)", options="native=False"
    ).profile
    assert profile.self_seconds("caller") == about(0.1)
    assert all(s.complete and names(s) == names(s, "python") for s in profile.samples)
