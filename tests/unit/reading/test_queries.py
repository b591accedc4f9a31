import threading
import time

import attrs
import pytest
from helpers.made import EPOCH, MAIN, MS, Maker, child, everything, native, python, window
from hypothesis import given, settings
from hypothesis import strategies as st

from profcore.errors import ConfigError
from profcore.profiles import Profile, merge


def names(profile):
    return [sample.stack[-1].name for sample in profile.samples]


def test_a_recursive_function_counts_once_for_each_sample():
    profile = Maker().add("main f f g f", 30).add("main g", 10).profile()
    assert profile.total_seconds() == 0.04
    assert profile.total_seconds("f") == 0.03
    assert profile.total_seconds("g") == 0.04
    assert profile.self_seconds("f") == 0.03
    assert profile.self_seconds("main") == 0


def test_own_time_of_python_includes_native_code_but_not_callbacks():
    maker = Maker().add(["f", native("mid"), native("leaf")], 4).add(["f", native("mid"), "g"], 2)
    profile = maker.profile()
    assert [profile.self_seconds(n) for n in ("f", "mid", "leaf", "g")] == [0.004, 0, 0.004, 0.002]


def test_file_tells_namesakes_apart_by_whole_parts_of_the_path():
    maker = (
        Maker().add([python("f", file="/a/util.py")], 1).add([python("f", file="/b/util.py")], 2)
    )
    profile = maker.add([python("f", file="/a/myutil.py")], 4).add([native("f")], 8).profile()
    assert profile.total_seconds("f", file="util.py") == 0.003
    assert profile.self_seconds("f", file="/b/util.py") == 0.002
    assert profile.total_seconds(file="libwork.so") == 0.008


def test_a_name_that_was_filtered_out_is_not_in_the_profile():
    profile = Maker().add("kept").add("dropped", tid=7).profile().filter(tid=100)
    assert "kept" in profile
    assert "dropped" not in profile
    assert profile.total_seconds("dropped") == 0


def test_an_empty_profile_is_truthy_and_frozen():
    profile = Maker().profile()
    assert profile
    assert not profile.samples
    assert not profile.tasks().samples
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        profile.mode = "wall"


def test_samples_index_and_slice_like_a_list():
    samples = Maker().add("a").add("a b").add("c").profile().samples
    assert samples[-1] == samples[2] == list(samples)[2]
    assert samples[::2] == [samples[0], samples[2]]
    assert [frame.name for frame in samples[1].stack] == ["a", "b"]
    with pytest.raises(IndexError):
        samples[3]


def test_a_deferred_profile_is_built_once_however_many_threads_ask():
    builds = []

    def build():
        builds.append(1)
        time.sleep(0.05)
        return Maker().add("f").tables()

    profile = Profile._deferred(build)
    assert profile
    assert not builds
    threads = [threading.Thread(target=profile.total_seconds) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert builds == [1]


def test_a_window_covers_its_end_but_not_its_start():
    profile = Maker().add("a").add("b").add("c").add("d").profile(windows=(window(1, 3, "w"),))
    assert names(profile.filter(window="w")) == ["b", "c"]
    assert names(profile.filter(window="unknown")) == []


FAMILY = [MAIN, child(1), child(2, child(1)), child(3)]
COVERED = {0: {0, 1, 2, 3}, 1: {1, 2}, 2: {2}, 3: {3}}


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.builds(
            lambda start, length, **fields: window(start, start + length, "w", **fields),
            st.integers(0, 50),
            st.integers(0, 40),
            process=st.sampled_from(FAMILY),
            mode=st.sampled_from(["cpu", "wall"]),
            children=st.booleans(),
            tid=st.sampled_from([None, 1]),
            task_scope=st.sampled_from([None, 9]),
        ),
        max_size=6,
    )
)
def test_windows_select_what_the_definition_says(windows):
    maker = Maker()
    for n in range(64):
        state = "waiting" if n & 8 else "running"
        scopes = (9,) if n & 16 else ()
        maker.add(
            f"f{n}", process=FAMILY[n % 4], tid=1 + (n >> 2 & 1), state=state, task_scopes=scopes
        )
    expected = [
        f"f{n}"
        for n in range(64)
        if any(
            w.start_ns < EPOCH + (n + 1) * MS <= w.end_ns
            and n % 4 in (COVERED[w.process.id] if w.children else {w.process.id})
            and not (w.mode == "cpu" and n & 8)
            and not (w.tid and n & 4)
            and not (w.task_scope and not n & 16)
            for w in windows
        )
    ]
    assert names(maker.profile(windows=tuple(windows)).filter(window="w")) == expected


def test_a_mixed_profile_counts_waiting_only_when_asked():
    windows = (window(0, 30, "outer"), window(0, 30, "inner", mode="wall"))
    profile = Maker().add("work", 10).add("nap", 20, state="waiting").profile(windows=windows)
    assert (profile.mode, profile.total_seconds()) == ("mixed", 0.01)
    assert "nap" not in profile.report()
    assert profile.filter(window="outer").total_seconds() == 0.01
    assert profile.filter(window="inner").total_seconds() == 0.03
    assert profile.filter(state="waiting").total_seconds() == 0.02


def test_duration_counts_overlaps_once_and_gaps_not_at_all():
    windows = (window(0, 10), window(2, 4), window(5, 20), window(100, 110, folded_ns=5 * MS))
    assert Maker().profile(windows=windows).duration_seconds == 0.035


@pytest.mark.parametrize(
    "match",
    [{"process": 1}, {"pid": 101}, {"worker": "worker-1"}, {"task": "job", "host": "alpha"}],
)
def test_filters_narrow_threads_tasks_and_events_alike(match):
    profile = Profile._of(everything())
    assert profile.events == ("cache-misses",)
    narrowed = profile.filter(**match)
    assert names(narrowed) == names(narrowed.tasks()) == ["job"]
    assert "no samples" in narrowed.report(event="cache-misses")
    assert not narrowed.filter(process=MAIN).tasks().samples


@pytest.mark.parametrize("bad", [{"state": "asleep"}, {"pid": "100"}, {"window": 3}])
def test_a_bad_filter_names_its_argument(bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        Maker().profile().filter(**bad)


def test_merge_keeps_equal_pids_and_task_scopes_apart():
    def run(name):
        maker = Maker().add(name, task_scopes=(1,)).add(name, process=child(1), task_scopes=(1,))
        return maker.profile(windows=(window(0, 2, name, task_scope=1),))

    second = run("second")
    merged = merge(iter([run("first"), second]))
    assert [(p.id, p.pid, p.parent_id) for p in merged.processes] == [
        (0, 100, None), (1, 101, 0), (2, 100, None), (3, 101, 2)
    ]  # fmt: skip
    assert len({w.task_scope for w in merged.windows}) == 2
    assert names(merged.filter(window="first")) == ["first"] * 2
    assert names(merged.filter(window=second.windows[0])) == ["second"] * 2


def test_merge_interleaves_large_profiles_in_order_of_time():
    parts = [Maker().add(f"f{ms}", ms, count=70_000) for ms in (1, 2, 3)]
    merged = merge(part.profile() for part in parts)
    expected = sorted(time for part in parts for time in part.series.time_ns)
    assert list(merged._tables.samples.time_ns) == expected
    assert [merged.total_seconds(f"f{ms}") for ms in (1, 2, 3)] == [70, 140, 210]


def test_merge_joins_libraries_and_events_and_drops_source_that_changed():
    tables = everything()
    edited = attrs.evolve(tables, sources={"/src/app.py": {1: "def main():", 2: "    other()"}})
    merged = merge([Profile._of(tables), Profile._of(edited)])
    assert merged.libraries == tables.libraries
    assert [d.process and d.process.id for d in merged.diagnostics] == [1, None, 3, None]
    assert "10,000,000 cache-misses" in merged.report(event="cache-misses")
    assert merged._tables.sources == {"/src/app.py": {1: "def main():"}}


def test_merge_of_paths_points_to_load():
    with pytest.raises(ConfigError, match="load"):
        merge(["a.profcore"])
