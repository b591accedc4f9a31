"""One block that several callers share, and the ways in which a block can end."""

import pytest
from helpers.tolerances import about

import profcore

BLOCK = """
    import asyncio, contextlib
    block = profcore.profile(enabled=True)
    sessions, still_open = {}, []
    def first_has_left():
        still_open.append((sessions["first"].profile is None, sessions["second"].profile is None))
    """
SHARERS = {
    "threads": """
    steps = threading.Barrier(2)
    def first():
        with block as sessions["first"]:
            steps.wait(), steps.wait()
        first_has_left(), steps.wait()
    def second():
        steps.wait()
        with block as sessions["second"]:
            steps.wait(), steps.wait()
    threads = [threading.Thread(target=target) for target in (first, second)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    """,
    "tasks": """
    async def request(name, turns):
        async with block as sessions[name]:
            for _ in range(turns):
                await asyncio.sleep(0)
        if name == "first":
            first_has_left()
    async def main():
        await asyncio.gather(request("first", 1), request("second", 3))
    asyncio.run(main())
    """,
    "tasks that enter in a helper": """
    def enter(name):
        stack = contextlib.ExitStack()
        sessions[name] = stack.enter_context(block)
        return stack
    async def request(name, turns):
        with enter(name):
            for _ in range(turns):
                await asyncio.sleep(0)
        if name == "first":
            first_has_left()
    async def main():
        await asyncio.gather(request("first", 1), request("second", 3))
    with block as outer:
        asyncio.run(main())
        assert outer.profile is None
    """,
    "generators": """
    def steps(name):
        with block as sessions[name]:
            yield
    first, second = steps("first"), steps("second")
    next(first), next(second), list(first), first_has_left(), list(second)
    """,
}


@pytest.mark.core
@pytest.mark.parametrize("sharers", SHARERS.values(), ids=SHARERS)
def test_each_sharer_of_a_block_closes_its_own_window(run, sharers):
    result = run(f"{BLOCK}{sharers}hand_over(open=still_open, left=profcore.is_profiling())")
    assert (result.open, result.left) == ([(False, True)], False)


def test_an_entry_that_records_nothing_closes_no_other(run):
    result = run("""
        block = profcore.profile()
        def steps():
            with block:
                yield
        unrecorded = steps()
        next(unrecorded)
        os.environ["PROFCORE"] = "1"
        with block, block:
            list(unrecorded)
            hand_over(open=profcore.snapshot() is not None)
        hand_over(left=profcore.is_profiling())
        """)
    assert (result.open, result.left) == (True, False)


REQUEST = """
    import asyncio
    async def request(pause):
        async with profcore.profile(enabled=True, output="out.profcore"):
            burn_a(0.05)
            await pause()
    def check():
        hand_over(profile=profcore.load("out.profcore"))
    async def forever():
        await asyncio.sleep(100)
    """
ENDINGS = {
    "anyio's scope": """
    import anyio
    async def main():
        with anyio.move_on_after(0.01) as scope:
            await request(forever)
        assert scope.cancelled_caught
        check()
    asyncio.run(main())
    """,
    "cancelled again and again": """
    async def main():
        task = asyncio.create_task(request(forever))
        while not task.done():
            await asyncio.sleep(0)
            task.cancel()
        assert task.cancelled()
        check()
    asyncio.run(main())
    """,
    "the loop's end": """
    async def main():
        task = asyncio.create_task(request(forever))
        await asyncio.sleep(0)
    asyncio.run(main())
    check()
    """,
    "a closed coroutine": """
    async def main():
        coroutine = request(forever)
        coroutine.send(None)
        coroutine.close()
        check()
    asyncio.run(main())
    """,
    "no executor": """
    async def main():
        await asyncio.get_running_loop().shutdown_default_executor()
        await request(lambda: asyncio.sleep(0))
        check()
    asyncio.run(main())
    """,
    "an interrupted save": """
    def interrupt(frame, event, argument):
        if frame.f_code.co_name == "_await":
            raise KeyboardInterrupt
    sys.setprofile(interrupt)
    try:
        with profcore.profile(enabled=True, output="out.profcore"):
            burn_a(0.05)
    except KeyboardInterrupt:
        profcore.shutdown()
        check()
    """,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_however_a_block_ends_its_output_is_saved(run, ending):
    if "anyio" in ending:
        pytest.importorskip("anyio")
    result = run(REQUEST + ENDINGS[ending])
    assert result.stderr == ""
    assert result.profile.total_seconds("burn_a") == about(0.05)


@pytest.mark.core
@pytest.mark.parametrize("gate", ["", "1"])
@pytest.mark.parametrize("earlier", ["no window", "a window", "a window on a living thread"])
def test_a_window_in_an_exit_handler_is_saved_with_the_run(run, gate, earlier):
    source = f"""
        import atexit
        @atexit.register
        def flush():
            with profcore.profile(enabled=True, output="late.profcore"):
                burn_a(0.1)
            profcore.start_profiling(enabled=True, output="open.profcore")
            burn_b(0.1)
        def window():
            with profcore.profile(enabled=True):
                burn_child(0.05)
        if "thread" in {earlier!r}:
            done = threading.Event()
            steps = lambda: (window(), done.set(), time.sleep(100))
            threading.Thread(target=steps, daemon=True).start()
            done.wait()
        elif {earlier!r} == "a window":
            window()
        """
    result = run(source, PROFCORE=gate, PROFCORE_OUTPUT="run.profcore")
    assert result.stderr == f"profcore: saved {run.cwd}/run.profcore\n" * bool(gate)
    assert profcore.load(run.cwd / "late.profcore").total_seconds("burn_a") == about(0.1)
    assert profcore.load(run.cwd / "open.profcore").total_seconds("burn_b") == about(0.1)
    if gate:
        whole = profcore.load(run.cwd / "run.profcore")
        assert ("burn_a" in whole, "burn_child" in whole) == (True, earlier != "no window")
    assert list(run.tmp.iterdir()) == []


@pytest.mark.core
def test_dropping_the_exit_handlers_ends_no_recording(run):
    result = run.record("import atexit; atexit._clear(); burn_a(0.1)")
    assert result.profile.total_seconds("burn_a") == about(0.1)


def test_a_cancelled_anyio_scope_does_not_spin_the_loop_while_output_is_saved(run):
    """anyio cancels again in each turn of the loop, which would keep the GIL from the save."""
    pytest.importorskip("anyio")
    result = run("""
        import asyncio, selectors, anyio

        class Counting(selectors.DefaultSelector):
            turns = 0

            def select(self, timeout=None):
                self.turns += 1
                assert self.turns < 100, "the loop spins"
                return super().select(timeout)

        async def main():
            with anyio.move_on_after(0.05) as scope:
                async with profcore.profile(enabled=True, output="out.profcore"):
                    burn_a(0.02)
                    await asyncio.sleep(60)
            hand_over(caught=scope.cancelled_caught, saved=os.path.exists("out.profcore"))

        asyncio.SelectorEventLoop(Counting()).run_until_complete(main())
        """)
    assert result.caught and result.saved
