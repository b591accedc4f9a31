"""Each format is read by its real reader, which gives the total milliseconds of each name."""

import base64
import html
import json
import os
import pstats
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import jsonschema
import pytest
from helpers.machine import missing, require
from helpers.made import ODD_NAMES, Maker, child, native, python, window
from snakeviz.stats import json_stats, table_rows

from profcore.model.series import THREAD_TIME
from profcore.model.values import Library
from profcore.profiles import merge

FLAMEGRAPH = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"


def run(*command, quiet=True, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=150, **options)
    assert done.returncode == 0, done.stderr
    assert not (quiet and done.stderr)
    return done.stdout


def firefox(path, *queries):
    """Runs the daemon in the foreground: `load` gives up on one that takes 0.5 s to start."""
    cli, session = require("profiler-cli"), ("--session", "test")
    # The path of a socket must be short, and pytest's folders are not.
    with tempfile.TemporaryDirectory() as state:
        env = {**os.environ, "PROFILER_CLI_NO_SYMBOLICATE": "1", "PROFILER_CLI_SESSION_DIR": state}
        with subprocess.Popen([cli, "--daemon", path, *session], env=env) as daemon:
            try:
                deadline, status = time.monotonic() + 60, [cli, "status", *session]
                # `status` removes the files of a session that it finds half made.
                while not Path(state, "test.json").exists():
                    assert daemon.poll() is None and time.monotonic() < deadline
                    time.sleep(0.05)
                while (done := subprocess.run(status, env=env, capture_output=True)).returncode:
                    assert daemon.poll() is None and time.monotonic() < deadline, done.stderr
                return [
                    json.loads(run(cli, *q.split(), *session, "--json", env=env)) for q in queries
                ]
            finally:
                daemon.kill()


def read_firefox(path):
    (table,) = firefox(path, "thread functions --limit 0 --include-idle")
    return {row["name"]: row["totalSamples"] for row in table["functions"]}


def speedscope_table(path):
    """Each name's total, as the page writes it."""
    app = Path(require("speedscope")).resolve().parent.parent / "dist" / "release"
    schema = json.loads((app / "file-format-schema.json").read_text())
    jsonschema.validate(json.loads(path.read_text()), schema)
    loader = path.with_name("loader.js")
    encoded = base64.b64encode(path.read_bytes()).decode()
    loader.write_text(f"speedscope.loadFileFromBase64('{path.name}', '{encoded}')")
    page = run(
        require("chromium"),
        *("--headless", "--no-sandbox", "--enable-unsafe-swiftshader", "--window-size=900,1500"),
        *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *(f"--user-data-dir={path.parent}/browser", "--virtual-time-budget=20000", "--dump-dom"),
        f"{(app / 'index.html').as_uri()}#localProfilePath={loader}&view=sandwich",
        quiet=False,
    )
    assert "Symbol Name" in page
    page = re.sub(r' (class|style|title)="[^"]*"', "", page)
    rows = re.findall(r"<tr><td>([1-9][^(<]*) \(.*?<td><span></span>(.*?)</td>", page)
    return {html.unescape(name): total for total, name in rows}


def read_speedscope(path):
    return {name: float(ms.removesuffix("ms")) for name, ms in speedscope_table(path).items()}


def pprof(path, *flags):
    return run(require("go"), "tool", "pprof", "-nodefraction=0", "-unit=ms", *flags, path)


def read_pprof(path):
    rows = re.findall(r"% +([\d.]+)ms +[\d.]+%  (.*)", pprof(path, "-top"))
    return {name: float(ms) for ms, name in rows}


def read_pstats(path):
    stats = pstats.Stats(str(path))
    assert table_rows(stats)
    json_stats(pstats.Stats(str(path)))
    assert "digraph" in run(sys.executable, "-m", "gprof2dot", "-f", "pstats", path)
    return {name: row[3] * 1000 for (_, _, name), row in stats.stats.items() if row[3]}


def read_folded(path):
    if not os.path.exists(FLAMEGRAPH):
        missing("libdevel-nytprof-perl is not installed")
    totals = Counter()
    for line in path.read_text().split("\n")[:-1]:
        stack, count = line.rsplit(" ", 1)
        for frame in set(stack.split(";")):
            totals[frame.partition(" (")[0].replace(r"\x3b", ";")] += int(count) / 1000
    microseconds = sum(int(line.rsplit(" ", 1)[1]) for line in path.read_text().splitlines())
    if microseconds:
        assert f"all ({microseconds:,} samples" in run(require("perl"), FLAMEGRAPH, path)
    return {name.replace("\xa0", " "): ms for name, ms in totals.items() if ms}


READERS = {
    ".json.gz": read_firefox,
    ".speedscope.json": read_speedscope,
    ".pb.gz": read_pprof,
    ".pstats": read_pstats,
    ".folded": read_folded,
}
ESCAPED = {
    "two\nlines": r"two\nlines",
    "\x1b[31mred": r"\x1b[31mred",
    "bad\udcffbyte": r"bad\xffbyte",
    "\ud83d\udc00": r"\ud83d\udc00",
    "long" * 1250: ("long" * 1250)[:666] + "…" + ("long" * 1250)[-333:],
}


@pytest.mark.parametrize("suffix", READERS)
def test_the_real_reader_finds_the_names_totals_and_states(tmp_path, suffix):
    maker = Maker().add(["<module>", "f", "f", python("f", 9), native("ns::g<T>")], 1, count=30)
    maker.add("<module> f", 20, state="waiting").add("<module>", 10, state="gil")
    maker.add(["<module>", native("leaf 3")], 5)
    for name in ODD_NAMES:
        maker.add(["<module>", python(name, file=f"/{name}/a.py")], 2, thread=name)
    maker.profile("wall").save(tmp_path / f"p{suffix}")
    expected = {"<module>": 85, "f": 50, "ns::g<T>": 30, "leaf 3": 5}
    expected |= {"[waiting]": 20, "[waiting for the GIL]": 10}
    expected |= {ESCAPED.get(name, name): 2 for name in ODD_NAMES}
    assert READERS[suffix](tmp_path / f"p{suffix}") == pytest.approx(expected)


@pytest.mark.parametrize("suffix", READERS)
def test_a_stack_50000_deep_keeps_its_root_and_leaf_and_marks_any_cut(tmp_path, suffix):
    Maker().add(["root", *["f"] * 50_000, "leaf"], 7).profile().save(tmp_path / f"p{suffix}")
    cut = {} if suffix in (".json.gz", ".pstats") else {"[48,003 frames left out]": 7}
    expected = {"root": 7, "f": 7, "leaf": 7, **cut}
    assert READERS[suffix](tmp_path / f"p{suffix}") == pytest.approx(expected)


def test_a_stack_at_the_limit_is_whole(tmp_path):
    Maker().add(["f"] * 2000).add("g").profile().save(tmp_path / "p.folded")
    assert (tmp_path / "p.folded").read_text().count("f (") == 2000


@pytest.mark.parametrize("suffix", READERS)
def test_an_empty_profile_is_valid_and_says_so(tmp_path, suffix):
    path = tmp_path / f"p{suffix}"
    Maker().profile(windows=()).save(path)
    assert READERS[suffix](path) == {}
    assert b"no samples" in subprocess.check_output(["gzip", "-cdf", path])


def test_plumbing_is_kept_on_request(tmp_path):
    profile = Maker().add(["f", native("PyObject_Call", interpreter=True), "g"]).profile()
    for plumbing in (True, False):
        profile.save(tmp_path / "p.folded", plumbing=plumbing)
        assert ("PyObject_Call" in (tmp_path / "p.folded").read_text()) == plumbing


def two_runs():
    maker = Maker().add(["f", native("g")], 3).add("h", 4, tid=7, thread="T", task="job")
    profile = maker.add("w", 5, process=child(1)).profile(
        windows=(window(0, 12, "phase"),), libraries=(Library("/lib/libwork.so", "ab12", (100,)),)
    )
    return merge([profile, profile])


def test_firefox_shows_processes_threads_libraries_and_windows(tmp_path):
    two_runs().save(tmp_path / "p.json")
    info, table, markers = firefox(
        tmp_path / "p.json",
        "profile info",
        "thread functions --thread t-0",
        "thread markers --thread t-0",
    )
    assert (info["processCount"], info["threadCount"]) == (4, 6)
    assert "libwork.so!g" in [row["nameWithLibrary"] for row in table["functions"]]
    assert "phase" in json.dumps(markers)


def test_pprof_can_focus_on_a_thread_a_task_or_a_state(tmp_path):
    two_runs().save(tmp_path / "p.pprof")
    for tag in ("thread=^T$", "task=job"):
        assert "accounting for 8ms" in pprof(tmp_path / "p.pprof", "-top", f"-tagfocus={tag}")
    assert "accounting for 24ms" in pprof(tmp_path / "p.pprof", "-top", "-tagfocus=state=running")


def test_pstats_credits_each_caller(tmp_path):
    Maker().add("a shared", count=3).add("b shared shared", count=5).profile().save(
        tmp_path / "p.prof"
    )
    *figures, callers = pstats.Stats(str(tmp_path / "p.prof")).stats["/src/app.py", 1, "shared"]
    assert figures == [8, 8, 0.008, 0.008]
    assert {key[2]: row[3] for key, row in callers.items()} == {
        "a": 0.003,
        "b": 0.005,
        "shared": 0.005,
    }


def with_an_event(unit):
    """5 ms in `main`, and an event of 3,000 in `grow` and 7 in `main`."""
    maker = Maker().add("main", 5).add("main grow", 1e-3, count=3).add("main", 7e-6)
    series = maker.part([0], THREAD_TIME), maker.part([1, 2, 3, 4], "growth", unit)
    return maker.profile(series=series)


@pytest.mark.parametrize("unit", ["count", "bytes"])
def test_an_event_reaches_each_format_in_its_own_unit(tmp_path, unit):
    for suffix in READERS:
        with_an_event(unit).event("growth").save(tmp_path / f"p{suffix}")
    expected = {"main": 3007, "grow": 3000}
    assert read_firefox(tmp_path / "p.json.gz") == expected
    assert (tmp_path / "p.folded").read_text().splitlines() == [
        "main (app.py:1) 7",
        "main (app.py:1);grow (app.py:1) 3000",
    ]
    stats = pstats.Stats(str(tmp_path / "p.pstats")).stats
    assert {name: row[3] for (_, _, name), row in stats.items()} == expected
    table = speedscope_table(tmp_path / "p.speedscope.json")
    shown = {"count": ("3,007", "3,000"), "bytes": ("2.94 KB", "2.93 KB")}[unit]
    assert table == dict(zip(expected, shown, strict=True))
    top = pprof(tmp_path / "p.pb.gz", "-top", "-unit=B")
    assert "Type: growth" in top
    assert dict(re.findall(r"% +(\d+)B? +[\d.]+%  (.*)", top)) == {"3007": "main", "3000": "grow"}


def test_pprof_holds_events_beside_time(tmp_path):
    with_an_event("count").save(tmp_path / "p.pprof")
    assert read_pprof(tmp_path / "p.pprof") == {"main": 5}
    for index, total in (("growth", 3007), ("samples", 1)):
        top = pprof(tmp_path / "p.pprof", "-top", "-unit=minimum", f"-sample_index={index}")
        assert f"of {total} total" in top
