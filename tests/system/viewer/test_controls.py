"""Copying, the keyboard, the search and narrow pages."""

import pytest
from helpers.made import Maker, child, native, python, window

STACK = "main  /src/app.py:1\nemit  /src/app.py:1\nwrite  /lib/libwork.so"


def job():
    made = Maker().add("main parse helper", 60)
    return made.add(["main", "emit", native("write")], 30).add("main emit helper", 10)


def test_a_stack_is_copied_callers_first_from_every_view(show):
    viewer = show(job().tables())
    viewer.page.mouse.click(*viewer.flame_point(0.7, 3))
    viewer.page.click("#copy-stack")
    assert viewer.pasted() == STACK
    for keys in ("2", "3", "1i"):
        viewer.page.click("#copy-name")
        assert viewer.pasted() == "write"
        viewer.press(*keys, "c")
        assert viewer.pasted() == STACK


@pytest.mark.parametrize("table", ["tree", "functions"])
def test_a_name_in_a_table_is_copied_by_mouse_or_by_key(show, table):
    viewer = show(job().tables())
    viewer.rows(table)
    box = viewer.box(f"#{table} .label >> text=helper")
    viewer.page.mouse.move(box["left"] + 1, box["top"] + 8)
    viewer.page.mouse.down()
    viewer.page.mouse.move(box["left"] + 0.45 * box["width"], box["top"] + 8)
    viewer.page.mouse.up()
    viewer.press("Control+c")
    assert viewer.pasted() in ("he", "hel", "help")  # It depends on the font.
    viewer.page.click(f"#{table} .label >> text=parse")
    viewer.press("Control+c")
    assert viewer.pasted() == "parse"


def test_text_is_offered_where_the_browser_refuses_to_copy(show):
    viewer = show(job().tables())
    viewer.page.evaluate("() => void (document.execCommand = () => false)")
    viewer.select("write")
    viewer.press("c", "Control+c", "Escape")
    assert viewer.pasted() == STACK


def busy():
    made = job().add("main", 5, state="gil").add("main", 5, state="waiting")
    made.add("main json.encoder.iterencode", 70, process=child(1))
    return made.tables(windows=(window(0, 180, "a", mode="wall"), window(0, 9, "b", mode="wall")))


@pytest.mark.parametrize("tab", "123")
def test_tab_key_passes_every_control_in_both_directions(show, tab):
    viewer = show(busy())
    viewer.select("helper")
    viewer.press(tab)
    viewer.page.click('.picker[data-name="Window"] > button')
    focus = """() => [...document.querySelectorAll("*")].indexOf(document.activeElement)"""
    for key, goal in (("Tab", "#quality summary"), ("Shift+Tab", "#reset")):
        visited = []
        while not viewer.texts(f"{goal}:focus"):
            viewer.press(key)
            visited.append(viewer.page.evaluate(focus))
            assert visited[-1] not in visited[:-1]
        assert len(visited) > 15


def test_call_tree_says_that_a_search_narrows_it(show):
    viewer = show(job().tables())
    viewer.press("2")
    viewer.search("write")
    assert viewer.rows("tree")[0][:2] == ("main", "30.0 ms")
    assert "Only stacks with a match are counted: 30.0 ms, 30.0%" in viewer.text("#notice")
    viewer.page.click("#notice button")
    assert viewer.rows("tree")[0][:2] == ("main", "100 ms")
    assert not viewer.page.is_visible("#notice")


def test_escape_clears_the_search_from_anywhere(show):
    viewer = show(job().tables())
    for place in ("#flame", "#timeline", '[data-view="tree"]', "#plumbing", "#title"):
        viewer.search("nothing")
        viewer.page.click(place)
        assert viewer.text("#matches") == "No match"
        viewer.press("Escape")
        assert viewer.text("#matches") == "", place


def test_enter_prefers_a_name_to_a_path_and_a_whole_name_to_a_part(show):
    made = Maker().add([python("hot", file="/srv/load/app.py")], 90)
    made.add("download", 5).add("Model.load", 3).add("load", 1)
    viewer = show(made.tables())
    viewer.search("load")
    assert viewer.text("#matches") == "4 functions (1 by path) · 100.0%"
    for text, best in (("load", "load"), ("LOAD", "load"), ("oad", "download"), ("srv", "hot")):
        viewer.select(text)
        assert viewer.text("#details h2") == best


def test_matches_outside_the_zoom_are_pointed_out(show):
    viewer = show(job().tables())
    viewer.flame_zoom(0.9, 2)
    viewer.search("write")
    assert not viewer.page.is_visible("#notice")
    viewer.search("helper")
    assert viewer.text("#notice") == "Matches outside the zoom: 60.0 ms, 60.0%. Zoom out"
    viewer.page.click("#notice button")
    assert viewer.flame_name(0.1, 2) == "parse" and not viewer.page.is_visible("#notice")


@pytest.mark.parametrize(("width", "height"), [(800, 900), (375, 667), (667, 375)])
def test_names_come_first_on_a_narrow_page(show, width, height):
    viewer = show(busy(), size={"width": width, "height": height})
    for table in ("functions", "tree"):
        viewer.rows(table)
        name = f"#{table} .label >> text=iterencode"
        viewer.page.click(name)
        assert viewer.is_whole(name)
        assert viewer.box(name)["right"] < viewer.box(f"#{table} .row .cell")["left"]
        assert viewer.is_whole(f"#{table} [aria-selected=true] .cell")
    assert viewer.box("#details")["height"] >= 260 <= viewer.box("#views")["height"]
    assert viewer.page.evaluate("() => document.body.scrollWidth") <= width
