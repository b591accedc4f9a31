import pytest
from helpers.samples import samples_in
from helpers.tolerances import about, about_wall

import profcore

SERVER = """
import asyncio, {loop}
from aiohttp import ClientSession, web
from stopwatch import elapsed, timed

async def query():
    with timed("query"):
        await asyncio.sleep(0.3)
async def render(): burn_a(0.1)
async def chosen(request):
    async with profcore.profile(enabled=True, scope="task", mode={mode!r}) as session:
        await asyncio.gather(query(), render())
    sessions.append(session)
    return web.Response(text="chosen")
async def other(request):
    await asyncio.sleep(0.02)
    burn_b(0.005)
    return web.Response(text="other")

async def main():
    application = web.Application()
    application.add_routes([web.get("/chosen", chosen), web.get("/other", other)])
    runner = web.AppRunner(application)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with ClientSession(f"http://127.0.0.1:{{runner.addresses[0][1]}}") as client:
        async def get(path):
            async with client.get(path) as response:
                assert await response.text() == path[1:]
        async def load():
            while not sessions:
                await get("/other")
        await asyncio.gather(load(), load(), get("/chosen"))
    await runner.cleanup()

sessions = []
with profcore.profile(enabled=True, mode="wall") as everything:
    {loop}.run(main())
hand_over(request=sessions[0].profile, everything=everything.profile, elapsed=elapsed)
"""


@pytest.mark.parametrize(
    ("loop", "mode"), [("asyncio", "wall"), ("uvloop", "wall"), ("uvloop", "cpu")]
)
def test_a_task_scope_holds_one_request_of_a_busy_server(run, loop, mode):
    pytest.importorskip(loop)
    result = run(SERVER.format(loop=loop, mode=mode))
    request, tasks = result.request, result.request.tasks()
    assert request.filter(state="running").total_seconds("burn_a") == about(0.1)
    assert "burn_b" in result.everything
    assert "other" in result.everything.tasks()
    for profile in (request, tasks):
        assert "other" not in profile
    assert all(sample.task for sample in [*tasks.samples, *samples_in(request, "burn_a")])
    expected = result.elapsed["query"] if mode == "wall" else 0
    assert tasks.total_seconds("query") == about_wall(expected)


@pytest.mark.core
def test_task_scopes_nest_and_overlap(run):
    result = run(
        """
        import asyncio
        def scope(): return profcore.profile(enabled=True, scope="task")
        async def work(function):
            for _ in range(5):
                function(0.01)
                await asyncio.sleep(0)
        async def nested():
            with scope() as sessions["inner"]:
                await asyncio.create_task(work(burn_a))
        async def first():
            with scope() as sessions["outer"]:
                await asyncio.gather(nested(), work(burn_b))
        async def second():
            with scope() as sessions["beside"]:
                await work(burn_child)
        async def main(): await asyncio.gather(first(), second())
        sessions = {}
        asyncio.run(main())
        hand_over(**{name: session.profile for name, session in sessions.items()})
        """
    )

    def burners(profile):
        return {name for name in ("burn_a", "burn_b", "burn_child") if name in profile}

    assert burners(result.inner) == {"burn_a"}
    assert burners(result.outer) == {"burn_a", "burn_b"}
    assert burners(result.beside) == {"burn_child"}


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_task_scope_holds_its_own_callbacks_which_have_no_task(run, loop):
    pytest.importorskip(loop)
    profile = run(
        f"""
        import asyncio, {loop}
        async def main():
            asyncio.get_running_loop().call_soon(burn_b, 0.05)
            with profcore.profile(enabled=True, scope="task") as session:
                asyncio.get_running_loop().call_soon(burn_a, 0.05)
                await asyncio.sleep(0)
            hand_over(profile=session.profile)
        {loop}.run(main())
        """
    ).profile
    assert {sample.task for sample in samples_in(profile, "burn_a")} == {None}
    assert "burn_b" not in profile


def test_a_scoped_task_keeps_the_time_that_it_waits_for_an_outsider(run):
    tasks = run(
        """
        import asyncio
        async def outsider(): await asyncio.sleep(0.4)
        async def main():
            task = asyncio.create_task(outsider())
            with profcore.profile(enabled=True, scope="task", mode="wall") as session:
                await task
            hand_over(profile=session.profile)
        asyncio.run(main())
        """
    ).profile.tasks()
    assert "outsider" not in tasks
    assert tasks.total_seconds("main") == about_wall(tasks.duration_seconds)


def test_a_decorated_handler_saves_its_own_tasks(run):
    run(
        """
        import asyncio
        @profcore.profile(enabled=True, scope="task", mode="wall", output="calls.profcore")
        async def handler(): await asyncio.sleep(0.2)
        async def bystander(): await asyncio.sleep(0.2)
        async def main(): await asyncio.gather(handler(), handler(), bystander())
        asyncio.run(main())
        """
    )
    tasks = profcore.load(run.cwd / "calls.profcore").tasks()
    assert tasks.total_seconds("handler") == about_wall(0.4, 2)
    assert "bystander" not in tasks


@pytest.mark.parametrize(
    ("scope", "mode"), [("thread", "cpu"), ("thread", "wall"), ("task", "cpu")]
)
def test_a_thread_scope_leaves_other_threads_out(run, scope, mode):
    result = run.record(
        """
        other = threading.Thread(target=burn_b, args=(0.1,))
        other.start()
        burn_a(0.1)
        other.join()
        """,
        options=f"scope={scope!r}, mode={mode!r}",
    )
    assert {sample.tid for sample in result.profile.samples} == {result.pid}
    assert result.profile.filter(state="running").total_seconds("burn_a") == about(0.1)
    assert ("found no running asyncio task" in result.stderr) == (scope == "task")


def test_probability_draws_its_share_and_never_opens_the_gate(run):
    result = run(
        """
        import random
        def recorded(entries, **options):
            count = 0
            for _ in range(entries):
                with profcore.profile(**options):
                    count += profcore.is_profiling()
            return count
        state = random.getstate()
        hand_over(
            closed=recorded(100, probability=1),
            never=recorded(100, enabled=True, probability=0),
            some=recorded(20_000, enabled=True, probability=0.01),
            random_untouched=random.getstate() == state,
        )
        """
    )
    assert (result.closed, result.never, result.random_untouched) == (0, 0, True)
    assert result.some == pytest.approx(200, abs=5 * 200**0.5)


def test_async_with_saves_while_the_loop_goes_on(run):
    result = run(
        """
        import asyncio
        async def tick():
            while True:
                ticks.append(None)
                await asyncio.sleep(0.001)
        async def main():
            ticker = asyncio.create_task(tick())
            async with profcore.profile(enabled=True, output="request.profcore"):
                burn_a(0.05)
                ticks.clear()
            hand_over(ticks=len(ticks), saved=os.path.exists("request.profcore"))
        ticks = []
        asyncio.run(main())
        """
    )
    assert result.saved
    assert result.ticks > 2
    assert samples_in(profcore.load(run.cwd / "request.profcore"), "burn_a")
