import re
import sys
import textwrap

import pytest
from helpers.samples import samples_in
from helpers.tolerances import about, about_wall

SETUP = """
import asyncio
from stopwatch import elapsed, timed
async def short():
    with timed("short"):
        await asyncio.sleep(0.2)
async def long():
    with timed("long"):
        await asyncio.sleep(0.6)
"""


@pytest.fixture(params=["asyncio", "uvloop"])
def loop(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.fixture
def record(run):
    """Runs the `main` of `source` in a window."""

    def record(source, loop="asyncio", options='mode="wall"'):
        body = f"{loop}.run(main()); hand_over(elapsed=elapsed)"
        setup = f"import {loop}{SETUP}{textwrap.dedent(source)}"
        return run.record(body, setup=setup, options=options)

    return record


def own_frames(sample):
    return [f.name for f in sample.stack if not re.search("/(asyncio|uvloop)/", f.file or "")]


def waited_longest_in(profile, name):
    return own_frames(max(samples_in(profile, name), key=lambda sample: sample.weight_ns))


@pytest.mark.parametrize("mode", ["cpu", "wall"])
@pytest.mark.parametrize("call", ["await asyncio.gather(a, b)", "await a; await b"])
@pytest.mark.core
@pytest.mark.usefixtures("either_thread")
def test_cpu_goes_to_the_chain_that_runs(record, mode, call):
    profile = record(
        f"""
        async def shared(work): await work()
        async def burns():
            await asyncio.sleep(0.01)
            burn(0.15)
        async def sleeps(): await asyncio.sleep(0.3)
        async def main():
            a, b = shared(burns), shared(sleeps)
            {call}
        """,
        options=f"mode={mode!r}",
    ).profile
    running = profile.filter(state="running")
    assert running.total_seconds("burns") == about(0.15)
    assert running.total_seconds("sleeps") < 0.01
    assert len({sample.task for sample in samples_in(running, "burn")} - {None}) == 1
    assert all(sample.complete for sample in samples_in(running, "burn"))
    assert ("sleeps" in profile.tasks()) == (mode == "wall")


@pytest.mark.core
def test_gathered_tasks_get_their_time_once_under_their_awaiter(record, loop):
    result = record("async def main(): await asyncio.gather(short(), long())", loop)
    profile, tasks = result.profile, result.profile.tasks()
    for name in ("short", "long"):
        assert tasks.total_seconds(name) == pytest.approx(result.elapsed[name], abs=0.04)
        assert waited_longest_in(tasks, name) == ["main", name]
        assert profile.total_seconds(name) < 0.1
    assert tasks.total_seconds("main") == about_wall(result.elapsed.total())
    assert profile.total_seconds() == about_wall(profile.duration_seconds)
    assert "short" in profile.report().partition("What tasks awaited")[2]


@pytest.mark.parametrize(
    "statement",
    [
        "await asyncio.create_task(short())",
        "await asyncio.gather(asyncio.gather(short()))",
        "await asyncio.wait([asyncio.create_task(short())])",
        "await asyncio.wait_for(short(), 50)",
        "async with asyncio.timeout(50): await short()",
        "async with asyncio.TaskGroup() as group: group.create_task(short())",
    ],
)
def test_chains_lead_through_the_ways_to_wait_for_a_task(record, statement):
    result = record(
        f"""
        async def middle():
            {statement}
        async def main(): await asyncio.create_task(middle())
        """
    )
    tasks = result.profile.tasks()
    assert waited_longest_in(tasks, "short") == ["main", "middle", "short"]
    assert tasks.total_seconds("main") == about_wall(result.elapsed["short"])


@pytest.mark.core
def test_chains_lead_through_generators_and_custom_awaitables(record):
    tasks = record(
        """
        class Awaitable:
            def __await__(self):
                return (yield from short().__await__())
        async def produce():
            yield await Awaitable()
        async def main():
            async for _ in produce():
                pass
        """
    ).profile.tasks()
    assert waited_longest_in(tasks, "short") == ["main", "produce", "Awaitable.__await__", "short"]


def test_a_task_goes_on_after_a_timeout(record, loop):
    result = record(
        """
        async def hangs():
            with timed("hangs"):
                await asyncio.sleep(100)
        async def main():
            try:
                async with asyncio.timeout(0.3):
                    await hangs()
            except TimeoutError:
                await short()
        """,
        loop,
    )
    for name in ("hangs", "short"):
        assert result.profile.tasks().total_seconds(name) == about_wall(result.elapsed[name])


def test_a_task_that_runs_or_blocks_is_shown_under_its_awaiter_without_the_loop(record, loop):
    result = record(
        """
        def blocks(): time.sleep(0.3)
        async def works():
            burn(0.1)
            blocks()
        async def main(): await asyncio.create_task(works(), name="worker \\udc80\\n")
        """,
        loop,
    )
    tasks = result.profile.tasks()
    assert tasks.filter(state="running").total_seconds("burn") == about(0.1)
    assert tasks.filter(state="waiting").total_seconds("blocks") == about_wall(0.3)
    for name in ("burn", "blocks"):
        assert {tuple(own_frames(s)[:2]) for s in samples_in(tasks, name)} == {("main", "works")}
        assert {sample.task for sample in samples_in(result.profile, name)} == {"worker \udc80\n"}


def test_each_sample_has_its_own_task_though_addresses_are_reused(record):
    profile = record(
        """
        class Subclass(asyncio.Task): pass
        async def even(): burn_a(0.002)
        async def odd(): burn_b(0.002)
        async def main():
            for n in range(40):
                await asyncio.create_task(even(), name=f"even {n}")
                await Subclass(odd(), name=f"odd {n}")
                asyncio.get_running_loop().call_soon(burn_child, 0.001)
        """,
        options="",
    ).profile
    assert {sample.task.split()[0] for sample in samples_in(profile, "burn_a")} == {"even"}
    assert {sample.task.split()[0] for sample in samples_in(profile, "burn_b")} == {"odd"}
    assert {sample.task for sample in samples_in(profile, "burn_child")} == {None}


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with 3.12")
@pytest.mark.core
def test_an_eager_task_has_its_first_step_and_its_first_wait(record):
    result = record(
        """
        async def eager():
            burn_a(0.05)
            await short()
        async def main():
            asyncio.current_task().set_name("main")
            asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
            task = asyncio.create_task(eager())
            burn_b(0.05)
            await task
        """
    )
    assert {sample.task for sample in samples_in(result.profile, "burn_b")} == {"main"}
    assert {sample.task for sample in samples_in(result.profile, "burn_a")}.isdisjoint(
        {"main", None}
    )
    assert result.profile.tasks().total_seconds("short") == about_wall(result.elapsed["short"])


@pytest.mark.core
@pytest.mark.usefixtures("either_thread")
def test_a_window_that_opens_in_a_task_sees_the_tasks_that_already_wait(run, loop):
    profile = run(
        f"""
        import asyncio, {loop}
        async def idles(): await asyncio.sleep(100)
        async def elsewhere(): await asyncio.sleep(100)
        async def main():
            asyncio.current_task().set_name("main")
            idle = [asyncio.create_task(idles()) for _ in range(50)]
            await asyncio.sleep(0.2)
            async with profcore.profile(enabled=True, mode="wall") as session:
                burn_a(0.05)
                await asyncio.sleep(0.3)
            hand_over(profile=session.profile)
        threading.Thread(target={loop}.run, args=(elsewhere(),), daemon=True).start()
        {loop}.run(main())
        """
    ).profile
    tasks, seconds = profile.tasks(), profile.duration_seconds
    assert {sample.task for sample in samples_in(profile, "burn_a")} == {"main"}
    assert tasks.total_seconds("idles") == pytest.approx(50 * seconds, rel=0.01)
    assert tasks.total_seconds("main") == about_wall(seconds)
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        assert tasks.total_seconds("elsewhere") == pytest.approx(seconds, rel=0.01)


@pytest.mark.core
def test_asyncio_may_be_imported_in_the_window_and_in_a_child(run):
    profile = run.record(
        """
        assert "asyncio" not in sys.modules
        exec(SOURCE, {})
        subprocess.run([sys.executable, "-c", SOURCE], check=True)
        """,
        setup="""
        import subprocess
        SOURCE = "import asyncio\\nasync def naps(): await asyncio.sleep(0.3)\\nasyncio.run(naps())"
        """,
        options='mode="wall"',
    ).profile
    assert len(profile.processes) == 2
    for process in profile.processes:
        assert profile.filter(pid=process.pid).tasks().total_seconds("naps") == about_wall(0.3)


def test_a_child_forked_in_a_task_has_none_of_its_parents_tasks(record):
    result = record(
        """
        async def main():
            other = asyncio.create_task(short())
            await asyncio.sleep(0)
            if not (pid := os.fork()):
                burn_child(0.05)
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
            await other
        """
    )
    assert {sample.task for sample in samples_in(result.profile, "burn_child")} == {None}
    assert {sample.pid for sample in result.profile.tasks().samples} == {result.pid}


def test_very_many_short_waits_are_thinned_out_and_keep_their_total(record):
    result = record(
        """
        async def ticks():
            for _ in range(150):
                with timed("ticks"):
                    await asyncio.sleep(0.001)
        async def main(): await asyncio.gather(*(ticks() for _ in range(200)))
        """
    )
    tasks = result.profile.tasks()
    assert tasks.total_seconds("ticks") == pytest.approx(result.elapsed["ticks"], rel=0.12)
    assert len(tasks.samples) < 0.8 * 150 * 200


def test_tangled_cancelled_and_dropped_tasks_leave_the_program_whole(run, loop):
    result = run(
        f"""
        import asyncio, gc, random, {loop}
        random.seed(1)
        async def tangle():
            for _ in range(3):
                others = [t for t in random.sample(living, 3) if t is not asyncio.current_task()]
                match random.randrange(5):
                    case 0: await asyncio.wait(others, timeout=0.002)
                    case 1: await asyncio.gather(asyncio.shield(others[0]), asyncio.sleep(0.002))
                    case 2: await asyncio.wait(others)
                    case 3: await asyncio.get_running_loop().create_future()
                    case 4: others[0].cancel()
        async def main():
            asyncio.get_running_loop().set_exception_handler(lambda *_: None)
            living.extend(asyncio.create_task(tangle()) for _ in range(30))
            for round in range(6):
                with profcore.profile(enabled=True, mode="wall") as session:
                    for _ in range(300):
                        living[random.randrange(30)] = asyncio.create_task(tangle())
                        await asyncio.sleep(0)
                    gc.collect()
                if round == 2:
                    profcore.shutdown()
            hand_over(profile=session.profile)
        living = []
        {loop}.run(main())
        """,
        PYTHONMALLOC="debug",
        MALLOC_PERTURB_=165,
    )
    assert result.stderr == ""
    assert "tangle" in result.profile.tasks()
    assert "[Python frames unreadable]" not in result.profile.tasks()


@pytest.mark.core
def test_tasks_behave_as_they_do_unprofiled(run):
    source = """
        import asyncio, gc, weakref
        gc.disable()  # Or the number of allocations decides when the forgotten task is reported.
        async def fails(): raise KeyError("inside")
        async def waits(future): await future
        async def main():
            loop = asyncio.get_running_loop()
            loop.set_exception_handler(lambda _, context: print(context["message"]))
            session = profcore.start_profiling(mode="wall")
            forgotten = weakref.ref(asyncio.create_task(waits(loop.create_future())))
            failing = asyncio.create_task(fails())
            print(await asyncio.gather(failing, return_exceptions=True), failing.get_name())
            gc.collect()
            print(forgotten(), len(asyncio.all_tasks()), threading.active_count())
            try:
                asyncio.Task(None)
            except TypeError as error:
                print(error)
            hand_over(profile=profcore.stop_profiling())
            profcore.shutdown()
            print(await asyncio.create_task(asyncio.sleep(0, "after")))
            raise SystemExit(3)
        finders = [finder for finder in sys.meta_path if "profcore" not in repr(finder)]
        try:
            asyncio.run(main())
        finally:
            print(finders == sys.meta_path)
        """
    plain, profiled = run(source, status=3), run(source, status=3, PROFCORE=1)
    assert "destroyed but it is pending" in plain.stdout
    assert profiled.stdout == plain.stdout
    assert "waits" in profiled.profile.tasks()


def test_a_profile_without_tasks_has_empty_tasks(run):
    tasks = run.record("time.sleep(0.05)", options='mode="wall"').profile.tasks()
    assert (len(tasks.samples), tasks.total_seconds()) == (0, 0)
    assert "no samples" in tasks.report()
