"""Labels reach exactly the samples of their block, wherever its context goes."""

import json

import pytest
from helpers.machine import tool
from helpers.samples import codes, labels_in, names, samples_in
from helpers.tolerances import about, about_wall

import profcore

SETUP = """
    import asyncio, contextvars
    from concurrent.futures import ThreadPoolExecutor
    from profcore import labels
    for name in "abcdef":
        exec(f"def {name}(seconds=0.05): burn(seconds)")
"""


@pytest.fixture
def record(run):
    return lambda body, **arguments: run.record(body, setup=SETUP, **arguments).profile


@pytest.mark.core
def test_they_nest_and_end_with_their_block(record):
    profile = record("""
        with labels(user=42, plan="free"):
            a()
            with labels(plan="paid", user=None, region="ü"):
                b()
            try:
                with labels(failing=True):
                    raise KeyError
            except KeyError:
                c()
        d()
    """)
    assert labels_in(profile, "a") == labels_in(profile, "c") == {"plan": "free", "user": "42"}
    assert labels_in(profile, "b") == {"plan": "paid", "region": "ü"}
    assert labels_in(profile, "d") == {}
    assert profile.filter(labels={"plan": "free"}).total_seconds() == about(0.1, 2)


@pytest.mark.core
@pytest.mark.parametrize("signals", ["auto", "none"])
def test_tasks_and_the_threads_that_work_for_them_have_their_own(record, signals):
    body = """
        pool = ThreadPoolExecutor(1)
        async def child(work):
            work()
        async def request(name, first, second, third):
            async with labels(request=name):
                await asyncio.sleep(0)
                await asyncio.create_task(child(first))
                await asyncio.to_thread(second)
                await asyncio.wrap_future(pool.submit(third))
        async def main():
            await asyncio.gather(request("x", a, b, c), request("y", d, e, f))
        asyncio.run(main())
        pool.submit(burn_a, 0.05).result()
    """
    profile = record(body, PROFCORE_SIGNALS=signals)
    for functions, request in ("abc", "x"), ("def", "y"):
        for function in functions:
            assert labels_in(profile, function) == {"request": request}
    assert labels_in(profile, "burn_a") == {}


def test_they_follow_into_anyios_threads_and_forked_children(record):
    profile = record("""
        import anyio, multiprocessing
        async def main():
            for name, work in ("x", a), ("y", b):
                with labels(request=name):
                    await anyio.to_thread.run_sync(work)
        anyio.run(main)
        with labels(job="z"):
            child = multiprocessing.get_context("fork").Process(target=c)
            child.start(), child.join()
    """)
    assert [labels_in(profile, f) for f in "ab"] == [{"request": "x"}, {"request": "y"}]
    assert labels_in(profile, "c") == {"job": "z"}


@pytest.mark.core
def test_they_decorate_functions_and_coroutines(record):
    profile = record("""
        @labels(kind="coroutine")
        async def coroutine():
            await asyncio.sleep(0)
            a()
        asyncio.run(coroutine())
        labels(kind="function")(b)()
        c()
    """)
    assert [labels_in(profile, f).get("kind") for f in "abc"] == ["coroutine", "function", None]
    assert names(samples_in(profile, "b")[0], "python")[:2] == ["<module>", "b"]


@pytest.mark.core
def test_no_sample_has_a_neighbours_labels_while_they_change_all_the_time(record):
    body = """
        def even(): sum(range(30))
        def odd(): sum(range(30))
        def churn(seconds):
            others = [contextvars.ContextVar(str(n)) for n in range(100)]
            end, n = time.thread_time() + seconds, 0
            while time.thread_time() < end:
                others[(n := n + 1) % 100].set(n)
                with labels(parity="even", long="x" * (n % 200)):
                    even()
                    with labels(parity="odd"):
                        odd()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(churn, [0.3] * 3))
    """
    profile = record(body, options="rate=5000")
    for name in ("even", "odd"):
        assert {sample.labels.get("parity") for sample in samples_in(profile, name)} == {name}


def test_waiting_threads_and_tasks_have_them(record):
    body = """
        def nap():
            time.sleep(0.3)
        async def doze():
            with labels(who="task"):
                await asyncio.sleep(0.3)
        with labels(who="thread"):
            nap()
        asyncio.run(doze())
    """
    profile = record(body, options="mode='wall'")
    assert profile.filter(labels={"who": "thread"}).total_seconds("nap") == about_wall(0.3)
    assert profile.tasks().filter(labels={"who": "task"}).total_seconds() == about_wall(0.3)


@pytest.mark.core
def test_the_scope_of_a_task_follows_into_the_threads_that_work_for_it(run):
    source = """
    async def request(name, work):
        async with profcore.profile(name, enabled=True, scope="task") as session:
            await asyncio.to_thread(work, 0.2)
            await asyncio.get_running_loop().run_in_executor(pool, work, 0.1)
        hand_over(**{name: session.profile})
    async def main():
        await asyncio.gather(request("first", a), request("second", b))
    pool = ThreadPoolExecutor(1)
    asyncio.run(main())
    """
    result = run(SETUP + source)
    assert result.first.total_seconds("a") == about(0.3, 2)
    assert result.second.total_seconds("b") == about(0.3, 2)
    assert "b" not in result.first and "a" not in result.second


def test_past_the_limits_they_are_cut_and_counted(record):
    profile = record("""
        class Broken:
            def __str__(self): raise ValueError
        with labels(**{"n" * 100: "é" * 1000, "broken": Broken(), "raw": "\\udcff"}):
            a()
        with labels(**{f"name{n:02}": n for n in range(20)}):
            b()
        with labels(fine="x" * 256):
            c()
    """)
    cut = {"n" * 61 + "…": "é" * 126 + "…", "broken": "[Broken]"}
    assert labels_in(profile, "a").items() > cut.items()
    assert labels_in(profile, "b") == {f"name{n:02}": str(n) for n in range(16)}
    assert labels_in(profile, "c") == {"fine": "x" * 256}
    (folded,) = [d for d in profile.diagnostics if d.code == "labels-folded"]
    assert folded.count >= len(samples_in(profile, "a") + samples_in(profile, "b"))
    assert "labels-folded" not in codes(record("with labels(fine='x' * 256): a()"))


def test_they_reach_the_report_and_pprof_as_text(record, run, cli):
    hostile = '</script>\x1b[31m"a"\nb'
    profile = record(f"""
        with labels(route="/a"): a(0.2)
        with labels(route={hostile!r}): b(0.1)
    """)
    profile.save(run.cwd / "out.profcore")
    report = cli("report", "out.profcore", "--group-by", "route").stdout
    assert report.index("/a") < report.index("</script>") and "\x1b" not in report
    only = cli("report", "out.profcore", "--label", "route=/a").stdout
    assert " a " in only and " b " not in only
    profile.save(path := run.cwd / "out.pb.gz")
    assert "/a" in tool("go", "tool", "pprof", "-tags", path)


def test_with_the_gate_closed_they_load_nothing_and_touch_no_value(run):
    source = """
        import json, sys, profcore
        class Value:
            def __str__(self): sys.exit("converted")
        with profcore.labels(value=Value()):
            result = profcore.labels(a=1)(lambda: 7)()
        print(json.dumps([result, [m for m in sys.modules if m.startswith("profcore.native")]]))
    """
    assert json.loads(run(source, prelude="").stdout) == [7, []]


def test_a_name_of_profcores_own_is_refused():
    with pytest.raises(profcore.ConfigError, match="task"):
        profcore.labels(task="mine")


def test_samples_are_linked_to_the_current_span_of_opentelemetry(record):
    body = """
        from opentelemetry.sdk.trace import TracerProvider, sampling
        tracer = TracerProvider().get_tracer("test")
        def ids(span):
            context = span.get_span_context()
            return {"span_id": f"{context.span_id:016x}", "trace_id": f"{context.trace_id:032x}"}
        with tracer.start_as_current_span("outer") as outer:
            elsewhere = tracer.start_span("never current")
            with tracer.start_as_current_span("inner") as inner, ThreadPoolExecutor() as pool:
                pool.submit(a).result()
            b()
        c()
        unsampled = TracerProvider(sampler=sampling.ALWAYS_OFF).get_tracer("test")
        with unsampled.start_as_current_span("unknown to any server"):
            d()
        with labels(**{f"{name}_span": ids(span)["span_id"] for name, span in
                       [("inner", inner), ("outer", outer)]}, trace=ids(outer)["trace_id"]):
            e()
    """
    profile = record(body)
    truth = labels_in(profile, "e")
    assert labels_in(profile, "a") == {"span_id": truth["inner_span"], "trace_id": truth["trace"]}
    assert labels_in(profile, "b") == {"span_id": truth["outer_span"], "trace_id": truth["trace"]}
    assert labels_in(profile, "c") == labels_in(profile, "d") == {}
