"""The timeline, the filters and the grouping."""

import random

from attrs import evolve
from helpers.made import EPOCH, MAIN, MS, Maker, child, native, window

from profcore import diff
from profcore.model.series import TASK_TIME, THREAD_TIME
from profcore.model.values import Process

IDLE = ["poll", native("clock_nanosleep")]


def phases():
    return Maker().add("first", count=100).add("second", count=100)


def test_dragging_on_the_timeline_selects_a_range(show):
    viewer = show(phases().tables())
    viewer.drag_range(0.9, 0.6)
    assert viewer.names() == ["second"]
    assert 59.5 < float(viewer.text("#summary b").removesuffix(" ms")) < 60.5
    viewer.page.click("#range-zoom")
    viewer.drag_range(0.01, 0.49)
    assert viewer.text("#range-text").startswith("12")
    viewer.page.click("#range-clear")
    assert viewer.text("#summary") == "200 ms in 200 samples"


def test_range_is_selected_by_keyboard(show):
    viewer = show(phases().tables())
    viewer.press("r", "ArrowRight", "Shift+ArrowRight", *["ArrowRight"] * 9)
    assert viewer.rows("functions") == [(f, "10.0 ms", "10.0 ms") for f in ("first", "second")]
    viewer.press("r", "Escape")
    assert viewer.text("#summary") == "200 ms in 200 samples"


def test_range_takes_its_part_of_a_long_wait(show):
    viewer = show(Maker().add("work", 10).add("sleep", 990, state="waiting").tables("wall"))
    viewer.press("r", "ArrowRight")
    assert [row[:2] for row in viewer.rows("functions")] == [
        ("sleep", "40.0 ms"),
        ("work", "10.0 ms"),
    ]


def test_plain_profile_offers_no_pointless_filter(show):
    assert show(phases().tables()).pickers() == []


def cluster():
    one = Process(1, 500, 1, "beta", "python -m dask", MAIN.id, "worker-1")
    two = Process(2, 500, 1, "gamma", "python -m dask", MAIN.id, "worker-2")
    return (
        Maker()
        .add("submit", 1)
        .add("run read", 20, process=one, task="read-csv")
        .add("run total", 40, process=one, tid=501, thread="pool", task="sum")
        .add("run total", 8, process=two, task="sum")
    )


def test_filters_by_host_worker_process_thread_and_task(show):
    viewer = show(cluster().tables())
    for name, label, total in (
        ("Host", "gamma", "8.00 ms"),
        ("Worker", "worker-1", "60.0 ms"),
        ("Process", "gamma, pid 500", "8.00 ms"),
        ("Thread", "pool", "40.0 ms"),
        ("Task", "sum", "48.0 ms"),
    ):
        viewer.pick(name, label)
        assert viewer.text("#summary b") == total
        viewer.page.click("#reset")
    viewer.pick("Host", "gamma")
    viewer.pick("Task", "read-csv")
    assert "No samples match" in viewer.text("#empty")


def test_groups_become_the_roots_of_the_tree(show):
    viewer = show(cluster().tables())
    viewer.pick("Group by", "Task")
    assert [row[:2] for row in viewer.rows("tree")] == [
        ("sum", "48.0 ms"),
        ("run", "48.0 ms"),
        ("total", "48.0 ms"),
        ("read-csv", "20.0 ms"),
        ("[no task]", "1.00 ms"),
    ]
    viewer.pick("Group by", "Worker")
    viewer.page.check("#inverted")
    assert viewer.names("tree") == ["worker-1", "total", "read", "worker-2", "[no worker]"]


def test_clicking_a_track_filters_by_its_thread(show):
    viewer = show(cluster().tables())
    assert viewer.tracks() == ["python app.py", "worker-1", "MainThread", "pool", "worker-2"]
    viewer.page.click(".track.thread >> text=pool")
    assert viewer.text("#summary b") == "40.0 ms"


def test_lists_give_what_choosing_would_give(show):
    made = Maker().add("work", 100, state="waiting").add("work", 10, task="a")
    made.add("work", 25, process=child(1), task="a").add("work", 40, process=child(1), task="b")
    made.add(IDLE, 900, process=child(1), tid=7, thread="pool", state="waiting")
    windows = (window(0, 1075, "all", mode="wall"), window(100, 135, "part", mode="wall"))
    viewer = show(made.tables(windows=windows))
    assert viewer.options("Process") == [
        "All 175 ms",
        "python app.py pid 100 110 ms",
        "python worker.py pid 101 65.0 ms",
    ]
    assert viewer.options("Thread")[1] == "pool pid 101, tid 7 900 ms"
    viewer.pick("State", "Running")
    assert viewer.options("Process")[1:] == [
        "python worker.py pid 101 65.0 ms",
        "python app.py pid 100 10.0 ms",
    ]
    viewer.drag_range(0.05, 0.14)
    address = viewer.address()
    for name in ("Task", "Process", "State", "Thread", "Window"):
        for index, option in enumerate(viewer.options(name)):
            viewer.page.click(f'.picker[data-name="{name}"] > button')
            viewer.page.click(f"#option-{index}")
            assert option.endswith(f" {viewer.text('#summary b')}"), name
            if viewer.address() != address:
                viewer.go(-1)


def test_state_list_of_a_mixed_profile_gives_the_waiting_that_it_would_show(show):
    made = Maker().add("compute", 10).add("sleep", 30, state="waiting")
    viewer = show(made.tables(windows=(window(0, 40, "outer"), window(0, 40, "io", mode="wall"))))
    assert viewer.options("State") == ["All 10.0 ms", "Waiting 30.0 ms", "Running 10.0 ms"]


def test_chosen_track_scrolls_into_sight_with_its_pid(show):
    made = Maker().add("main", 500)
    for number in range(1, 40):
        made.add("work", process=child(number, command="python " + "long/" * 50))
    made.add(IDLE, 500, tid=4_000_000, thread="pool", state="waiting")
    viewer = show(made.tables("wall"))
    for name, choice in (("Process", "pid 135"), ("Thread", "tid 4000000")):
        viewer.pick(name, choice)
        track, tracks = viewer.box(".track [aria-pressed=true]"), viewer.box("#tracks")
        assert tracks["top"] <= track["top"] < track["bottom"] <= tracks["bottom"]
        assert viewer.text(".picker.active .tag").endswith(choice)
        assert viewer.is_whole(".picker.active .tag")
        assert viewer.is_whole(".track [aria-pressed=true] .muted")
        viewer.page.click("#reset")


def test_windows_select_what_the_api_selects(show):
    rng = random.Random(5)
    first = child(1)
    processes = [MAIN, first, child(2, first), child(3)]
    made = Maker()
    for _ in range(400):
        process = rng.choice(processes)
        made.add(
            "work",
            process=process,
            tid=process.pid + rng.choice((0, 1000)),
            state=rng.choice(("running", "waiting")),
            task_scopes=rng.choice(((), (2**62,), (2**62 + 1,))),
            caller_tid=rng.choice((None, 1100)),
        )
    windows = (
        window(10, 200, "family", first, "wall"),
        window(10, 200, "alone", first, "wall", children=False),
        window(0, 400, "thread", mode="wall", tid=1100),
        window(0, 400, "task", mode="wall", task_scope=2**62, children=False),
        window(50, 90, "running"),
        *(window(start, start + 60, "overlap", mode="wall") for start in (0, 30, 90, 300)),
        window(20, 80, "both modes"),
        window(200, 300, "both modes", mode="wall"),
    )
    profile = made.profile(windows=windows)
    viewer = show(profile._tables)
    for name in {w.name for w in windows}:
        viewer.pick("Window", name)
        expected = round(profile.filter(window=name).total_seconds() * 1000)
        assert f" in {expected} samples" in viewer.text("#summary"), name


def test_one_of_10000_windows_is_found_by_keyboard_or_on_the_timeline(show):
    made = Maker().add("other", count=7777).add("wanted").add("other", count=2222)
    windows = tuple(window(n, n + 1, f"tests/test_a.py::test_{n}") for n in range(10_000))
    viewer = show(made.tables(windows=windows))
    viewer.page.focus('.picker[data-name="Window"] > button')
    viewer.press("Enter")
    assert viewer.page.locator(".option").count() < 30
    viewer.page.keyboard.type("test_7777")
    viewer.press("Enter")
    assert viewer.names() == ["wanted"]
    viewer.page.click("#reset")
    viewer.page.click(".windows canvas")
    assert viewer.text("#summary") == "1.00 ms in 1 sample"


def test_nested_windows_get_lanes_of_their_own(show):
    windows = (window(0, 100, "a"), window(0, 200, "outer"), window(100, 200, "b"))
    viewer = show(phases().tables(windows=windows))
    outer, inner = viewer.page.locator(".windows canvas").all()
    outer.hover(position={"x": 20, "y": 10})
    assert viewer.text("#tooltip h2") == "outer"
    inner.click(position={"x": 900, "y": 10})
    assert viewer.names() == ["second"]


def test_states_are_shown_apart(show):
    made = (
        Maker()
        .add("work", 10)
        .add("work", 20, state="waiting")
        .add("work", 5, state="gil", gil_holder="hog (pool)")
    )
    viewer = show(made.tables("wall"))
    assert viewer.flame_name(0.5, 1) == "work"
    assert "Waiting 20.0 ms 57.1% Waiting for the GIL 5.00 ms" in viewer.text("#tooltip")
    assert viewer.rows("tree") == [("work", "35.0 ms", "35.0 ms", "10.0 ms", "20.0 ms", "5.00 ms")]
    viewer.pick("State", "GIL")
    viewer.pick("Group by", "GIL holder")
    assert [row[:2] for row in viewer.rows("tree")] == [
        ("hog (pool)", "5.00 ms"),
        ("work", "5.00 ms"),
    ]


def test_mixed_profile_counts_running_time_until_a_wall_window_is_selected(show):
    made = Maker().add("compute", 10).add("sleep", 30, state="waiting")
    viewer = show(made.tables(windows=(window(0, 40, "outer"), window(0, 40, "io", mode="wall"))))
    assert viewer.names() == ["compute"]
    assert "running time alone" in viewer.text("#summary")
    viewer.pick("Window", "io")
    assert viewer.names() == ["sleep", "compute"]


def test_idle_threads_are_folded_and_their_time_is_declared(show):
    made = Maker().add("work", 100)
    for n in range(50):
        made.add("sleep", 100, tid=200 + n, thread=f"pool-{n}", state="waiting")
    viewer = show(made.tables("wall"))
    assert viewer.tracks() == ["MainThread", "50 idle threads"]
    assert viewer.names() == ["work"]
    assert "leaves out 5.00 s in 50 idle threads" in viewer.text("#summary")
    viewer.page.click(".track.idle button")
    assert viewer.tracks()[2:4] == ["pool-0", "pool-1"]
    viewer.page.check("#idle")
    assert viewer.text("#summary") == "5.10 s in 51 samples"


def test_tasks_and_events_are_other_measures_with_their_own_unit(show):
    made = Maker().add("loop", 1).add("fetch", 600, task="Task-1", state="waiting").add("copy", 2.5)
    series = (
        made.part([0], THREAD_TIME),
        made.part([1], TASK_TIME),
        made.part([2], "cache-misses", "count"),
        made.part([2], "allocated", "bytes"),
    )
    viewer = show(made.tables("wall", series=series))
    assert viewer.names() == ["loop"]
    viewer.pick("Measure", "task time")
    assert viewer.rows("functions")[0][:2] == ("fetch", "600 ms")
    viewer.pick("Measure", "cache-misses")
    assert viewer.text("#summary") == "2.50 M cache-misses in 1 sample"
    assert viewer.rows("functions") == [("copy", "2.50 M", "2.50 M")]
    viewer.pick("Measure", "allocated")
    assert viewer.text("#summary") == "2.38 MiB allocated in 1 sample"


def test_any_label_filters_and_groups(show):
    made = Maker().add("list", 2, labels={"route": "/a", "search": "x", "__proto__": "y"})
    viewer = show(made.add("pay", 5, labels={"route": "/b"}).add("boot", 1).tables())
    viewer.pick("Group by", "Route")
    assert [name for name in viewer.names("tree") if "/" in name or "[" in name] == [
        "/b",
        "/a",
        "[no route]",
    ]
    viewer.pick("Group by", "None")
    for name, value in (("Route", "/a"), ("Search", "x"), ("__proto__", "y")):
        viewer.pick(name, value)
        assert viewer.names() == ["list"]
        viewer.page.click("#reset")


def test_comparison_of_counts_is_in_their_unit(show, tmp_path):
    def faults(count):
        made = Maker().add("grow", 1e-6, count=count)
        return made.profile(series=(made.part(range(count), "page-faults", "count"),))

    diff(faults(100), faults(400)).save(tmp_path / "diff.html")
    viewer = show((tmp_path / "diff.html").read_text())
    assert viewer.text("#summary") == "Before 100 · after 400 · +300 (+300.0%)"
    assert "page-faults" in viewer.text("#facts")


def test_window_that_starts_absurdly_early_does_not_cost_the_profile(show):
    early = evolve(window(0, 200), start_ns=-(2**63))
    assert show(phases().tables(windows=(early,))).text("#summary") == "200 ms in 200 samples"


def test_window_edges_hold_to_the_nanosecond(show):
    made = Maker().add("before", 1).add("inside", 1e-6).add("after", 1e-6)
    exact = evolve(window(1, 1, "exact"), end_ns=EPOCH + MS + 1)
    viewer = show(made.tables(windows=(window(0, 2, "whole"), exact)))
    viewer.pick("Window", "exact")
    assert viewer.names() == ["inside"]
