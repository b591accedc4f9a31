"""Memory from the command line, in a service, under pytest and in a running process."""

import re
import sys
from collections import Counter

import pytest
from helpers.machine import tool
from helpers.running import PROFCORE
from helpers.samples import codes
from helpers.sink import Sink, otlp_profile, pyroscope_series
from helpers.tolerances import MiB, about_bytes
from programs.processes import wait_until

import profcore

JOB = """
    def leak():
        return bytearray(20 * MiB)
    kept = leak()
    spike(64 * MiB)
    burn(0.05)
    os._exit(0)
"""
SERVICE = """
    import glob
    from processes import wait_until
    def next_intervals():
        known = len(glob.glob("out/*.profcore"))
        wait_until(lambda: len(glob.glob("out/*.profcore")) > known + 2)
    def cache(): return bytearray(20 * MiB)
    def passing(): return bytearray(30 * MiB)
    def leak(): return bytearray(10 * MiB)
    kept = [cache(), passing()]
    next_intervals()
    hand_over(before=time.time())
    kept[1:] = [leak()]
    next_intervals()
    os._exit(0)
"""
CONTINUOUS = {"PROFCORE": "continuous", "PROFCORE_INTERVAL": 0.2, "PROFCORE_OUTPUT": "out"}


def test_run_reports_the_users_lines_and_pprof_reads_the_heap(run, cli):
    script = run.write(JOB)
    run.profcore("run", "--memory", "-o", "out.profcore", script, PROFCORE_MEMORY="")
    head, _, rest = cli("report", "out.profcore").stdout.partition("At the heap's peak")
    peak, _, live = rest.partition("Call tree")[0].partition("Still live")
    assert re.search(r"Heap: 8\d\.\d ± \S+ MiB at its peak, 2\d\.\d ± \S+ MiB still live", head)
    assert re.search(r"\A.*\n +64\.0 MiB .* spike +return len\(bytearray\(size\)\)", peak)
    assert re.search(r"\A.*\n +20\.0 MiB .* leak +return bytearray\(20 \* MiB\)", live)
    assert "spike" not in live
    cli("convert", "out.profcore", "out.pprof")
    for kind, name, size in ("alloc_space", "spike", 64), ("inuse_space", "leak", 20):
        flags = "-symbolize=none", "-top", "-unit=MB", f"-sample_index={kind}"
        top = tool("go", "tool", "pprof", *flags, run.cwd / "out.pprof")
        assert re.search(rf" {size}(\.0\d)?MB +\S+%  {name}\n", top), top


def test_each_interval_tells_all_that_is_live(run):
    result = run(SERVICE, **CONTINUOUS)
    out = run.cwd / "out"
    whole, last = profcore.load(out), profcore.load(out, last=0.2)
    earlier = profcore.load(out, until=result.before)
    for profile in (whole, last, whole.filter(last=0.2)):
        live = profile.event("live")
        sizes = [live.total(name) for name in ("cache", "passing", "leak")]
        assert sizes == [about_bytes(20 * MiB), 0, about_bytes(10 * MiB)]
        assert "heap-incomplete" not in codes(profile)
    assert earlier.event("live").total("passing") == about_bytes(30 * MiB)
    assert whole.event("allocated").total("cache") == about_bytes(20 * MiB)
    assert last.event("allocated").total("cache") == 0
    assert "bytearray(20 * MiB)" in last.report()
    grown = profcore.diff(earlier.event("live"), last.event("live")).regressions(5)
    assert "leak" in {change.name for change in grown} - {"cache"}


def test_servers_get_what_was_allocated_and_what_is_in_use(run):
    with Sink() as otlp, Sink() as pyroscope:
        urls = {"PROFCORE_OTLP_URL": otlp.url, "PROFCORE_PYROSCOPE_URL": pyroscope.url}
        run(SERVICE, **CONTINUOUS, **urls)
    by_kind = {}
    for profile in map(otlp_profile, otlp.accepted()):
        sizes = Counter()
        for sample in profile.samples:
            sizes.update(dict.fromkeys(sample.stack, sample.value))
        by_kind.setdefault(profile.kind, []).append(sizes)
    allocated, in_use = by_kind["alloc_space", "bytes"], by_kind["inuse_space", "bytes"]
    assert sum(sizes["cache"] for sizes in allocated) == about_bytes(20 * MiB)
    assert sum(sizes["cache"] > 0 for sizes in in_use) > 4
    assert (in_use[-1]["passing"], in_use[-1]["leak"]) == (0, about_bytes(10 * MiB))
    series = [pyroscope_series(body) for body in pyroscope.accepted()]
    *_, latest = (each for each in series if each.labels["__name__"] == "memory")
    (run.folder / "pushed.pb").write_bytes(latest.pprof)
    raw = tool("go", "tool", "pprof", "-symbolize=none", "-raw", run.folder / "pushed.pb")
    assert "inuse_space/bytes" in raw and "PeriodType: space bytes" in raw


def test_pytest_shows_each_tests_peak(run):
    (run.cwd / "test_suite.py").write_text(
        "kept = []\n"
        "def test_small(): kept.append(bytearray(20 << 20))\n"
        "def test_large(): len(bytearray(60 << 20))\n"
    )
    words = "-m", "pytest", "-p", "profcore.integrations.pytest.plugin", "--profcore-memory"
    done = run.python(*words, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, PROFCORE_MEMORY="")
    peaks = done.stdout.partition("highest peaks")[2].partition("slowest")[0]
    rows = re.findall(r"^ +(\d+)\.\d.*? MiB +(.*?)  test_suite.py::(\w+)", peaks, re.MULTILINE)
    assert [(row[0], row[2]) for row in rows] == [("60", "test_large"), ("20", "test_small")]
    assert rows[1][1].startswith("20.") and "test_suite.py:3" in peaks


@pytest.mark.parametrize("ending", ["Ctrl-C", "SIGKILL"])
def test_attach_hooks_a_running_process_and_leaves_no_hook(run, ending):
    source = """
        from processes import wait_until
        library = allocators()
        print(flush=True)
        wait_until(library.is_hooked)
        time.sleep(0.2)
        kept = keep(8 * MiB), library.via_malloc(4, MiB)
        print(flush=True)
        wait_until(lambda: not library.is_hooked())
        """
    process = run.start(sys.executable, run.write(source), PROFCORE=1, PROFCORE_MEMORY="")
    process.stdout.readline()
    words = "attach", str(process.pid), "--memory", "-o", "out.profcore"
    visitor = run.start(PROFCORE, *words, PROFCORE_MEMORY="")
    process.stdout.readline()
    visitor.send_signal(2 if ending == "Ctrl-C" else 9)
    wait_until(lambda: visitor.poll() is not None)
    process.finish()
    if ending == "Ctrl-C":
        live = profcore.load(run.cwd / "out.profcore").event("live")
        assert (live.total("keep"), live.total("via_malloc")) == (about_bytes(8 * MiB), 4 * MiB)


def test_a_cluster_has_each_workers_heap(run):
    result = run("""
        from clusters import *
        import work
        def hold(size): work.held = keep(size)
        if __name__ == "__main__":
            with local_cluster(n_workers=2) as cluster, Client(cluster) as client:
                with block(client, memory=True, interval=0.2) as session:
                    client.gather([on(client, 0, hold, 10 * MiB), on(client, 1, hold, 20 * MiB)])
                    time.sleep(0.5)
                    on(client, 1, hold, 0).result()
                hand_over(profile=session.profile)
        """)
    first, second = (result.profile.filter(worker=name) for name in "01")
    assert first.event("live").total("keep") == about_bytes(10 * MiB)
    assert second.event("peak").total("keep") == about_bytes(20 * MiB)
    assert second.event("live").total("keep") == about_bytes(0)
    assert second.peak_rss > 20 * MiB
