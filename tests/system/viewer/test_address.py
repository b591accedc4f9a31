"""The view in the address and the history, and what a change of one part leaves of the rest."""

from helpers.made import Maker, child, native, window

from profcore.model.series import THREAD_TIME

ODD = "a&b=c #d%e+<i>é"
GLUE = native("PyObject_Vectorcall", "/usr/bin/python3", interpreter=True)


def job():
    """The first half and the second are alike but for `setup`."""
    made = Maker().add("main setup", 10)
    for _ in range(2):
        made.add(["main", GLUE, "parse", "helper", native("scan")], 10, count=4, task=ODD)
        made.add(["main", GLUE, "emit", GLUE, "helper", "write"], 10, count=2, task=ODD)
        made.add(["main", GLUE, "emit", GLUE, "helper", "flush", "sync"], 10, task=ODD)
        made.add(["main", GLUE, "emit", "count"], 10, process=child(1))
    series = (made.part(range(17), THREAD_TIME), made.part(range(8), "misses", "count"))
    return made.tables(series=series, windows=(window(0, 170, ODD), window(0, 10, "early")))


def seen(viewer):
    """All that the page shows."""
    script = """() => [
        document.body.innerText.replace(document.getElementById("announcement").innerText, ""),
        [...document.querySelectorAll("input")].map(input => [input.value, input.checked]),
        [...document.querySelectorAll("#flame:not([hidden]) canvas")].map(c => c.toDataURL()),
    ]"""
    viewer.page.mouse.move(300, 5)
    # A canvas follows its pane's size in the next frame.
    viewer.page.evaluate("""async () => {
        for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
    }""")
    text, *rest = viewer.page.evaluate(script)
    return text.split(), *rest


def zoom_to_the_smaller_helper(viewer):
    viewer.flame_zoom(0.6, 3)
    assert [viewer.flame_name(0.1, depth) for depth in (2, 3, 4)] == ["emit", "helper", "write"]


def test_back_and_forward_go_through_each_step(show):
    viewer = show(job())
    views = [seen(viewer)]
    for step in (
        lambda: viewer.pick("Process", "pid 100"),
        lambda: viewer.drag_range(0.1, 0.9),
        lambda: viewer.page.click("#range-zoom"),
        lambda: (viewer.search("flush"), viewer.page.click("#title")),
        lambda: viewer.page.click("#details .entry >> text=write"),
        lambda: viewer.press("Enter"),
        lambda: viewer.press("2"),
    ):
        step()
        views.append(seen(viewer))
        assert views[-1] != views[-2]
    for view in views[-2::-1]:
        viewer.go(-1)
        assert seen(viewer) == view
    assert "#" not in viewer.address()
    viewer.go(len(views) - 1)
    assert seen(viewer) == views[-1]


def test_reload_and_another_copy_of_the_page_show_the_same_view_and_reset_undoes_it(show):
    viewer = show(job())
    first = seen(viewer)
    zoom_to_the_smaller_helper(viewer)
    for name, label in (
        ("Window", ODD),
        ("Task", ODD),
        ("Thread", "tid 100"),
        ("Group by", "Task"),
    ):
        viewer.pick(name, label)
    viewer.pick("Measure", "misses")
    viewer.drag_range(0.1, 0.9)
    viewer.press("p", "3")
    viewer.page.click("#functions .head button >> text=Total")
    viewer.press("1")
    viewer.search("e")
    view, address = seen(viewer), viewer.address()
    viewer.page.reload()
    viewer.page.wait_for_selector("body[data-ready]")
    assert seen(viewer) == view
    viewer = show(job(), at=address[address.index("#") :])
    assert seen(viewer) == view
    viewer.page.click("#reset")
    assert (seen(viewer), "#" in viewer.address()) == (first, False)
    viewer.go(-1)
    assert seen(viewer) == view


def test_damaged_or_foreign_address_opens_the_first_view(show):
    first = seen(show(job()))
    for address in (
        "#tab=__proto__&measure=x&window=gone&process=pid+1&group=constructor&list=toString",
        "#range=9-1&span=1e9-NaN&zoom=other*1.1&invertedZoom=main&selected=<img>&inverted=no",
        "#range=999999999999-9999999999999&label.task=other&state=Asleep&sort=<b>",
        "#%E0%A4%A&&==&zoom=*.&%",
    ):
        viewer = show(job(), at=address)
        assert (seen(viewer), "#" in viewer.address()) == (first, False), address
    viewer = show(job(), at="#search=<img+src=x>&state=Running")
    assert viewer.texts("img") == [] and viewer.texts(".picker.active") == ["State Running"]
    viewer.page.click("#reset")
    assert seen(viewer) == first


def test_a_key_that_is_held_down_changes_the_address_at_its_start_and_end_alone(show):
    viewer = show(Maker().add(["main", *["down"] * 20, "leaf"]).tables())
    count = "() => { changes = 0; navigation.oncurrententrychange = () => changes++ }"
    viewer.page.evaluate(count)
    for _ in range(25):
        viewer.page.keyboard.down("ArrowDown")
    viewer.page.keyboard.up("ArrowDown")
    assert "selected=leaf" in viewer.address() and viewer.page.evaluate("changes") == 2


def test_plumbing_measure_and_range_keep_the_zoom_the_selection_and_the_filters(show):
    viewer = show(job())
    zoom_to_the_smaller_helper(viewer)
    viewer.pick("Task", ODD)
    viewer.press("p")
    assert [viewer.flame_name(0.1, depth) for depth in (3, 5, 6)] == ["emit", "helper", "write"]
    for change in (
        lambda: viewer.press("p"),
        lambda: viewer.drag_range(0.2, 0.9),
        lambda: viewer.pick("Measure", "misses"),
    ):
        change()
        assert [viewer.flame_name(0.98, depth) for depth in (2, 3)] == ["emit", "helper"]
        assert viewer.text("#details h2") == "helper"
        assert viewer.texts(".picker.active")[-1] == f"Task {ODD}"
    assert viewer.page.is_visible("#range")


def test_a_new_range_leaves_a_deep_graph_where_it_was_scrolled_to(show):
    viewer = show(Maker().add(["main", *["down"] * 200], 100).tables())
    viewer.page.eval_on_selector("#flame", "flame => flame.scrollTo(0, 2000)")
    viewer.drag_range(0.1, 0.5)
    assert viewer.page.eval_on_selector("#flame", "flame => flame.scrollTop") == 2000


def test_zoom_outlasts_a_range_that_has_none_of_it(show):
    viewer = show(job())
    zoom_to_the_smaller_helper(viewer)
    viewer.drag_range(0.01, 0.2)
    assert "not in this view" in viewer.text("#notice")
    viewer.page.click("#range-clear")
    assert viewer.flame_name(0.1, 4) == "write" and not viewer.page.is_visible("#notice")


def test_inverting_turns_the_zoomed_part_over_and_back(show):
    viewer = show(job())
    zoom_to_the_smaller_helper(viewer)
    upright = seen(viewer)
    viewer.press("i")
    assert [viewer.flame_name(share, 1) for share in (0.6, 0.7)] == ["write", "sync"]
    assert viewer.flame_name(0.5, 0) == "Within helper"
    viewer.press("i")
    assert seen(viewer) == upright


def test_call_tree_keeps_the_rows_that_were_opened_and_closed(show):
    viewer = show(job())
    viewer.press("2", "ArrowDown", "ArrowDown", "ArrowLeft", "ArrowDown", "ArrowRight", "Escape")
    rows = ["main", "parse", "emit", "helper", "count", "setup"]
    assert viewer.names("tree") == rows
    viewer.drag_range(0.01, 0.8)
    assert viewer.names("tree") == rows
    viewer.press("i", "i", "p")
    assert [name for name in viewer.names("tree") if name != GLUE.name] == rows
