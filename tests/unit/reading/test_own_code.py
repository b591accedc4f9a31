"""The report leads with the user's code, and folds the rest until it fits a screen."""

import random
import re

import pytest
from helpers.made import Maker, child, everything, native, python, section, window

from profcore.errors import ConfigError
from profcore.model.values import Frame, FrameKind
from profcore.model.workers import SPINNING, WORKERS
from profcore.profiles import Profile
from profcore.views.text import columns

SITE = "/v/lib/python3.12/site-packages"


def installed(name, file="pkg/core.py"):
    return python(name, file=f"{SITE}/{file}")


def compiled(name, **fields):
    return native(name, f"{SITE}/pkg/_fast.so", **fields)


def tree(profile, **options):
    """Its rows, without their figures and places."""
    report = profile.report(**options)
    (block,) = (block for block in report.split("\n\n") if block.startswith("Call tree"))
    return [
        re.sub(r"(?<=[^ │])  .*", "", row.partition("%  ")[2]) for row in block.splitlines()[1:]
    ]


def own_places(profile, **options):
    return [row.split()[2] for row in section(profile.report(**options), "Your lines")[1:]]


def job():
    main, deep = python("main", 20), [installed(f"_step{n}") for n in range(5)]
    maker = Maker()
    wrapper = installed("deprecated.<locals>.wrapper")
    maker.add([main, python("load", 3), wrapper, installed("read"), *deep, compiled("parse")], 300)
    maker.add([main, python("clean", 7), installed("Frame.apply"), *deep], 200)
    maker.add([main, python("clean", 7), installed("Frame.apply"), *deep, python("fix", 11)], 450)
    return maker.add([main, python("clean", 8)], 50)


def test_it_opens_with_own_lines_by_total_and_the_call_where_each_ones_time_went():
    report = job().profile(sources={"/src/app.py": {7: "    df.apply(fix)"}}).report()
    assert report.split("\n\n")[1].startswith("Your lines")
    assert section(report, "Your lines")[1:] == [
        "0.650 65.0% app.py:7 0.200 Frame.apply df.apply(fix)",
        "0.450 45.0% app.py:11 in fix",
        "0.300 30.0% app.py:3 0.300 read (pkg) in load",
        "0.050 5.0% app.py:8 in clean",
    ]


def test_a_library_folds_to_its_call_its_hot_spots_and_the_way_back():
    assert tree(job().profile()) == [
        "main",
        "├─ clean",
        "│  └─ Frame.apply",
        "│     ├─ … fix",
        "│     └─ … _step4",
        "└─ load",
        "   └─ … read",
        "      └─ … _step4",
        "         └─ parse",
    ]


def test_flags_give_back_every_frame():
    rows = tree(job().profile(), libraries=True)
    assert sum("_step" in row for row in rows) == 10
    assert not any("…" in row for row in rows)
    assert "Hottest lines" in job().profile().report(libraries=True)


def test_workers_and_their_spinning_are_rows_of_their_own():
    call = ["main", installed("Frame.sort"), WORKERS]
    start = [native("start_thread", "/lib/libc.so.6"), compiled("pool_main")]
    maker = Maker().add([*call, *start, compiled("merge")], 700)
    profile = maker.add([*call, SPINNING, *start, compiled("pause")], 300).profile()
    assert [row.strip(" └├─") for row in tree(profile)] == [
        *("main", "Frame.sort", "[worker threads]", "… merge", "[spinning]")
    ]
    assert "Spinning: 0.300 s (30%)" in profile.report()


def test_a_wait_for_the_gil_is_in_no_call():
    stack = ["main", native("pthread_cond_timedwait", "/lib/libc.so.6")]
    report = Maker().add(stack, 100, state="gil").profile("wall").report()
    assert section(report, "Your lines")[1:] == ["0.100 100.0% app.py:2 in main"]


@pytest.mark.parametrize(
    "own", ["pkg", " pkg ", "other,pkg", ["pkg.core"], "pkg/core.py", "pkg/", f"{SITE}/pkg"]
)
def test_an_installed_package_can_be_named_as_ones_own(own):
    profile = Maker().add(["main", installed("work"), installed("f", "pkgutil2/x.py")]).profile()
    assert own_places(profile) == ["app.py:2"]
    assert own_places(profile, own=own) == ["pkg/core.py:2"]


def test_a_folder_above_the_environment_does_not_make_its_packages_ones_own():
    profile = Maker().add(["main", installed("work")]).profile()
    assert own_places(profile, own="v") == ["app.py:2"]
    assert "No sampled file is in 'v'" in profile.report(own="v")
    with pytest.raises(ConfigError, match="names of packages or paths"):
        profile.report(own=3)


def test_a_vendored_folder_can_be_named_as_a_library():
    profile = Maker().add(["main", python("f", file="/src/vendor/lib.py")]).profile()
    assert own_places(profile) == ["lib.py:2"]
    assert own_places(profile, not_own="vendor") == ["app.py:2"]


def test_launchers_and_generated_code_are_not_ones_own():
    stack = [
        python("<module>", file="/v/bin/tool"),
        installed("run"),
        python("__init__", file="<string>"),
    ]
    profile = Maker().add(stack).profile()
    assert "so pkg counts as yours" in profile.report()
    assert own_places(profile) == ["pkg/core.py:2"]


def test_a_forked_workers_time_stands_under_its_process_and_not_under_the_line_that_forked():
    stdlib = "/usr/lib/python3.12/multiprocessing"
    forking = [
        python("main", 5),
        python("Popen._launch", file=f"{stdlib}/popen_fork.py"),
        python("BaseProcess._bootstrap", file=f"{stdlib}/process.py"),
    ]
    maker = Maker().add([python("main", 6)], 100)
    for n in (1, 2):
        maker.add([*forking, python("work", 9)], 300, process=child(n))
        maker.add([*forking, installed("unpickle")], 150, process=child(n))
    profile = maker.profile()
    assert tree(profile) == ["2 processes", "├─ work", "└─ unpickle", "main"]
    assert own_places(profile) == ["app.py:9", "app.py:6"]
    assert 5 not in [row.line for row in profile.lines()]


def test_each_name_of_a_window_gets_a_tree_and_nested_ones_count_in_both():
    maker = Maker().add("a", 100).add("b", 200).add("a", 100)
    windows = window(0, 300, "outer"), window(100, 300, "inner"), window(300, 400, "outer")
    assert section(maker.profile(windows=windows).report(group_by="window"), "Call tree") == [
        "0.400 100.0% outer",
        "0.200 50.0% ├─ a app.py:1",
        "0.200 50.0% └─ b app.py:1",
        "0.200 50.0% inner",
        "0.200 50.0% └─ b app.py:1",
    ]


def sprawling():
    dice, maker = random.Random(1), Maker()
    for number in range(90):
        inner = [
            compiled(f"ns::very::deep::Kernel<T{dice.random()}>::run{n}(int)") for n in range(9)
        ]
        own = [python(f"函数_{'x' * 70}{number % 4}", number, file=f"/src/{'d' * 90}.py")]
        maker.add([*own * (1 + number % 2), installed(f"call{number}"), *inner], 11)
    return maker.profile()


def test_a_sprawling_profile_fits_a_screen_and_keeps_all_own_functions():
    report = sprawling().report()
    assert 50 < len(report.splitlines()) < 70
    assert sum(row.startswith("函数") for row in tree(sprawling())) == 4
    assert f"of the {len(tree(sprawling(), min_percent=1))} that --min-percent 1 shows" in report


def test_a_large_program_of_ones_own_fits_a_screen_with_its_hottest_path():
    maker = Maker().add("main hot hotter hottest", 100)
    for number in range(60):
        maker.add(f"main step{number} detail{number}", 15)
    assert len(maker.profile().report().splitlines()) < 70
    assert tree(maker.profile())[3].endswith("hottest")


def test_a_librarys_thread_is_known_by_its_first_function():
    profile = Maker().add("main").add([installed("_serve"), installed("recv")], 9, tid=7).profile()
    assert tree(profile)[0] == "_serve"


@pytest.mark.parametrize("width", [60, 80, 100, 160])
@pytest.mark.parametrize("options", [{}, {"plumbing": True, "min_percent": 0, "limit": 50}])
def test_no_line_is_wider_than_asked(width, options):
    for profile in sprawling(), Profile._of(everything()):
        assert max(map(columns, profile.report(width=width, **options).splitlines())) <= width


def test_the_width_is_the_terminals_or_100(monkeypatch):
    assert max(map(columns, sprawling().report().splitlines())) == 100
    monkeypatch.setenv("COLUMNS", "72")
    assert max(map(columns, sprawling().report().splitlines())) == 72
    with pytest.raises(ConfigError, match="at least 60"):
        sprawling().report(width=10)


@pytest.mark.parametrize("width", [60, 100])
def test_two_functions_never_print_alike(width):
    long = "n" * 200
    frames = [
        *(
            native(f"void ns::{space}::sort<int>(int*)", "/src/a.so")
            for space in ("one" + long, "two" + long)
        ),
        *(native(f"ns::sum<{long}, {n}, {long}>(int)", "/src/a.so") for n in (1, 2)),
        *(native(f"{long}{n}{long}", "/src/a.so") for n in (1, 2)),
        *(python("main", file=f"/src/{folder}/{long}/util.py") for folder in "ab"),
        *(native("init", f"/src/{folder}/lib.so") for folder in "ab"),
    ]
    maker = Maker()
    for frame in frames:
        maker.add([frame], 10)
    rows = section(maker.profile().report(width=width), "Call tree")
    assert len(set(rows)) == len(frames)
    assert all("sort" in row for row in rows[:2]) and all("sum" in row for row in rows[2:4])
    assert frames[0].name in maker.profile().report(full_names=True)


def test_python_only_counts_native_time_as_its_callers():
    gap = Frame(FrameKind.NOTE, "[unwind failed]")
    maker = Maker().add(["main", gap, native("apply"), "callback", native("sqrt")], 300)
    profile = maker.add([native("housekeeping")], 100, tid=7).profile()
    assert tree(profile, python_only=True) == ["main", "└─ callback", "[no Python code]"]
    assert "Hottest native" not in profile.report(python_only=True)
    assert profile.filter(python_only=True).total() == profile.total()


def test_a_name_with_many_closures_does_not_hang_the_report():
    name = "sort" + "::{closure#0}" * 60 + "::merge"
    assert name in Maker().add([native(name, "/src/a.so")]).profile().report(full_names=True)
