"""The flame graph, the call tree, the functions and the page around them."""

import html
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers.made import MAIN, Maker, child, native, python, window
from helpers.paths import ROOT

import profcore
from profcore.formats.html.page import render
from profcore.formats.profcore.file import from_bytes, to_bytes
from profcore.model.values import Diagnostic, Frame, FrameKind, Stage


def program():
    return (
        Maker()
        .add(["main", "parse", native("scan")], 10, count=6)
        .add("main emit helper", 10, count=3)
        .add("main parse helper", 10)
    )


def test_recorded_program_shows_its_threads_and_source(show, run):
    output = run.cwd / "run.html"
    run.python(ROOT / "examples" / "quickstart.py", PROFCORE="1", PROFCORE_OUTPUT=output)
    viewer = show(output.read_text())
    assert viewer.tracks() == ["RSS", "MainThread", "archiver"]
    viewer.page.click("#details .entry >> text=archive")
    assert "zlib.compress(" in viewer.text("#details .source")
    assert viewer.texts("#details .entry")[0].startswith("Thread archiver")
    viewer.press("Enter")
    assert viewer.flame_name(0.5, 1) == "archive"
    for figures in viewer.texts(".figures"):
        assert re.fullmatch(r"Total (.+) Self \1", figures)


def test_flame_graph_lays_out_callees_by_weight(show):
    viewer = show(program().tables())
    assert viewer.text("#summary") == "100 ms in 10 samples"
    found = [viewer.flame_name(share, 3) for share in (0.58, 0.62, 0.72)]
    assert found == ["scan", "helper", "helper"]
    assert [viewer.flame_name(share, 2) for share in (0.68, 0.72)] == ["parse", "emit"]
    assert "Total 30.0 ms 30.0%" in viewer.text("#tooltip")


def test_callees_too_narrow_to_draw_do_not_pass_for_self_time(show):
    made = Maker().add("main", 2000)
    for number in range(2000):
        made.add(["main", f"tiny_{number}"])
    viewer = show(made.tables())
    assert viewer.flame_colour(0.4, 2)[3] > 0 == viewer.flame_colour(0.6, 2)[3]


def test_double_click_zooms_and_escape_zooms_out(show):
    viewer = show(program().tables())
    viewer.flame_zoom(0.9, 2)
    assert viewer.flame_name(0.1, 2) == "emit"
    viewer.press("Escape")
    assert viewer.flame_name(0.1, 2) == "parse"


def test_flame_graph_works_by_keyboard(show):
    viewer = show(program().tables())
    viewer.press("ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight")
    assert viewer.text("#details h2") == "emit"
    assert viewer.page.text_content("#announcement") == "emit, 30.0 ms, 30.0%"
    viewer.press("Enter")
    assert viewer.flame_name(0.1, 3) == "helper"


def test_inverted_views_start_from_the_leaves(show):
    viewer = show(program().tables())
    viewer.press("i")
    assert [viewer.flame_name(0.7, depth) for depth in (1, 2, 3)] == ["helper", "emit", "main"]
    assert viewer.rows("tree") == [("scan", "60.0 ms", "60.0 ms"), ("helper", "40.0 ms", "40.0 ms")]


def test_call_tree_opens_its_hottest_path_and_works_by_keyboard(show):
    viewer = show(program().tables())
    assert viewer.rows("tree") == [
        ("main", "100 ms", ""),
        ("parse", "70.0 ms", "60.0 ms"),
        ("scan", "60.0 ms", "60.0 ms"),
        ("helper", "10.0 ms", "10.0 ms"),
        ("emit", "30.0 ms", ""),
    ]
    viewer.press("End", "ArrowRight", "Home", "ArrowDown", "ArrowLeft")
    assert viewer.names("tree") == ["main", "parse", "emit", "helper"]


def test_search_fades_the_rest_and_narrows_the_tables(show):
    viewer = show(program().tables())
    viewer.search("HELP")
    assert viewer.text("#matches") == "1 function · 40.0%"
    assert viewer.flame_colour(0.5, 3)[3] < 100 < viewer.flame_colour(0.9, 3)[3]
    viewer.press("Enter")
    assert viewer.page.text_content("#announcement") == "helper, 30.0 ms, 30.0%"
    assert viewer.names() == ["helper"]
    assert viewer.names("tree") == ["main", "emit", "helper", "parse"]


def test_functions_have_the_self_and_total_time_of_the_api(show):
    made = program().add("main fib fib fib", 40).add(["main", "fib", native("scan"), "fib"], 20)
    profile, viewer = made.profile(), show(made.tables())
    native_rows, rows = viewer.functions("native"), viewer.functions("python")
    assert (len(rows), len(native_rows)) == (5, 1)
    for name, *figures in rows + native_rows:
        shown = [float(figure.removesuffix(" ms") or 0) / 1000 for figure in figures]
        assert shown == pytest.approx([profile.self_seconds(name), profile.total_seconds(name)])
    viewer.page.click("#functions .head >> text=Total")
    assert viewer.names()[:2] == ["main", "parse"]


def test_hot_lines_show_captured_source_and_never_read_the_file(show, tmp_path):
    path = tmp_path / "job.py"
    path.write_text("on_disk = 1\n" * 9)
    at = lambda line: python("work", line, str(path))  # noqa: E731
    made = Maker().add(["main", at(2)], 10).add(["main", at(3), at(3), "leaf"], 30)
    source = {1: "def work():", 2: "    a = 1", 3: "    if a < 2: work()"}
    viewer = show(made.tables(sources={str(path): source}))
    viewer.page.click("#details .entry >> text=work")
    assert [" ".join(row.split()) for row in viewer.page.locator("tr").all_inner_texts()[1:]] == [
        "1 def work():",
        "10.0 ms 10.0 ms 2 a = 1",
        "30.0 ms 3 if a < 2: work()",
    ]
    assert viewer.text("#details .entry") == "main 40.0 ms 100.0%"

    made.profile(sources={str(path): source}).save(tmp_path / "bare.html", source=False)
    bare = (tmp_path / "bare.html").read_text()
    assert "on_disk" not in bare and "def work" not in bare
    viewer = show(bare)
    viewer.page.click("#details .entry >> text=work")
    assert "holds no source" in viewer.text("#details")


def test_plumbing_is_hidden_until_asked_for(show):
    glue = native("PyObject_Vectorcall", "/usr/bin/python3", interpreter=True)
    viewer = show(Maker().add(["main", glue, "work"]).tables())
    assert viewer.names("tree") == ["main", "work"]
    viewer.press("p")
    assert viewer.names("tree") == ["main", "PyObject_Vectorcall", "work"]


def test_kinds_have_colours_of_their_own_in_both_themes(show, page, request):
    page.emulate_media(color_scheme="dark")
    request.addfinalizer(lambda: page.emulate_media(color_scheme="light"))
    stack = ["main", native("write"), Frame(FrameKind.KERNEL, "vfs_write")]
    viewer = show(Maker().add(stack).tables())
    dark = [viewer.flame_colour(0.9, depth)[:3] for depth in (1, 2, 3)]
    viewer.press("t")
    light = [viewer.flame_colour(0.9, depth)[:3] for depth in (1, 2, 3)]
    assert len({*dark, *light}) == 6
    assert all(sum(d) < sum(bright) for d, bright in zip(dark, light, strict=True))
    assert viewer.text("#legend") == "Python Native Kernel"


def test_dragging_the_edge_widens_the_details(show):
    page = show(program().tables()).page
    edge = page.locator("#details").bounding_box()["x"]
    page.mouse.move(edge + 2, 500)
    page.mouse.down()
    page.mouse.move(edge - 198, 500)
    page.mouse.up()
    assert page.locator("#details").bounding_box()["x"] == pytest.approx(edge - 200, abs=1)


def test_footer_gives_quality_and_remedies(show):
    lost = Diagnostic("samples-lost", Stage.CAPTURE, 7, "The ring was full. Lower the rate.")
    viewer = show(program().add("main", 100, complete=False).tables(diagnostics=(lost,)))
    assert "1 diagnostic" in viewer.text("#quality")
    assert "50.0% of stacks whole" in viewer.text("#quality")
    viewer.page.click("#quality summary")
    assert "samples-lost (7): The ring was full. Lower the rate." in viewer.text("#quality")


def test_empty_profile_says_that_it_has_no_samples(show):
    for windows in ((), (window(0, 5),)):
        viewer = show(Maker().tables(windows=windows, processes=()))
        for key in "2", "3", "i", "p", "1", "ArrowDown", "t":
            viewer.press(key)
            assert "This profile has no samples" in viewer.text("#empty")


def test_stack_of_50000_frames_keeps_its_leaf(show):
    viewer = show(Maker().add(["main", *["down"] * 50_000, "leaf"], 5).tables())
    viewer.page.click("#details .entry >> text=leaf")
    assert viewer.page.text_content("#announcement") == "leaf, 5.00 ms, 100.0%"
    assert viewer.page.eval_on_selector("#flame", "flame => flame.scrollTop") > 990_000
    assert viewer.names("tree")[-1] == "leaf"
    selected = viewer.page.locator("#tree [aria-selected=true]")
    assert selected.get_attribute("aria-level") == "50002"
    assert selected.locator(".label").bounding_box()["x"] < 800
    assert ("down", "", "5.00 ms") in viewer.rows("functions")


NAMES = {
    "</script><script>alert(1)</script>": None,
    "<!--<script>": None,
    "<img src=x onerror=alert(1)>": None,
    "a;b \"c\" 'd' &amp; $script ${x}": None,
    "__proto__": None,
    "café привет 函数 🐍": None,
    "two\nlines \x1b[31m": "two\\nlines \\x1b[31m",
    "bad\udcff": "bad\\xff",
    "x" * 5000: "x" * 199 + "…" + "x" * 100,
}


def test_names_stay_text_everywhere(show):
    made = Maker()
    for number, name in enumerate(NAMES, 1):
        process = child(number, command=f"python {name}")
        made.add([python(name, file=name)], 20 - number, process=process, thread=name, task=name)
    tables = made.tables(
        windows=tuple(window(0, 200, name) for name in NAMES),
        sources={name: {2: name} for name in NAMES},
        diagnostics=tuple(Diagnostic(name, Stage.CAPTURE, 1, name, MAIN) for name in NAMES),
    )
    viewer = show(tables)
    expected = [shown or name for name, shown in NAMES.items()]
    assert viewer.names() == expected
    for name in expected:
        viewer.press("ArrowDown")
        assert viewer.page.text_content("#details h2") == name
        assert viewer.page.text_content(".hot td:last-child") == name
    for picker in ("Window", "Task"):
        viewer.page.click(f'.picker[data-name="{picker}"] > button')
        assert viewer.page.locator(".option .label").all_text_contents() == ["All", *expected]
        viewer.press("Escape")
    assert viewer.page.locator("img").count() == 0


def test_page_holds_nothing_that_a_filter_left_out():
    made = Maker().add("kept").add([python("secret", file="/s.py")], tid=7, thread="hidden")
    page = render(made.profile(sources={"/s.py": {2: "password"}}).filter(tid=100)._tables)
    assert '"kept"' in page
    assert not any(f'"{word}"' in page for word in ("secret", "hidden", "password"))


def test_policy_stops_even_the_page_itself_from_using_the_network(show, trouble):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        viewer = show(program().tables())
        script = "url => fetch(url, {mode: 'no-cors'}).then(() => 'sent', () => 'refused')"
        outcome = viewer.page.evaluate(script, f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()
    assert (outcome, asked) == ("refused", [])
    viewer.page.goto("about:blank")
    trouble.clear()


def test_cut_data_gives_a_message_in_place_of_a_blank_page(show, trouble):
    damaged = render(program().tables()).replace('"planes":"eA', '"planes":"AA')
    viewer = show(damaged, ready="#empty b")
    assert "The file is damaged" in viewer.text("#empty")
    viewer.page.goto("about:blank")
    trouble.clear()


def test_page_that_was_cut_short_says_so_wherever_it_ends(show, trouble):
    whole = render(program().tables())
    for mark in ("--heat:", 'id="toolbar"', '"planes":', "class App", "</script>\n<template"):
        viewer = show(whole[: whole.index(mark)], ready="#empty b")
        assert "The file is damaged: it was cut short" in viewer.text("body"), mark
        assert "Loading" not in viewer.text("body")
    trouble[:] = [
        text for text in trouble if "inline style" not in text
    ]  # Half of it has no digest.
    assert "100 ms" in show(whole[: whole.index("\n<template")]).text("#summary")


def test_page_whose_script_was_altered_says_that_it_is_damaged(show, trouble):
    viewer = show(render(program().tables()).replace("class App", "class Ap"), ready="#empty b")
    assert "The file is damaged" in viewer.text("body")
    viewer.page.goto("about:blank")
    trouble.clear()


def test_notebook_display_works_and_cannot_reach_the_notebook(show):
    name = '"></iframe><b id="escaped">'
    embedded = program().add([name]).profile()._repr_html_()
    viewer = show(f"<input autofocus>{embedded}", ready="iframe")
    frame = viewer.page.query_selector("iframe").content_frame()
    frame.wait_for_selector("body[data-ready]")
    assert name in frame.inner_text("#details")
    assert viewer.page.locator("#escaped").count() == 0
    assert viewer.page.evaluate("document.activeElement.tagName") == "INPUT"
    reach = "() => { try { return parent.document.title } catch (error) { return error.name } }"
    assert frame.evaluate(reach) == "SecurityError"
    assert html.unescape(embedded).count("<!doctype html>") == 1


@pytest.fixture
def comparison(tmp_path):
    def run(folder, line, address, **counts):
        made = Maker()
        for name, count in counts.items():
            stack = [python(f, line, f"/{folder}/app.py", line - 1) for f in ("main", name)]
            made.add(stack, count=count)
        unnamed = native(f"libz.so+{address:#x}", f"/{folder}/libz.so", named=False)
        return made.add([stack[0], unnamed], count=50).profile()

    before = run("old", 5, 0x10, slower=100, steady=200, removed=90)
    profcore.diff(before, run("new", 9, 0x80, slower=400, steady=205)).save(tmp_path / "diff.html")
    return (tmp_path / "diff.html").read_text()


def test_comparison_matches_functions_across_paths_lines_and_addresses(show, comparison):
    viewer = show(comparison)
    assert viewer.text("#summary") == "Before 440 ms · after 655 ms · +215 ms (+48.9%)"
    assert viewer.rows("tree") == [
        ("main", "440 ms", "655 ms", "+215 ms"),
        ("slower", "100 ms", "400 ms", "+300 ms"),
        ("steady", "200 ms", "205 ms", "+5.00 ms"),
        ("[unnamed code in libz.so]", "50.0 ms", "50.0 ms", ""),
        ("removed", "90.0 ms", "", "−90.0 ms"),  # noqa: RUF001
    ]
    assert viewer.names()[0] == "slower"


def test_differential_flame_graph_colours_only_what_exceeds_noise(show, comparison):
    viewer = show(comparison)
    slower, steady, removed = (viewer.flame_colour(share, 2) for share in (0.4, 0.8, 0.98))
    assert slower[0] > slower[2] + 50
    assert removed[2] > removed[0] + 50
    assert abs(steady[0] - steady[2]) < 20
    assert viewer.flame_name(0.8, 2) == "steady"
    assert "within noise" in viewer.text("#tooltip")


def test_selected_function_of_a_comparison_has_its_own_change_and_its_lines(show, tmp_path):
    def run(line, text, own, **fields):
        made = Maker().add(["main", python("work", line)], count=own)
        made.add(["main", python("work", line + 1), "callee"], count=100)
        return made.profile(sources={"/src/app.py": {line: text, line + 1: "callee()"}}, **fields)

    def page(**fields):
        runs = run(3, "fast()", 100), run(7, "slow()", 400, **fields)
        profcore.diff(*runs).save(tmp_path / "diff.html")
        return (tmp_path / "diff.html").read_text()

    viewer = show(page())
    viewer.page.click("#details .entry >> text=work")
    assert viewer.texts("#details .figures")[1] == (
        "Self before 100 ms 50.0% Self after 400 ms 80.0% Self change +300 ms +300.0%"
    )
    assert viewer.texts(".hot") == [
        "400 ms 400 ms 7 slow()",
        "100 ms 8 callee()",
        "100 ms 100 ms 3 fast()",
        "100 ms 4 callee()",
    ]
    assert viewer.texts("#details .entry") == ["main +300 ms"]
    assert "slow()" not in page(private_sources=frozenset({"/src/app.py"}))


def test_a_file_that_was_cut_says_so_in_the_header_and_why_in_the_footer(show):
    viewer = show(from_bytes(to_bytes(program().tables())[:-1]))
    assert viewer.text("#facts").endswith("from a file that was cut short")
    viewer.page.click("#quality summary")
    assert "killed or is still going" in viewer.text("#quality")
