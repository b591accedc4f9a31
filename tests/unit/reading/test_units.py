"""Counts and bytes go through the same questions, filters and comparisons as time."""

import pickle

import pytest
from helpers.made import MAIN, MS, Maker, child, native, window

import profcore
from profcore import ConfigError, Diagnostic, ProfcoreError, Stage
from profcore.model.series import THREAD_TIME

ONE = 1e-6
"""The `ms` that gives a weight of 1."""


def measured(unit="count", name="page-faults", grow=300, **fields):
    """100 ms in `main`, and an event: `grow` in `grow`, 20 in a child and 1 in `main` itself."""
    maker = Maker().add("main", 100)
    maker.add(["main", "grow", native("memset")], ONE, count=grow, task="job", labels={"a": "b"})
    maker.add("main serve", 20 * ONE, process=child(1)).add("main", ONE, tid=7, thread="T")
    event = maker.part(range(1, grow + 3), name, unit)
    return maker.profile(series=(maker.part([0], THREAD_TIME), event), **fields)


@pytest.mark.parametrize("unit", ["count", "bytes"])
def test_an_event_is_a_profile_in_its_own_unit(unit):
    event = measured(unit).event("page-faults")
    assert (event.unit, event.events) == (unit, ("page-faults",))
    assert (event.total(), event.total("grow"), event.total(file="libwork.so")) == (321, 300, 300)
    assert (event.self_total("main"), event.self_total("memset")) == (1, 300)
    assert sum(sample.weight for sample in event.samples) == 321
    assert {sample.weight_ns for sample in event.samples} == {0}
    assert "grow" in event and "321, page-faults" in repr(event)


def test_time_has_the_same_members():
    profile = measured()
    assert (profile.unit, profile.total(), profile.self_total("main")) == ("seconds", 0.1, 0.1)
    assert (profile.samples[0].weight, profile.samples[0].weight_ns) == (0.1, 100 * MS)
    assert "grow" not in profile
    assert measured("seconds").event("page-faults").total_seconds() == 321e-9


def test_counts_never_pass_for_seconds():
    event = measured().event("page-faults")
    difference = profcore.diff(event, event).total
    for ask, remedy in (
        (event.total_seconds, r"use total\(\)"),
        (lambda: event.self_seconds("main"), r"use self_total\(\)"),
        (lambda: difference.delta_seconds, "use delta"),
    ):
        with pytest.raises(ProfcoreError, match=remedy):
            ask()
    with pytest.raises(ConfigError, match="cannot compare CPU time with page-faults"):
        profcore.diff(measured(), event)


@pytest.mark.parametrize("name", ["faults", THREAD_TIME, None])
def test_a_missing_event_lists_those_there_are(name):
    with pytest.raises(ConfigError, match="it has 'page-faults'"):
        measured().event(name)


@pytest.mark.parametrize(
    ("match", "total"),
    [
        ({"pid": 101}, 20),
        ({"process": MAIN}, 301),
        ({"tid": 7}, 1),
        ({"task": "job"}, 300),
        ({"labels": {"a": "b", "thread": "MainThread"}}, 300),
        ({"labels": {"task": "other"}, "task": "job"}, 0),
        ({"state": "waiting"}, 0),
        ({"host": "alpha"}, 321),
        ({"window": "early"}, 0),
        ({"window": "late"}, 321),
    ],
)
def test_filters_work_before_and_after_choosing_an_event(match, total):
    profile = measured(windows=(window(0, 100, "early"), window(100, 101, "late")))
    assert profile.filter(**match).event("page-faults").total() == total
    assert profile.event("page-faults").filter(**match).total() == total


def test_an_event_has_the_diagnostics_of_its_own_stacks_with_their_time_unchanged():
    gap = Diagnostic("no-symbols", Stage.SYMBOLS, 9, "Install.", None, "/lib/libwork.so", 9 * MS)
    maker = Maker().add([native("libwork.so+0x10", named=False)], 9).add("f", ONE)
    maker.add([native("libwork.so+0x10", named=False)], ONE)
    series = maker.part([0], THREAD_TIME), maker.part([1, 2], "page-faults", "count")
    event = maker.profile(series=series, diagnostics=(gap,)).event("page-faults")
    assert event.diagnostics == event.filter(tid=100).diagnostics == (gap,)
    series = maker.part([0], THREAD_TIME), maker.part([1], "page-faults", "count")
    assert maker.profile(series=series, diagnostics=(gap,)).event("page-faults").diagnostics == ()


@pytest.mark.parametrize("unit", ["count", "bytes", "seconds"])
def test_an_event_keeps_its_unit_when_saved_pickled_or_merged(tmp_path, unit):
    event = measured(unit).event("page-faults")
    event.save(tmp_path / "event.profcore")
    for copy in (profcore.load(tmp_path / "event.profcore"), pickle.loads(pickle.dumps(event))):
        assert (copy.unit, copy.events, copy.samples) == (unit, event.events, event.samples)
    merged = profcore.merge([event, event])
    assert (merged.unit, merged.total()) == (unit, 2 * event.total())


def test_a_merge_never_adds_one_unit_to_another():
    merged = profcore.merge([measured().event("page-faults"), measured(), measured(name="misses")])
    assert (merged.total_seconds(), merged.events) == (0.2, ("page-faults", "misses"))
    assert [merged.event(name).total() for name in merged.events] == [642, 321]


@pytest.mark.parametrize(
    ("unit", "name", "grow", "title"),
    [
        ("count", "page-faults", 3000, "3,021 page-faults in"),
        ("bytes", "allocated", 300, "321 B allocated in"),
        ("bytes", "allocated", 3051, "3.000 KiB allocated in"),
        ("seconds", "cpu-clock", 2979, "0.000003 s of cpu-clock in"),
    ],
)
def test_the_report_names_what_it_counts(unit, name, grow, title):
    report = measured(unit, name, grow).report(event=name)
    assert report.startswith(f"profcore: {title}")
    assert "per CPU second" not in report and "Other events" not in report


def test_a_diff_of_events_finds_the_function_that_grew():
    before, after = (measured(grow=grow).event("page-faults") for grow in (300, 3000))
    comparison = profcore.diff(before, after)
    total = comparison.total
    assert (total.before, total.after, total.delta, total.unit) == (321, 3021, 2700, "count")
    assert {change.name for change in comparison.regressions(50)} == {"main", "grow", "memset"}
    assert comparison.report().startswith("page-faults: 321 before, 3,021 after, +2,700 (+841%)\n")
    assert profcore.diff(before, measured(grow=310).event("page-faults")).regressions() == ()
