import pytest
from helpers.samples import names, samples_in
from helpers.tolerances import about

pytest.importorskip("gevent")

PATCH = "from gevent import monkey; monkey.patch_all()"


@pytest.mark.parametrize(("patch_first", "mode"), [(True, "wall"), (False, "cpu")])
def test_patched_threads_are_charged_to_real_ones(run, patch_first, mode):
    result = run(
        f"""
        {PATCH if patch_first else ""}
        import os, profcore
        profcore.start_profiling(enabled=True, mode={mode!r})
        {"" if patch_first else PATCH}
        import gevent.threadpool, threading
        from work import *
        threads = [threading.Thread(target=burn_a, args=(0.0002,)) for _ in range(1000)]
        for thread in threads:
            thread.start()
        pool = gevent.threadpool.ThreadPool(2)
        jobs = [pool.spawn(burn_b, 0.1) for _ in range(2)]
        for thread in threads:
            thread.join()
        gevent.wait(jobs)
        hand_over(profile=profcore.stop_profiling())
        """,
        prelude="",
    )
    running = result.profile.filter(state="running")
    on_main = {(sample.tid, sample.thread_name) for sample in samples_in(running, "burn_a")}
    assert on_main == {(result.pid, "MainThread")}
    assert result.pid not in {sample.tid for sample in samples_in(running, "burn_b")}
    assert running.total_seconds("burn_b") == about(0.2, 2)
    assert running.total_seconds("burn_a") > 0.15
    assert result.stderr == ""


@pytest.mark.parametrize("mode", ["cpu", "wall"])
def test_no_stack_has_frames_of_another_greenlet(run, mode):
    result = run.record(
        """
        gevent.joinall([start(n) for n in range(50) for start in (starts_a, starts_b)])
        before = time.thread_time()
        gevent.sleep(0.5)
        hand_over(idle_cpu=time.thread_time() - before, idle_until=time.time_ns())
        """,
        setup="""
        import gevent
        library = helper()
        def burn_a():
            for _ in range(40):
                burn(0.0001)
                gevent.sleep(0)
        def burn_b():
            for _ in range(40):
                library.c_loop(200_000)
                gevent.sleep(0)
        def starts_a(n): return gevent.spawn(burn_a)
        def starts_b(n): return gevent.spawn(burn_b)
        """,
        options=f"mode={mode!r}, rate=5000",
    )
    profile = result.profile
    foreign = {
        "burn": {"burn_b", "c_loop", "Hub.run", "<module>", "Py_RunMain"},
        "c_loop": {"burn_a", "burn", "Hub.run", "<module>", "Py_RunMain"},
    }
    for leaf, caller in {"burn": "burn_a", "c_loop": "burn_b"}.items():
        for sample in samples_in(profile, leaf):
            assert caller in names(sample), names(sample)
            assert foreign[leaf].isdisjoint(names(sample)), names(sample)
    running = profile.filter(state="running").samples
    idle = [s for s in running if 0 < result.idle_until - s.time_ns < 450_000_000]
    assert sum(sample.weight_ns for sample in idle) / 1e9 < result.idle_cpu + 0.02
    assert (profile.total_seconds("Hub.run") > 0.4) == (mode == "wall")


def test_a_sample_in_the_middle_of_a_switch_belongs_to_neither_greenlet(run):
    profile = run.record(
        "end = time.thread_time() + 0.2; first.switch()",
        setup="""
        import greenlet, json
        def plain():
            while True:
                second.switch()
        def called_from_c(_):
            while time.thread_time() < end:
                first.switch()
        first = greenlet.greenlet(plain)
        second = greenlet.greenlet(lambda: json.dumps(object(), default=called_from_c))
        """,
        options="rate=10_000",
    ).profile
    for sample in samples_in(profile, "plain"):
        assert not any("/_json." in (frame.library or "") for frame in sample.stack), names(sample)
