"""What the figures and names mean: self time, callers, folded libraries and namesakes."""

import re

import pytest
from attrs import evolve
from helpers.made import MS, Maker, child, native, python, window
from helpers.paths import ROOT

from profcore.model.series import TASK_TIME, THREAD_TIME


def library(name, package="web"):
    return python(name, file=f"/venv/lib/python3.13/site-packages/{package}/core.py")


def test_self_means_the_same_in_every_view(show):
    made = Maker().add(["main", "archive", native("compress"), native("deflate")], 70)
    viewer = show(made.add(["main", "archive"], 10).add("main", 20).tables())
    assert viewer.flame_name(0.5, 2) == "archive"
    assert viewer.text("#tooltip .figures") == "Total 80.0 ms 80.0% Self 80.0 ms 80.0%"
    viewer.select("archive")
    assert viewer.text("#details .figures") == "Total 80.0 ms 80.0% Self 80.0 ms 80.0%"
    assert ("archive", "80.0 ms", "80.0 ms") in viewer.rows("tree")
    viewer.press("i")
    assert ("archive", "70.0 ms", "70.0 ms") in viewer.rows("tree")
    assert [row[:2] for row in viewer.functions("python")] == [
        ("archive", "80.0 ms"),
        ("main", "20.0 ms"),
    ]
    assert [row[:2] for row in viewer.functions("native")] == [
        ("deflate", "70.0 ms"),
        ("compress", ""),
    ]


def test_an_entry_function_is_called_from_its_threads(show):
    made = Maker().add("serve", 30, tid=7, thread="first").add("main serve", 20)
    viewer = show(made.add("serve read", 50, tid=8, thread="second").tables())
    viewer.select("serve")
    assert viewer.texts("#details .entry") == [
        "Thread second tid 8 50.0 ms 50.0%",
        "Thread first tid 7 30.0 ms 30.0%",
        "main 20.0 ms 20.0%",
    ]
    viewer.page.click("#details .entry >> text=first")
    assert viewer.text("#summary b") == "30.0 ms"


def test_all_callers_of_a_recursive_function_are_listed_and_count_once(show):
    made = Maker().add("main even odd even odd even", 50).add("main even even", 30)
    for number in range(10):
        made.add(f"main even caller_{number} even", 2)
    viewer = show(made.tables())
    viewer.select("even")
    assert viewer.texts("#details .entry")[:3] == [
        "main 100 ms 100.0%",
        "odd 50.0 ms 50.0%",
        "even 30.0 ms 30.0%",
    ]
    viewer.page.click("#details summary")
    viewer.page.wait_for_selector("#details details .entry")
    assert len(viewer.texts("#details .entry")) == 13


def test_one_test_of_a_pytest_run_opens_on_its_own_code(show, run):
    output = run.cwd / "tests.html"
    tests = ROOT / "examples" / "test_word_count.py"
    run.python("-m", "pytest", "-p", "no:cacheprovider", tests, "--profcore-output", output)
    viewer = show(output.read_text())
    viewer.pick("Window", "test_long_text")
    top = [viewer.flame_name(0.1, depth) for depth in range(1, 5)]
    assert re.fullmatch(r"\[\d\d frames in .*_pytest, pluggy]", top[1])
    assert top[2:] == ["test_long_text", "count_words"]
    assert viewer.names("tree")[:4] == top


def test_folded_frames_can_still_be_found_copied_and_unfolded(show):
    inside = [library("route"), native("dispatch"), library("guard", "auth"), library("call")]
    made = Maker().add(["main", library("serve"), *inside, "view"], 90)
    made.add(["main", library("serve"), library("log"), *inside], 10)
    viewer = show(made.tables())
    fold = "[4 frames in web, auth]"
    assert [viewer.flame_name(0.5, depth) for depth in (2, 3, 4)] == ["serve", fold, "view"]
    assert viewer.flame_name(0.95, 6) == "guard"
    viewer.page.mouse.click(*viewer.flame_point(0.5, 3))
    assert viewer.texts("#details .label") == [frame.name for frame in inside]
    viewer.press("ArrowDown", "c")
    copied = [line.split()[0] for line in viewer.pasted().splitlines()]
    assert copied == ["main", "serve", *(frame.name for frame in inside), "view"]
    viewer.search("guard")
    assert viewer.text("#matches") == "1 function · 100.0%"
    assert viewer.flame_colour(0.5, 4)[3] < 100 < viewer.flame_colour(0.5, 3)[3]
    assert viewer.rows("functions") == [("guard", "", "100 ms")]
    viewer.press("1", "p")
    assert viewer.flame_name(0.5, 5) == "guard"


def test_functions_of_one_name_show_their_file(show):
    made = Maker()
    for name, file, ms in (
        ("<module>", "/src/job.py", 40),
        ("load", "/src/users/models.py", 30),
        ("load", "/src/orders/models.py", 20),
        ("alone", "/src/job.py", 10),
    ):
        made.add([python(name, file=file), "shared"], 1).add([python(name, file=file)], ms)
    viewer = show(made.tables())
    names = ["<module> job.py:1", "load users/models.py:1", "load orders/models.py:1", "alone 1"]
    assert all(map(str.startswith, viewer.texts("#details .entry"), names))
    drawn = """() => {
        const [texts, type] = [[], CanvasRenderingContext2D.prototype];
        type.fillText = text => texts.push(text);
        document.getElementById("theme").click();
        return texts;
    }"""
    assert {"<module> (job.py:1)", "load (users/models.py:1)"} < {*viewer.page.evaluate(drawn)}
    viewer.select("shared")
    assert viewer.texts("#details .tag") == [name.split()[1] for name in names[:3]]


def test_a_long_native_name_is_short_in_the_views_and_whole_when_copied_or_searched(show):
    whole = f"void db::Table<{'std::vector<int>, ' * 30}Needle>::scan(int) const"
    viewer = show(Maker().add(["main", native(whole)]).tables())
    assert viewer.flame_name(0.5, 2) == viewer.names("tree")[1] == "db::Table::scan"
    viewer.select("needle")
    viewer.page.click("#copy-name")
    assert viewer.text("#details .full-name") == viewer.pasted() == whole


@pytest.mark.parametrize("modes", [("wall", "wall"), ("cpu", "wall")])
def test_counts_and_shares_are_those_of_the_text_report(show, modes):
    made = Maker().add("rare", count=2).add("common", count=29, tid=7, thread="old")
    made.add("common", tid=7, thread="renamed").add("fetch", process=child(2), task="only")
    made.add("nap", 16, count=2, process=child(1), state="waiting")
    threads = made.part([*range(32), 33, 34], THREAD_TIME)
    first, second = (window(0, 65, "job", mode=mode) for mode in modes)
    profile = made.profile(
        series=(threads, made.part([32], TASK_TIME)),
        windows=(evolve(first, calls=5, folded_ns=MS), second, window(0, 1, "x", mode="wall")),
    )
    viewer, report = show(profile._tables), " ".join(profile.report().split())
    counts = r"(?<![\d.])\d+ (?:samples|threads|processes)"
    shown = re.findall(counts, " ".join(viewer.texts("#facts, #summary, #quality summary")))
    assert {*shown} == {*re.findall(counts, report)}
    assert f"({viewer.text('.track.windows .muted')} windows)" in report
    share = viewer.texts("#details .percent")[-1]
    assert share == {"wall": "3.1%", "cpu": "6.2%"}[modes[0]] and share in report
