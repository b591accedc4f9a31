"""A perf or a kernel from before 5.12. `.ci/run` unpacks Debian 11's perf."""

import os
import subprocess

import pytest
from helpers.machine import ARCH, missing
from helpers.paths import ROOT
from helpers.samples import codes, diagnostics, names

OLD = ROOT / ".ci" / "cache" / "perf-5.10" / "usr"
TOOL = 'subprocess.run("head -c 30000000 /dev/zero | sha256sum >/dev/null", shell=True)'


def put_on_path(run, body):
    path = run.folder / "perf"
    path.write_text(f"#!/bin/sh\necho >> {run.folder}/starts\n{body}\n")
    path.chmod(0o755)
    run.variables["PATH"] = f"{run.folder}:{os.environ['PATH']}"
    return path


@pytest.fixture
def old_perf(run):
    if not OLD.exists():
        missing("perf 5.10 is not unpacked: see .ci/run")
    libraries = OLD / "lib" / f"{ARCH}-linux-gnu"
    return put_on_path(run, f'LD_LIBRARY_PATH={libraries} exec {OLD}/bin/perf_5.10 "$@"')


@pytest.fixture
def old_kernel(run, perf):
    """What perf says there."""
    words = "Failed: no support to record build id in mmap events, update your kernel."
    refusal = f'case "$*" in *--buildid-mmap*) echo "{words}" >&2; exit 234; esac'
    put_on_path(run, f'{refusal}\nexec {perf} "$@"')


def tool_leaves(profile):
    return [s.stack[-1] for s in profile.samples if s.process.command == "sha256sum"]


@pytest.mark.parametrize("old", ["old_perf", "old_kernel"])
def test_all_that_perf_adds_is_there_and_what_it_lacks_is_tried_once(request, run, kernel, old):
    request.getfixturevalue(old)
    result = run(f"""
        with window():
            with window() as inner:
                {TOOL}
            hand_over(inner=inner.profile)
        start(perf_flags="-e page-faults")
        read_zero(0.3, 4 << 20)
        touch_pages(20_000)
        stop()
        assert children() == []
    """)
    assert any((leaf.library or "").endswith("/sha256sum") for leaf in tool_leaves(result.inner))
    assert any({"<module>", "vfs_read"} <= {*names(s)} for s in result.profile.samples)
    assert result.profile.event("page-faults").total() > 10_000
    for profile in result.inner, result.profile:
        assert not codes(profile) & {"perf-unavailable", "perf-died", "library-changed"}
    assert (run.folder / "starts").read_text() == "\n" * 3


def test_a_perf_that_cannot_pause_misses_no_library_between_windows(run, old_perf):
    profile = run("""
        with window(perf_keep=True):
            pass
        with subprocess.Popen("sha256sum", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as p:
            p.stdin.write(bytes(1 << 20))
            start(perf_keep=True)
            p.stdin.write(bytes(30 << 20))
        stop()
    """).profile
    assert any((leaf.library or "").endswith("/sha256sum") for leaf in tool_leaves(profile))


def test_events_have_the_names_that_perf_gives_them(run, old_perf):
    flags = (
        "-e cycles -e {minor-faults,task-clock}:u,page-faults/period=2,name=touched/ "
        "--event=faults/period=3,call-graph=no/,cs"
    )
    source = f"start(perf_flags={flags!r}); touch_pages(5000); time.sleep(0.01); stop()"
    profile = run(source, PROFCORE_PERF_DATA="raw").profile
    (raw,) = (run.cwd / "raw").iterdir()
    listed = subprocess.check_output([old_perf, "evlist", "-i", raw], text=True).split()
    assert sorted(profile.events) == sorted(name.removesuffix(":u") for name in listed[:-2])
    assert profile.event("touched").total() == pytest.approx(5000, rel=0.2)


def test_one_name_for_several_events_is_refused(run, old_perf):
    put_on_path(run, old_perf.read_text().replace('"$@"', '"$@" -e cs'))
    profile = run("start(); burn(0.1); stop(); assert children() == []").profile
    (refusal,) = diagnostics(profile, "perf-unavailable")
    assert "Name each event in full" in refusal.message and "burn" in profile
