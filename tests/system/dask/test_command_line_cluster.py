"""A scheduler and workers that share nothing with the client but loopback."""

import sys
import sysconfig
from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.machine import unshare
from helpers.paths import PROGRAMS
from helpers.running import PRELUDE
from helpers.samples import codes, names, samples_in
from helpers.tolerances import about

CLUSTERS = PRELUDE + "from clusters import *\n"
LIBRARY = """
#include <time.h>
static long used_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
static __attribute__((noinline)) void hidden_inner(long end) {
    while (used_ms() < end)
        for (volatile int i = 0; i < 20000; i++) {}
}
int outer(int ms) { hidden_inner(used_ms() + ms); return 1; }
"""
# Runs Dask on a host of its own, as far as names, pids, files and clocks go.
ANOTHER_HOST = """
import os, runpy, shutil, socket, subprocess, sys
from profcore.options import real

host, private, library, skew = sys.argv[1:5]
socket.sethostname(host)
subprocess.run(["mount", "-t", "tmpfs", "none", private], check=True)
shutil.copy(library, private)
os.environ["TMPDIR"] = private
true_time_ns = real.time_ns  # No namespace holds the time of day.
real.time_ns = lambda: true_time_ns() + int(skew) * 10**9
sys.argv = sys.argv[6:]
runpy.run_module("dask", run_name="__main__")
"""


def namespaces(monotonic_ahead):
    own = "--map-root-user", "--mount", "--uts", "--pid", "--mount-proc", "--time"
    return unshare(*own, f"--monotonic={monotonic_ahead}", "--fork", "--kill-child")


def test_hosts_with_their_own_files_pids_and_clocks_make_one_timeline(run, tmp_path):
    private = tmp_path / "private"
    private.mkdir()
    (tmp_path / "private.c").write_text(LIBRARY)
    library = compile_library(tmp_path / "libprivate.so", tmp_path / "private.c")
    launcher = [sys.executable, "-c", ANOTHER_HOST]
    commands = {
        host: [*namespaces(ahead), *launcher, host, str(private), str(library), str(skew)]
        for host, ahead, skew in (("north", 5000, 700), ("south", 90000, -300))
    }
    result = run(
        f"""
        with CommandLineCluster() as cluster:
            cluster.scheduler()
            for host, command in {commands}.items():
                cluster.worker(host[0], command)
            c = cluster.client()
            c.wait_for_workers(2)
            os.remove({str(library)!r})
            for name in "ns":  # A thread that starts on a crowded machine is found late.
                on(c, name, grind, 0.001).result()
            spans = {{}}
            with block(c, scheduler=True, interval=0.5) as session:
                for name, milliseconds in ("n", 200), ("s", 100):
                    start_ns = time.time_ns()
                    on(c, name, call_library, "{private}/libprivate.so", milliseconds).result()
                    spans[name] = start_ns, time.time_ns()
                c.run_on_scheduler(grind, 0.1)
            hand_over(profile=session.profile, spans=spans, after=all_traces(c))
            hand_over(hosts=listening_hosts())
        """,
        prelude=CLUSTERS,
    )
    profile = result.profile
    assert result.hosts == {"127.0.0.1"}
    assert not list(private.iterdir())
    remote = {(p.worker, p.host, p.pid) for p in profile.processes if p.worker in ("n", "s")}
    assert remote == {("n", "north", 1), ("s", "south", 1)}
    assert profile.filter(host="north").total_seconds("hidden_inner") == about(0.2)
    assert profile.filter(host="south").total_seconds("hidden_inner") == about(0.1)
    assert profile.filter(worker="scheduler").total_seconds("grind") == about(0.1)
    assert "north" in profile.report(group_by="host")
    margin_ns = 250_000_000  # Half of a round trip on a crowded machine.
    for sample in samples_in(profile, "hidden_inner"):
        start_ns, end_ns = result.spans[sample.process.worker]
        assert start_ns - margin_ns < sample.time_ns < end_ns + margin_ns
        assert names(sample).index("call_library") < names(sample).index("outer")
        assert sample.task == "call_library"
    assert result.after == []


@pytest.fixture
def without_profcore(tmp_path):
    """A PYTHONPATH with all else that is installed, for `python -S`."""
    packages = tmp_path / "packages"
    packages.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "profcore" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    return f"{packages}:{PROGRAMS}"


def test_workers_that_cannot_record_are_named_and_a_lost_client_ends_the_block(
    run, without_profcore
):
    result = run(
        f"""
        def plugins(dask_worker):
            return [name for name in dask_worker.plugins if "profcore" in name]

        with CommandLineCluster() as cluster:
            bare = dict(python=[sys.executable, "-S"], PYTHONPATH={without_profcore!r})
            cluster.scheduler(**bare)
            cluster.worker("good")
            cluster.worker("off", PROFCORE="0")
            c = cluster.client()
            c.wait_for_workers(2)
            with block(c) as session:
                cluster.worker("bare", **bare)
                hand_over(answer=on(c, "bare", abs, -7).result())
                on(c, "good", grind, 0.1).result()
            hand_over(profile=session.profile, after=c.run(plugins))

            doomed = cluster.client()
            with block(doomed) as session:
                doomed.close()
            hand_over(orphaned=session.profile)
            wait_until(lambda: not any([c.run_on_scheduler(plugins), *c.run(plugins).values()]))
            wait_until(lambda: not any(c.run(traces).values()))
        """,
        prelude=CLUSTERS,
    )
    assert result.answer == 7
    assert result.profile.filter(worker="good").total_seconds("grind") == about(0.1)
    diagnostics = result.profile.diagnostics
    bare, off = sorted(d.message for d in diagnostics if d.code == "worker-not-profiled")
    assert bare.startswith("Worker bare (") and "pip install 'profcore[dask]==" in bare
    assert off.startswith("Worker off (") and "PROFCORE=0" in off
    assert list(result.after.values()) == [[], [], []]
    assert "worker-not-profiled" in codes(result.orphaned)
