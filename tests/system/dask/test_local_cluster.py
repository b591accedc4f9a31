"""Workers that are children of the client, or threads in it."""

import pytest
from helpers.running import PRELUDE
from helpers.samples import codes, diagnostics, names, samples_in
from helpers.tolerances import about

import profcore

CLUSTERS = PRELUDE + "from clusters import *\n"


def workers(profile):
    return sorted(process.worker for process in profile.processes if process.worker)


def test_one_block_profiles_every_worker_by_task_and_leaves_nothing(run):
    result = run(
        """
        if __name__ == "__main__":
            with local_cluster(n_workers=2, threads_per_worker=2) as cluster, Client(cluster) as c:
                early = on(c, 0, grind_when_told, 0.4, "go", prefix="early")
                wait_until(lambda: os.path.exists("go.waiting"))
                try:
                    with block(c, name="job", interval=0.3, output="job.profcore") as session:
                        open("go", "w").close()
                        early.result()
                        c.gather([
                            on(c, 0, grind, 0.3, prefix="first"),
                            on(c, 0, grind, 0.15, prefix="second"),
                            on(c, 1, compress, 0.3),
                        ])
                        burn_a(0.1)
                        during = all_traces(c)
                        raise KeyError("the job failed")
                except KeyError as error:
                    hand_over(error=error, profile=session.profile, during=during)
                hand_over(after=all_traces(c), hosts=listening_hosts())

                with block(c, mode="wall", interval=0.2, native=False) as session:
                    start = time.monotonic()
                    on(c, 1, time.sleep, 1.0).result()
                    elapsed = time.monotonic() - start
                hand_over(wall=session.profile, elapsed=elapsed, after_wall=all_traces(c))
        """,
        prelude=CLUSTERS,
    )
    profile = result.profile
    assert result.hosts == {"127.0.0.1"}
    assert result.error.args == ("the job failed",)
    assert workers(profile) == ["0", "1"]
    assert len({process.pid for process in profile.processes}) == len(profile.processes)
    assert [window.name for window in profile.windows] == ["job"] * 3
    assert not codes(profile) & {"uncaptured-child", "process-cut-short", "worker-not-profiled"}

    # The same function ran under two prefixes at once, on two threads of one worker.
    assert profile.filter(task="first", worker="0").total_seconds() == about(0.3)
    assert profile.filter(task="second", worker="0").total_seconds() == about(0.15)
    assert profile.filter(task="compress", worker="1").total_seconds() == about(0.3)
    assert profile.filter(pid=result.pid).total_seconds("burn_a") == about(0.1)
    assert 0.2 < profile.filter(task="early").total_seconds("burn") < 0.45
    assert all("_run_task" in names(sample) for sample in profile.filter(task="early").samples)
    assert any(names(s, "native").count("deflate") for s in samples_in(profile, "compress"))
    assert all(sample.complete for sample in samples_in(profile, "grind"))
    assert "profcore" not in {sample.thread_name for sample in profile.samples}
    assert "zlib.compress(data)" in profile.report()
    assert "second" in profile.report(group_by="task")
    assert len(profcore.load(run.cwd / "job.profcore").samples) == len(profile.samples)

    assert {"profcore", "profcore's patch"} <= set(result.during)
    assert result.after == result.after_wall == []
    assert not list(run.tmp.glob("profcore*"))

    # The sleep was handed in as several pieces, which neither overlap nor leave gaps.
    wall = result.wall
    assert 0.95 < wall.filter(task="sleep").total_seconds() < result.elapsed + 0.05
    for window in wall.windows[1:]:
        main_thread = wall.filter(process=window.process, tid=window.process.pid)
        lasted = (window.end_ns - window.start_ns) / 1e9
        assert main_thread.total_seconds() == pytest.approx(lasted, rel=0.1)
    assert not any(names(sample, "native") for sample in wall.samples)


@pytest.mark.parametrize("processes", [True, False])
def test_asyncio_tasks_keep_their_names_inside_and_beside_dasks(run, processes):
    profile = run(
        f"""
        if __name__ == "__main__":
            with local_cluster(n_workers=1, processes={processes}) as cluster, Client(cluster) as c:
                with block(c) as session:
                    on(c, 0, grind_in_a_task, 0.2, "inner", prefix="outer").result()
                    grind_in_a_task(0.1, "on-the-client")
                hand_over(profile=session.profile)
        """,
        prelude=CLUSTERS,
    ).profile
    both = profile.filter(task="inner", labels={"dask_task": "outer"})
    assert both.total_seconds("grind") == about(0.2)
    beside = profile.filter(task="on-the-client")
    assert beside.total_seconds("grind") == about(0.1)
    assert not any(sample.labels for sample in beside.samples)
    assert "By dask_task" in profile.report()


def test_workers_that_the_client_follows_as_children_count_once_in_the_runs_file(run):
    result = run(
        """
        if __name__ == "__main__":
            with local_cluster(n_workers=1) as cluster, Client(cluster) as c:
                with block(c, enabled=None, interval=0.3) as outer:
                    on(c, 0, grind, 0.2).result()
                    with block(c, enabled=None) as inner:
                        on(c, 0, grind, 0.2).result()
                with block(c, enabled=None):
                    on(c, 0, grind, 0.1).result()
                hand_over(outer=outer.profile, inner=inner.profile)
        """,
        prelude=CLUSTERS,
        PROFCORE=1,
    )
    (file,) = run.cwd.glob("*.profcore")
    for profile, seconds in ((result.outer, 0.4), (result.inner, 0.2), (profcore.load(file), 0.5)):
        assert workers(profile) == ["0"]
        assert "uncaptured-child" not in codes(profile)
        assert len({process.pid for process in profile.processes}) == len(profile.processes)
        assert profile.total_seconds("grind") == about(seconds, 3)
        assert profile.filter(task="grind", worker="0").total_seconds() == about(seconds, 3)


def test_a_local_worker_that_the_clients_perf_sees_too_counts_once_with_its_child(run, with_perf):
    result = run(
        """
        import subprocess

        if __name__ == "__main__":
            with local_cluster(n_workers=1) as cluster, Client(cluster) as c:
                with block(c, perf=True) as session:
                    on(c, 0, grind, 0.2).result()
                    child = [sys.executable, "-c", "import work; work.burn_b(0.1)"]
                    on(c, 0, subprocess.call, child).result()
                hand_over(profile=session.profile)
        """,
        prelude=CLUSTERS,
    )
    profile = result.profile
    assert "perf-unavailable" not in codes(profile)
    assert workers(profile) == ["0", "0"]
    assert len({process.pid for process in profile.processes}) == len(profile.processes)
    assert profile.filter(task="grind").total_seconds() == about(0.2)
    assert profile.filter(worker="0").total_seconds("burn_b") == about(0.1)


def test_workers_that_are_threads_of_an_asynchronous_client_count_once(run):
    result = run(
        """
        import asyncio

        async def main():
            cluster = local_cluster(n_workers=2, processes=False, asynchronous=True)
            async with cluster, Client(cluster, asynchronous=True) as c:
                async with block(c, enabled=None) as closed:
                    hand_over(while_closed=await c.run_on_scheduler(traces))
                async with block(c, scheduler=True) as session:
                    await c.gather([on(c, 0, grind, 0.2), on(c, 1, compress, 0.2)])
                hand_over(closed=closed.profile, profile=session.profile)
                hand_over(after=[*(await c.run(traces)).values(), await c.run_on_scheduler(traces)])
                errors = []
                for bad in {"interval": 0}, {"rate": 0}, {"scheduler": 1}, {"output": "no/x.txt"}:
                    try:
                        async with block(c, **bad):
                            pass
                    except profcore.ConfigError as error:
                        errors.append(str(error))
                try:
                    with block(c):
                        pass
                except profcore.ConfigError as error:
                    hand_over(errors=[*errors, str(error)])
                hand_over(started=await c.run_on_scheduler(traces))

        asyncio.run(main())
        """,
        prelude=CLUSTERS,
    )
    assert result.closed is None
    assert result.while_closed == result.started == []
    profile = result.profile
    assert [(p.pid, p.worker) for p in profile.processes] == [(result.pid, "0, 1")]
    assert profile.filter(task="grind").total_seconds() == about(0.2)
    assert profile.total_seconds("compress") == about(0.2)
    assert {s.labels.get("dask_task") for s in profile.samples} == {None, "grind", "compress"}
    assert result.after == [[], [], []]
    expected = "interval must", "rate must", "scheduler must", "cannot write", "async with"
    assert all(text in error for text, error in zip(expected, result.errors, strict=True))


def test_tasks_that_share_a_block_keep_their_own_windows_though_one_is_cancelled(run):
    result = run(
        """
        import asyncio, anyio

        async def main():
            cluster = local_cluster(n_workers=1, processes=False, asynchronous=True)
            async with cluster, Client(cluster, asynchronous=True) as c:
                shared, entered = block(c, output="{seq}.profcore"), asyncio.Event()
                async def first():
                    with anyio.CancelScope() as scope:
                        async with shared:
                            tasks.append(asyncio.create_task(second()))
                            await entered.wait()
                            await on(c, 0, grind, 0.1)
                            scope.cancel()
                            await asyncio.sleep(100)
                async def second():
                    async with shared:
                        entered.set()
                        await asyncio.wait(tasks[:1])
                        await on(c, 0, compress, 0.1)
                tasks = [asyncio.create_task(first())]
                await tasks[0], await tasks[1]
                hand_over(after=await c.run_on_scheduler(traces))

        asyncio.run(main())
        """,
        prelude=CLUSTERS,
    )
    first, second = (profcore.load(run.cwd / f"{number}.profcore") for number in (1, 2))
    assert (first.total_seconds("grind"), first.total_seconds("compress")) == (about(0.1), 0)
    assert second.total_seconds("compress") == about(0.1)
    assert result.after == []


def test_workers_that_join_die_retire_or_freeze_do_not_cost_the_profile(run):
    result = run(
        """
        import signal

        def handed_in(session, name):
            time.sleep(0.5)
            return session.snapshot().filter(worker=str(name)).total_seconds("grind") > 0.15

        if __name__ == "__main__":
            with local_cluster(n_workers=0) as cluster, Client(cluster) as c:
                with block(c, interval=1, native=False) as session:
                    cluster.scale(2)
                    c.wait_for_workers(2)
                    killed = on(c, 0, os.getpid).result()
                    on(c, 0, grind, 0.2).result()
                    wait_until(lambda: handed_in(session, 0))
                    before = set(c.nthreads())
                    os.kill(killed, signal.SIGKILL)
                    wait_until(lambda: set(c.nthreads()) - before)
                    on(c, 1, grind, 0.2).result()
                    assert c.retire_workers(names=[1], close_workers=True)
                    restarted = on(c, 0, os.getpid).result()
                    on(c, 0, compress, 0.2).result()
                hand_over(profile=session.profile, killed=killed, restarted=restarted)
                hand_over(after=all_traces(c))

                os.kill(restarted, signal.SIGSTOP)
                with block(c, timeout=1, interval=1, native=False) as unheard:
                    pass
                os.kill(restarted, signal.SIGCONT)
                wait_until(lambda: not any(c.run(traces).values()))

                with block(c, timeout=4, interval=1, native=False) as session:
                    wait_until(lambda: any("profcore's patch" in t for t in c.run(traces).values()))
                    on(c, 0, grind, 0.2).result()
                    wait_until(lambda: handed_in(session, 0))
                    os.kill(restarted, signal.SIGSTOP)
                    start = time.monotonic()
                hand_over(waited=time.monotonic() - start)
                os.kill(restarted, signal.SIGCONT)
                wait_until(lambda: not any(c.run(traces).values()))
                hand_over(unheard=unheard.profile, frozen=session.profile)
        """,
        prelude=CLUSTERS,
    )

    def said(profile, code, *words):
        found = diagnostics(profile, code)
        return [d for d in found if all(word in d.message for word in words)]

    profile = result.profile
    assert workers(profile) == ["0", "0", "1"]
    assert 0.15 < profile.filter(pid=result.killed, task="grind").total_seconds() < 0.23
    assert profile.filter(pid=result.killed).total_seconds("grind") == about(0.2)
    assert profile.filter(worker="1", task="grind").total_seconds() == about(0.2)
    assert profile.filter(pid=result.restarted).total_seconds("compress") == about(0.2)
    (death,) = said(profile, "process-cut-short", "Worker 0 (tcp://127.0.0.1:", "left the cluster")
    assert death.process.pid == result.killed
    assert said(profile, "process-cut-short", "Worker 1 ", "retired")
    assert result.after == []

    assert said(result.unheard, "worker-not-profiled")
    assert result.waited < 40
    assert result.frozen.total_seconds("grind") > 0.15
    assert said(result.frozen, "process-cut-short", "Worker 0 ", "within 4 s")


def test_only_a_client_is_accepted_and_dask_is_not_imported_for_that(run):
    result = run(
        """
        import profcore.dask
        try:
            profcore.dask.profile("tcp://127.0.0.1:8786")
        except profcore.ConfigError as error:
            hand_over(message=str(error), modules=set(sys.modules))
        """
    )
    assert "must be a distributed.Client" in result.message
    assert not result.modules & {"dask", "distributed", "attrs"}
