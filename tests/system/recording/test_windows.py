import pytest
from helpers.samples import codes, names, samples_in
from helpers.tolerances import about

import profcore


def test_starting_twice_is_refused_and_any_thread_may_stop(run):
    result = run("""
        seen = [profcore.stop_profiling(), profcore.start_profiling("a", enabled=True)]
        seen += [profcore.start_profiling("b", enabled=True), profcore.is_profiling()]
        burn_a(0.05)
        stopper = threading.Thread(target=lambda: hand_over(profile=profcore.stop_profiling()))
        stopper.start()
        stopper.join()
        hand_over(seen=[*seen, profcore.is_profiling(), profcore.stop_profiling()])
        """)
    assert result.seen == [None, True, False, True, False, None]
    assert [window.name for window in result.profile.windows] == ["a"]
    assert result.profile.total_seconds("burn_a") == about(0.05)


def test_nested_and_overlapping_windows_each_get_their_own_span(run):
    result = run("""
        with profcore.profile(enabled=True) as outer:
            burn_a(0.1)
            with profcore.profile(enabled=True, rate=50) as inner:
                burn_b(0.1)
            profcore.start_profiling(enabled=True)
            burn_a(0.1)
        burn_child(0.1)
        hand_over(late=profcore.stop_profiling(), outer=outer.profile, inner=inner.profile)
        """)
    spans = {"outer": (0.2, 0.1, 0), "inner": (0, 0.1, 0), "late": (0.1, 0, 0.1)}
    for window, seconds in spans.items():
        profile = getattr(result, window)
        for name, expected in zip(("burn_a", "burn_b", "burn_child"), seconds, strict=True):
            assert profile.total_seconds(name) == (expected and about(expected, 2)), (window, name)
        assert ("options-ignored" in codes(profile)) == (window == "inner")


@pytest.mark.parametrize("mode", ["cpu", "wall"])
def test_a_windows_duration_is_that_of_its_block(run, mode):
    """The tests of wall time take the duration for the truth."""
    result = run(f"""
        from stopwatch import elapsed, timed
        for _ in range(2):  # The first window loads profcore, which would make `outside` long.
            elapsed.clear()
            with timed("outside"), profcore.profile(enabled=True, mode={mode!r}) as session:
                with timed("inside"):
                    time.sleep(0.2)
        hand_over(profile=session.profile, **elapsed)
        """)
    assert result.inside <= result.profile.duration_seconds <= result.outside


def test_the_next_window_gets_the_rate_that_it_asks_for(run):
    result = run("""
        for rate in 1000, 100:
            with profcore.profile(enabled=True, rate=rate) as session:
                burn_a(0.2)
        hand_over(profile=session.profile)
        """)
    assert 10 <= len(result.profile.samples) <= 30
    assert result.profile.total_seconds() == pytest.approx(0.2, abs=0.03)
    assert "options-ignored" not in codes(result.profile)


def test_an_exception_passes_through_and_the_profile_is_there(run):
    result = run("""
        error = KeyError("mine")
        try:
            with profcore.profile(enabled=True) as session:
                burn_a(0.05)
                raise error
        except KeyError as caught:
            untouched = caught is error and not caught.__context__
            hand_over(untouched=untouched and not caught.__traceback__.tb_next)
        hand_over(profile=session.profile)
        """)
    assert result.untouched
    assert result.profile.total_seconds("burn_a") == about(0.05)


def test_calls_of_a_decorated_function_add_up_and_recursion_counts_once(run):
    result = run(
        """
        import asyncio

        @profcore.profile(output="calls.profcore")
        def descend(depth):
            "Its own words."
            burn_a(0.03)
            return depth and descend(depth - 1) + 1

        @profcore.profile("awaited")
        async def fetch():
            await asyncio.sleep(0)
            burn_b(0.05)
            return "fetched"

        values = [descend(2), descend(1), asyncio.run(fetch()), descend.__doc__]
        hand_over(values=values, written_early=os.path.exists("calls.profcore"))
        """,
        PROFCORE="1",
        PROFCORE_OUTPUT="run.profcore",
    )
    assert (result.values, result.written_early) == ([2, 1, "fetched", "Its own words."], False)
    calls = profcore.load(run.cwd / "calls.profcore")
    assert [window.name for window in calls.windows] == ["__main__.descend"] * 2
    assert calls.total_seconds() == about(0.15, 2)
    assert names(samples_in(calls, "burn")[0], "python") == [
        "<module>",
        "descend",
        "burn_a",
        "burn",
    ]
    awaited = profcore.load(run.cwd / "run.profcore").filter(window="awaited")
    assert awaited.total_seconds("burn_b") == about(0.05)


def test_calls_shorter_than_the_period_are_sampled_in_proportion(run):
    result = run(
        """
        def spin():
            for _ in range(3000):
                pass

        @profcore.profile("short")
        def inside():
            spin()

        def outside():
            spin()

        start = time.thread_time()
        for _ in range(5000):
            spin()
        hand_over(truth=time.thread_time() - start)
        for _ in range(5000):
            inside()
            outside()
        """,
        PROFCORE="1",
        PROFCORE_OUTPUT="run.profcore",
    )
    profile = profcore.load(run.cwd / "run.profcore")
    assert "outside" not in profile
    assert sum(window.calls for window in profile.windows) == 5000
    assert len(profile.windows) < 2500
    assert 0.4 < profile.total_seconds("inside") / result.truth < 2.5


def test_a_snapshot_leaves_the_window_open(run):
    result = run.record("""
        burn_a(0.1)
        early = profcore.snapshot()
        burn_b(0.1)
        hand_over(early=early, later=session.snapshot())
        """)
    assert result.early.total_seconds("burn_a") == about(0.1)
    assert "burn_b" not in result.early
    assert result.later.total_seconds("burn_b") == about(0.1)
    assert result.profile.total_seconds("burn") == about(0.2, 2)


@pytest.mark.core
@pytest.mark.usefixtures("either_thread")
def test_shutdown_releases_everything_and_profiles_stay_readable(run):
    result = run("""
        import gc

        def state():
            counts = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]
            return counts, dict(os.environ), os._exit, os.execv, gc.callbacks[:]

        before = state()
        with profcore.profile(enabled=True) as unread:
            burn_a(0.05)
        profcore.start_profiling(enabled=True)
        profcore.shutdown()
        while state()[0] > before[0]:  # The kernel lists a joined thread for a moment longer.
            time.sleep(0.01)
        left = os.listdir(os.environ["TMPDIR"])
        hand_over(same=state() == before, left=left, open=profcore.is_profiling())
        with profcore.profile(enabled=True) as again:
            burn_b(0.05)
        hand_over(unread=unread.profile, again=again.profile)
        """)
    assert (result.same, result.left, result.open) == (True, [], False)
    assert result.unread.total_seconds("burn_a") == about(0.05)
    assert result.again.total_seconds("burn_b") == about(0.05)


def test_a_profile_can_be_read_by_a_later_exit_handler(run):
    result = run("""
        import atexit
        atexit.register(lambda: hand_over(profile=session.profile))
        with profcore.profile(enabled=True) as session:
            burn_a(0.05)
        """)
    assert result.profile.total_seconds("burn_a") == about(0.05)


def test_our_own_frames_and_threads_never_appear(run):
    result = run.record("""
        for _ in range(20):
            with profcore.profile(enabled=True) as inner:
                burn_a(0.002)
            inner.profile.report()
        """)
    samples = result.profile.samples
    places = {frame.library or frame.file or "" for sample in samples for frame in sample.stack}
    assert [place for place in places if place.startswith(profcore.__path__[0])] == []
    assert {n for s in samples for n in names(s, "python")} == {"<module>", "burn_a", "burn"}
    assert {sample.thread_name for sample in samples} == {"MainThread"}


@pytest.mark.parametrize("mode", ["cpu", "wall"])
def test_a_long_recording_that_is_read_in_parts_loses_and_repeats_nothing(run, mode):
    result = run(f"""
        from profcore.reader import parts
        sys.frozen = True  # The reader's code runs here, where it can be changed.
        with profcore.profile(enabled=True, mode={mode!r}) as session:
            for _ in range(3):
                burn_a(0.1)
                time.sleep(0.05)
        hand_over(whole=session.profile)
        parts._SAMPLES_AT_ONCE = 20
        session._window.claim.answer = None
        hand_over(parts=session._window.claim.profile())
        """)
    whole, parts = (p.filter(state="running") for p in (result.whole, result.parts))
    assert [s.time_ns for s in parts.samples] == [s.time_ns for s in whole.samples]
    assert result.parts.total_seconds() == pytest.approx(result.whole.total_seconds(), abs=0.01)
