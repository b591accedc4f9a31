"""report, view, convert, info, merge and diff."""

import json
import os
import pty
import re
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pytest
from helpers.made import MAIN, Maker, child, window
from helpers.running import PROFCORE

import profcore
from profcore import Diagnostic, Stage

HOSTILE = "a\x1b[31m\nb\udcff"


@pytest.fixture(autouse=True)
def files(run):
    maker = Maker().add("main parse", count=1000).add("main render", process=child(1), count=500)
    lost = Diagnostic("samples-lost", Stage.CAPTURE, 3, "Lower the rate.", MAIN)
    windows = (window(0, 1000, "parsing"), window(1000, 1500, "rendering"))
    maker.profile(windows=windows, diagnostics=(lost,)).save(run.cwd / "app.profcore")
    slower = Maker().add("main parse", count=1450).add("main render", count=500)
    slower.profile().save(run.cwd / "slow.profcore")
    Maker().profile().save(run.cwd / "empty.profcore")


def test_report_is_that_of_the_profile(cli):
    expected = profcore.load("app.profcore").report(group_by="process", limit=1, min_percent=40)
    flags = ["--group-by", "process", "--limit", "1", "--min-percent", "40%"]
    assert cli("report", *flags, "app.profcore").stdout == expected + "\n"


@pytest.mark.parametrize("flags", ["--window rendering", "--pid 101", "--process 1", "--tid 101"])
def test_filter_selects_samples(cli, flags):
    folded = cli("convert", "app.profcore", "-", "-f", "folded", *flags.split()).stdout
    assert "render" in folded and "parse" not in folded


def test_filter_that_matches_nothing_lists_what_there_is(cli):
    assert cli("report", "app.profcore", "--window", "rendring", status=2).stderr == (
        "profcore: 'app.profcore' has no window 'rendring': it has 'rendering' and 1 more\n"
    )
    assert "'100', '101'" in cli("report", "app.profcore", "--pid", "5", status=2).stderr


@pytest.mark.parametrize("suffix", [".profcore", ".HTML", ".speedscope.json", ".folded", ".txt"])
def test_convert_writes_what_save_does(cli, suffix):
    cli("convert", "app.profcore", f"out{suffix}")
    profcore.load("app.profcore").save(f"expected{suffix}")
    assert Path(f"out{suffix}").read_bytes() == Path(f"expected{suffix}").read_bytes()


def test_info_lists_the_header(cli):
    text = cli("info", "app.profcore").stdout
    assert all(word in text for word in ("python worker.py", "rendering", "Lower the rate."))
    info = json.loads(cli("info", "--json", "app.profcore").stdout)
    assert [process["pid"] for process in info["processes"]] == [100, 101]
    assert [(w["name"], w["process"]) for w in info["windows"]] == [
        ("parsing", 0),
        ("rendering", 0),
    ]
    assert info["diagnostics"][0]["stage"] == "capture"


def test_merge_adds_up(cli):
    cli("merge", "app.profcore", "-o", "all.profcore", "slow.profcore", "empty.profcore")
    assert profcore.load("all.profcore").total_seconds("parse") == pytest.approx(2.45)
    twice = cli("merge", "app.profcore", "./app.profcore", "-o", "all.profcore", status=2)
    assert "count twice" in twice.stderr


def test_diff_fails_only_above_the_threshold(cli):
    assert "+45%" in cli("diff", "app.profcore", "slow.profcore", "-o", "diff.html").stdout
    assert Path("diff.html").read_text().lower().startswith("<!doctype html")
    cli("diff", "app.profcore", "slow.profcore", "--fail-above", "31")
    cli("diff", "slow.profcore", "app.profcore", "--fail-above", "0")
    failed = cli("diff", "app.profcore", "slow.profcore", "--fail-above", "29%", status=1)
    assert failed.stderr.startswith("profcore: parse and 1 other function grew by more than 29%")


def test_diff_fails_for_growth_that_is_spread_over_many_roots(cli):
    for name, count in (("before", 100), ("after", 130)):
        maker = Maker()
        for number in range(30):
            maker.add(f"root{number}", count=count)
        maker.profile().save(f"{name}.profcore")
    failed = cli("diff", "before.profcore", "after.profcore", "--fail-above", "10", status=1)
    assert "the total grew" in failed.stderr


def test_empty_profile_says_so_and_passes_no_threshold(cli):
    assert "no samples" in cli("report", "empty.profcore").stdout
    cli("diff", "app.profcore", "empty.profcore", "--fail-above", "5", status=2)


def test_view_hands_the_page_to_the_browser(run):
    browser = run.folder / "browser"
    browser.write_text('#!/bin/sh\necho "$1" > opened\n')
    browser.chmod(0o755)
    page = Path(run.profcore("view", "app.profcore", BROWSER=browser).stdout.strip())
    assert unquote((run.cwd / "opened").read_text()) == f"file://{page}\n"
    assert "rendering" in page.read_text() and page.stat().st_mode & 0o077 == 0


def test_view_without_a_display_names_the_page(cli, monkeypatch):
    for variable in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(variable, raising=False)
    done = cli("view", "app.profcore", "-o", "page.html")
    assert done.stdout == os.path.abspath("page.html") + "\n"
    assert "no browser" in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "report bad",
        "info bad",
        "view bad",
        "convert bad old.txt",
        "merge app.profcore bad -o old.txt",
        "diff app.profcore bad -o old.txt",
    ],
)
@pytest.mark.parametrize("fault", ["missing", "empty", "cut", "foreign", "directory"])
def test_bad_file_gets_one_line_that_names_it(cli, words, fault):
    contents = {"empty": b"", "cut": Path("app.profcore").read_bytes()[:60], "foreign": b"<html>"}
    if fault in contents:
        Path("bad").write_bytes(contents[fault])
    elif fault == "directory":
        Path("bad").mkdir()
    Path("old.txt").write_text("old")
    done = cli(*words.split(), status=2)
    assert "bad" in done.stderr and not done.stdout
    assert Path("old.txt").read_text() == "old"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("convert missing.profcore out.svg", ".pb.gz"),
        ("convert app.profcore -", "--format"),
        ("convert app.profcore nowhere/out.txt", "cannot write 'nowhere/out.txt': No such file"),
        ("convert app.profcore /dev/full -f txt", "No space left"),
        ("view app.profcore -o page.txt", ".html"),
        ("report app.profcore --event cycles", "no event 'cycles'"),
        ("report app.profcore --limit 0", "at least 1"),
        ("diff app.profcore slow.profcore --fail-above 2,5", "such as 5 or 2.5"),
        ("diff app.profcore slow.profcore --fail-above nan", "not a percentage"),
        ("app.py", "profcore run app.py"),
        ("flame", "invalid choice"),
    ],
)
def test_mistake_gets_one_line(cli, words, message):
    assert message in cli(*words.split(), status=2).stderr


@pytest.mark.parametrize("words", ["report x", "info x", "info x --json", "diff empty.profcore x"])
def test_names_stay_text(cli, words):
    maker = Maker().add([HOSTILE], thread=HOSTILE, process=child(1, command=HOSTILE), count=99)
    maker.profile(windows=(window(0, 99, HOSTILE),)).save("x", "profcore")
    shown = cli(*words.split()).stdout
    assert "[31m\\nb" in shown and "\x1b" not in shown


def test_file_name_stays_text_in_an_error(cli):
    os.mkdir(HOSTILE)
    assert "\x1b" not in cli("report", HOSTILE, status=2).stderr


def test_terminal_without_unicode_still_gets_the_report(run):
    assert "parse" in run.profcore("report", "app.profcore", PYTHONIOENCODING="ascii").stdout


def on_a_terminal(run, *words, **variables):
    """All that the command wrote to its terminal."""
    ours, theirs = pty.openpty()
    variables = {"TERM": "xterm", "NO_COLOR": "", **variables}
    process = run.start(*words, stdout=theirs, stderr=theirs, **variables)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(1 << 16):
            shown += chunk
    process.finish()
    return shown.decode()


def test_colour_is_for_terminals_that_want_it(run):
    assert "\x1b[1m" in on_a_terminal(run, PROFCORE, "report", "app.profcore")
    assert "\x1b[1m" not in on_a_terminal(run, PROFCORE, "report", "app.profcore", NO_COLOR="1")


def test_long_work_shows_progress_and_erases_it(run):
    os.mkfifo(run.cwd / "pipe")
    # Opening the pipe waits for the reader, so the second passes while it is reading.
    writer = run.start("sh", "-c", "exec > pipe; sleep 1.5; cat app.profcore")
    shown = on_a_terminal(run, PROFCORE, "convert", "pipe", "out.txt")
    writer.finish()
    assert "reading pipe (" in shown and shown.endswith("\r\x1b[K")


def test_load_shows_how_much_it_has_read_on_a_terminal_alone(run):
    slowly = (
        "import time, profcore; from profcore.formats.profcore.version2 import Loader as L; "
        "tables = L.tables; L.tables = lambda s: time.sleep(0.8) or tables(s); "
        "profcore.load('app.profcore')"
    )
    assert re.search(
        r"reading app.profcore \([1-9]\d%, ", on_a_terminal(run, sys.executable, "-c", slowly)
    )
    assert run.python("-c", slowly).stderr == ""


def test_load_does_without_progress_where_no_thread_can_start(run):
    source = (
        "import threading, profcore; threading.stack_size(1 << 60); "
        "print(len(profcore.load('app.profcore').samples), 'samples')"
    )
    assert "1500 samples" in on_a_terminal(run, sys.executable, "-c", source)


@pytest.mark.parametrize("words", ["report app.profcore", "convert app.profcore - -f folded"])
def test_closed_pipe_is_quiet(run, words):
    reader, writer = os.pipe()
    os.close(reader)
    process = run.start(PROFCORE, *words.split(), stdout=writer, PYTHONUNBUFFERED="")
    os.close(writer)
    assert process.finish(141).stderr == ""


@pytest.mark.parametrize("words", ["slow.profcore", "slow.profcore -f folded", "renamed.txt"])
def test_convert_replaces_a_profile_only_when_told_to(cli, words):
    output, before = Path(words.split()[0]), Path("slow.profcore").read_bytes()
    output.write_bytes(before)
    assert "-f profcore" in cli("convert", "app.profcore", *words.split(), status=2).stderr
    assert output.read_bytes() == before
    cli("convert", "app.profcore", str(output), "-f", "profcore")
    assert output.read_bytes() == Path("app.profcore").read_bytes()


def test_a_tilde_that_no_shell_expanded_works_in_every_path(cli, run, monkeypatch):
    monkeypatch.setenv("HOME", str(run.folder))
    app = "~/cwd/app.profcore"
    for words in (
        ["report", app],
        ["info", app],
        ["convert", app, "~/converted.txt"],
        ["merge", app, "--output=~/merged.profcore"],
        ["diff", app, app, "--output=~/diff.txt"],
        ["view", app, "--output=~/page.html"],
    ):
        cli(*words)
    profcore.load(app).save("~/saved.profcore")
    assert profcore.read_info(Path("~/saved.profcore")).processes
    written = {"converted.txt", "merged.profcore", "diff.txt", "page.html"}
    assert written <= set(os.listdir(run.folder))


def test_the_function_that_fails_a_diff_has_a_row_that_is_not_noise(cli):
    for name, count in ("before", 10), ("after", 15):
        maker = Maker()
        for number in range(100):
            maker.add(f"main f{number}", count=count)
        maker.profile().save(f"{name}.profcore")
    done = cli("diff", "before.profcore", "after.profcore", "--fail-above", "10", status=1)
    assert done.stderr.startswith("profcore: main grew")
    first, *rest = done.stdout.partition("Grew\n")[2].splitlines()[1:5]
    assert first.split()[-6:] == ["+0.500", "main", "app.py:1", "[by", "its", "total]"]
    assert all(row.endswith("[noise]") for row in rest)


def save_with_faults(path, count):
    maker = Maker().add("main", 100).add("main grow", 1e-6, count=count, labels={"route": "/a=b"})
    maker.add("main boot", 1e-6)
    faults = maker.part(range(1, count + 2), "page-faults", "count")
    maker.profile(series=(maker.part([0], "thread time"), faults)).save(path)


def test_every_command_that_reads_takes_an_event(cli):
    save_with_faults("few.profcore", 100)
    save_with_faults("many.profcore", 900)
    event = "--event", "page-faults"
    assert "101 page-faults" in cli("report", "few.profcore", *event).stdout
    folded = cli("convert", "few.profcore", "-", "-f", "folded", *event, "--label", "route=/a=b")
    assert folded.stdout == "main (app.py:1);grow (app.py:1) 100\n"
    cli("merge", "few.profcore", "many.profcore", "-o", "all.profcore", *event)
    assert profcore.load("all.profcore").total() == 1002
    cli("view", "all.profcore", "-o", "all.html", *event)
    assert '"name":"page-faults"' in Path("all.html").read_text()
    assert "python app.py" in cli("info", "few.profcore", *event).stdout
    compare = "diff", "few.profcore", "many.profcore", "--fail-above", "50"
    assert cli(*compare).stderr == ""
    assert "grow" in cli(*compare, *event, status=1).stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("diff few.profcore app.profcore --event page-faults", "'app.profcore' has no event"),
        ("merge few.profcore app.profcore -o x.html --event page-faults", "'app.profcore' has no"),
        ("info few.profcore --event faults", "it has 'page-faults'"),
        ("report few.profcore --event page-faults --tasks", "not allowed with"),
        ("report few.profcore --label route", "is not NAME=VALUE"),
        ("report few.profcore --label route=/a", "has no route '/a': it has '/a=b'"),
        ("report few.profcore --label route=/a --label route=/b", "give each --label name once"),
    ],
)
def test_a_wrong_event_or_label_is_an_error(cli, command, cause):
    save_with_faults("few.profcore", 100)
    assert cause in cli(*command.split(), status=2).stderr
