"""A decorated callable is what it was, with the gate closed or open."""

import pytest
from helpers.tolerances import about

import profcore

CALLABLES = """
    import asyncio, copy, functools, inspect, pickle, weakref
    wrap = profcore.profile() if os.environ["DECORATE"] else lambda given: given
    def add(a: int, b=2, *rest, key=None) -> int:
        "Its own words."
        return a + b
    async def add_later(a, b):
        return burn_a(0.05) or a + b
    class Layers:
        size = 2
        def __call__(self, *args): return len(args)
        def __len__(self): return self.size
        def __getitem__(self, index): return range(self.size)[index]
        def bound(self, *args): return len(args)
    class Endpoint:
        async def __call__(self): return burn_b(0.05) or 1
    class Host:
        instance, method = wrap(Layers()), wrap(Layers().bound)
        builtin, descriptor = wrap(max), wrap(object.__sizeof__)
        static = wrap(staticmethod(lambda *args: len(args)))
        of_class = wrap(classmethod(lambda cls: cls.__name__))
        cached = wrap(functools.lru_cache(lambda self, n: (type(self).__name__, n)))
    @wrap
    @functools.lru_cache
    def memo(n): return n
    @wrap
    def task(n): return n
    original = Layers()
    layers, function, partial = wrap(original), wrap(add), wrap(functools.partial(add, 1))
    later, endpoint = wrap(functools.partial(add_later, 1)), wrap(Endpoint())
    layers.size = 3
    host = Host()
    print([
        (host.instance(1), host.method(1), host.builtin(1, 2), host.descriptor()),
        (host.static(1), host.of_class(), host.cached(1), Host.cached(host, 2)),
        (host.cached.cache_info(), host.cached == host.cached),
        (memo(1), memo(1), memo.cache_info(), memo.cache_clear(), memo.__name__),
        [pickle.loads(pickle.dumps(f)) is f for f in (memo, task)],
        [pickle.loads(pickle.dumps(partial))(5), copy.deepcopy(layers).size],
        (len(layers), list(layers), original.size, isinstance(layers, Layers), vars(layers)),
        (layers == layers, layers != layers, layers in {layers}, weakref.ref(layers)() is layers),
        [str(inspect.signature(f)) for f in (function, partial, layers, memo, host.cached)],
        (function.__doc__, function.__qualname__, function.__annotations__, partial.args),
        [inspect.iscoroutinefunction(f) for f in (function, later, endpoint, endpoint.__call__)],
        (inspect.isfunction(function), asyncio.run(later(2)), asyncio.run(endpoint())),
    ])
    """


@pytest.mark.core
def test_any_callable_behaves_as_it_does_undecorated(run):
    plain = run(CALLABLES, DECORATE="").stdout
    assert run(CALLABLES, DECORATE="1").stdout == plain
    assert run(CALLABLES, DECORATE="1", PROFCORE="1").stdout == plain
    (path,) = run.cwd.iterdir()
    profile = profcore.load(path)
    assert profile.filter(window="__main__.add_later").total_seconds("burn_a") == about(0.05)
    assert profile.filter(window="__main__.Endpoint").total_seconds("burn_b") == about(0.05)


def test_decorating_imports_nothing_of_the_standard_library(run):
    source = """
        import sys, profcore
        before = set(sys.modules)
        assert profcore.profile()(lambda: 7)() == profcore.profile()(abs)(-7)
        print(*set(sys.modules) - before - set(sys.builtin_module_names))
        """
    ours = {
        "profcore.record",
        "profcore.record.decorator",
        "profcore.spool",
        "profcore.spool.wrappers",
    }
    assert set(run(source, prelude="").stdout.split()) == ours


@pytest.mark.parametrize("output", [None, "calls.profcore"])
def test_decorating_again_and_again_keeps_nothing_and_counts_every_call(run, output):
    source = f"""
        import gc
        def objects_after(count):
            for number in range(count):
                profcore.profile(f"call {{number}}", output={output!r})(lambda: None)()
            gc.collect()
            return len(gc.get_objects())
        first = objects_after(200)
        hand_over(growth=objects_after(3000) - first)
        """
    assert run(source, PROFCORE="1", PROFCORE_OUTPUT="run.profcore").growth < 1000
    for path in run.cwd.iterdir():
        assert sum(window.calls for window in profcore.read_info(path).windows) == 3200


def test_a_function_that_has_been_called_can_still_be_sent_by_value(run):
    pytest.importorskip("cloudpickle")
    source = """
        import cloudpickle
        double = profcore.profile()(lambda number: 2 * number)
        hand_over(answer=cloudpickle.loads(cloudpickle.dumps(double))(double(1)))
        hand_over(again=cloudpickle.loads(cloudpickle.dumps(double))(3))
        """
    result = run(source, PROFCORE="1")
    assert (result.answer, result.again) == (4, 6)
