"""The resident set: its size in every profile, and where it grew."""

import pytest
from helpers.samples import samples_in
from helpers.tolerances import MiB


def near(size):
    """Growth is counted in steps of 1 MiB, and the interpreter adds a little."""
    return pytest.approx(size, abs=0.1 * size + 4 * MiB)


@pytest.mark.core
def test_every_profile_has_the_peak_of_the_resident_set(run):
    setup = """
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        library = allocators()
        """
    body = "hand_over(before=resident()); len(b'x' * (100 * MiB)); burn(0.05)"
    result = run.record(body, setup=setup, options="memory=False")
    assert result.profile.peak_rss == near(result.before + 100 * MiB)
    assert "Peak RSS: 1" in result.profile.report().splitlines()[1]


def test_a_window_does_not_inherit_an_earlier_peak(run):
    setup = "import mmap; mmap.mmap(-1, 200 * MiB, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()"
    result = run.record("burn(0.05)", setup=setup, options="memory=False")
    assert 0 < result.profile.peak_rss < 100 * MiB


@pytest.mark.parametrize("events", ["with", "without"])
def test_growth_that_no_hook_sees_is_placed_and_pointed_to(run, events):
    setup = """
        def touch(): library.map_and_touch(1 << 30, 200 * MiB)
        def read():
            with open("/dev/zero", "rb", buffering=0) as zero:
                zero.readinto(mapped := mmap.mmap(-1, 200 * MiB))
                return mapped
        import mmap
        library = allocators()
        """
    body = "touch(); burn_a(0.15); kept = read(); burn_b(0.15)"
    run.prelude += "helper().forbid(b'perf_event_open', 1)\n" * (events == "without")
    profile = run.record(body, setup=setup).profile
    resident = profile.event("resident")
    assert resident.total() == near(400 * MiB)
    assert resident.total("touch") == near(200 * MiB)
    assert resident.total("read") == near(200 * MiB)
    assert resident.total("burn") < 4 * MiB or events == "without"  # The next tick has the last.
    assert all(sample.complete for sample in samples_in(resident, "map_and_touch"))
    report = profile.report()
    assert "`resident`" in report
    assert (
        "library.map_and_touch" in report.partition("Where RSS grew")[2].partition("Call tree")[0]
    )


def test_the_jemalloc_of_polars_shows_as_resident(run):
    setup = """
        import polars
        def columns(): return polars.int_range(25 * MiB, eager=True)
        polars.int_range(100, eager=True)
        """
    profile = run.record("kept = columns(); burn(0.1)", setup=setup).profile
    assert profile.event("live").total() < 10 * MiB
    assert profile.event("resident").total() == near(200 * MiB)
    assert "`resident`" in profile.report()


def test_a_heap_that_explains_the_growth_gets_no_hint(run):
    profile = run.record("kept = keep(50 * MiB), b'x' * (50 * MiB)").profile
    assert profile.event("resident").total("keep") == near(52 * MiB)
    assert "`resident`" not in profile.report()
