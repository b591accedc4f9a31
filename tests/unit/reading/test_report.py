import re

import pytest
from attrs import evolve
from helpers.made import MAIN, MS, Maker, child, everything, native, python, section, window

from profcore.errors import ConfigError
from profcore.model.values import Diagnostic, Frame, FrameKind, Stage
from profcore.profiles import Profile
from profcore.views.stacks import Stacks

LIBC = "/usr/lib/libc.so.6"


def cpython(*names):
    return [native(n, "/usr/bin/python3", interpreter=True, named="+" not in n) for n in names]


def folded(*stack):
    stacks = Stacks(Maker().add(list(stack)).tables(), plumbing=False)
    (leaf,) = stacks.leaves([0])
    return " ".join(stacks.frames[index].name for index in stacks.path(leaf))


def test_start_up_and_calls_between_python_frames_are_folded():
    start = [
        *cpython("_start"),
        native("libc.so.6+0x27", LIBC, named=False),
        *cpython("Py_RunMain"),
    ]
    runpy = python("_run_code", file="<frozen runpy>")
    importer = python("_find_and_load", file="<frozen importlib._bootstrap>")
    stack = [*start, runpy, "main", importer, *cpython("builtin_exec", "python3+0x1"), "module"]
    assert folded(*stack) == "main module"


def test_thread_bootstrap_is_folded_but_a_users_run_method_is_not():
    bootstrap = python("Thread._bootstrap", file="/usr/lib/python3.11/threading.py")
    assert folded(native("start_thread", LIBC), bootstrap, "Thread.run") == "Thread.run"


def test_the_way_into_another_library_is_folded():
    ffi = [native("PyCFuncPtr_call", "/x/_ctypes.cpython.so"), native("ffi_call", "/x/libffi.so.8")]
    stack = ["f", *cpython("_PyObject_MakeTpCall"), *ffi, native("c_mid"), *ffi, "callback"]
    assert folded(*stack) == "f c_mid callback"


def test_the_interpreters_real_work_stays_without_its_glue():
    work = cpython("PyObject_Vectorcall", "builtin_sorted", "list_sort", "merge_at", "gallop_left")
    assert folded("f", *work) == "f builtin_sorted list_sort gallop_left"
    assert folded("f", *cpython("dictresize"), native("memset", LIBC)) == "f dictresize memset"


def test_a_wait_ends_at_the_call_that_its_caller_made():
    wait = [native("sem_wait", LIBC), native("__futex_abstimed_wait_common", LIBC)]
    assert folded("f", *wait) == "f sem_wait"


def test_a_stripped_interpreter_shows_one_frame_for_its_work():
    assert folded("f", *cpython("python3+0x1", "python3+0x2")) == "f python3+0x2"
    assert folded("f", *cpython("python3+0x1", "PyList_Sort", "python3+0x2")) == "f PyList_Sort"


def test_a_stack_of_nothing_but_plumbing_keeps_its_leaf():
    assert folded(native("clone3", LIBC), native("start_thread", LIBC)) == "start_thread"


def test_notes_of_gaps_are_never_folded():
    gap = Frame(FrameKind.NOTE, "[unwind failed]")
    assert folded("f", *cpython("PyObject_Call"), gap, native("g")) == "f [unwind failed] g"


def test_the_tree_is_sorted_by_time_and_leaves_out_the_small():
    maker = (
        Maker().add("main light", 245).add([python("main", 9), "heavy"], 750).add("main tiny", 5)
    )
    assert section(maker.profile().report(), "Call tree") == [
        "1.000 100.0% main app.py:1",
        "0.750 75.0% ├─ heavy app.py:1",
        "0.245 24.5% └─ light app.py:1",
    ]
    assert "tiny" in section(maker.profile().report(min_percent=0), "Call tree")[-1]


def test_small_details_of_the_runtime_are_left_out_of_the_tree():
    maker = Maker().add(["f", *cpython("list_sort", "list_sort_impl")], 940)
    maker.add(["f", *cpython("long_add")], 30).add(["f", native("mine")], 30)
    lines = section(maker.profile().report(), "Call tree")
    assert [line.split()[-2] for line in lines] == ["f", "list_sort", "mine"]


def test_hot_lines_show_their_source():
    maker = Maker().add(["main", python("f", 7), native("g")], 300).add("main", 100)
    profile = maker.profile(sources={"/src/app.py": {7: "    return g(x)"}})
    assert section(profile.report(), "Your lines")[1:] == [
        "0.400 100.0% app.py:2 in main",
        "0.300 75.0% app.py:7 0.300 g return g(x)",
    ]
    report = profile.report(libraries=True)
    assert section(report, "Hottest lines")[0] == "0.300 75.0% app.py:7 f return g(x)"
    assert section(report, "Hottest Python")[2] == "0.100 25.0% 0.400 100.0% main app.py:1"
    assert section(report, "Hottest native")[1] == "0.300 75.0% 0.300 75.0% g libwork.so"


@pytest.mark.parametrize(
    "stack",
    [["f"] * 50_000, ["a", "b", "c"] * 17_000, [f"f{n}" for n in range(20_000)]],
    ids=["direct", "mutual", "distinct"],
)
def test_a_very_deep_stack_stays_short_and_keeps_its_leaf(stack):
    lines = section(Maker().add(["main", *stack, "leaf"]).profile().report(), "Call tree")
    assert len(lines) < 20
    assert "leaf" in lines[-1]
    assert re.search(r"\[recursive]|\[19,98\d frames", "".join(lines))


def test_a_shared_decorator_is_not_taken_for_recursion():
    lines = section(Maker().add("wrapper outer wrapper inner").profile().report(), "Call tree")
    assert [line.split()[-2] for line in lines] == ["wrapper", "outer", "wrapper", "inner"]


def test_identical_workers_share_a_line():
    maker = Maker().add("main", 100)
    for n in (1, 2, 3):
        maker.add("work", 100 * n, process=child(n, command=f"python3 -c spawn(fd={n})"))
    assert section(maker.profile().report(), "By process") == [
        "0.600 85.7% 3 processes, 0.100 to 0.300 each python3 -c spawn(fd=*)",
        "0.100 14.3% pid 100 python app.py",
    ]


def test_wall_time_is_split_by_state_and_names_the_holder_of_the_gil():
    maker = Maker().add("main", 100).add("main", 300, state="waiting")
    maker.add("crunch", 600, tid=7, thread="T", state="gil", gil_holder="main (MainThread)")
    report = maker.profile("wall").report()
    assert section(report, "By thread") == [
        "total running waiting GIL",
        "0.600 60.0% - - 0.600 T tid 7",
        "0.400 40.0% 0.100 0.300 - MainThread tid 100",
    ]
    assert section(report, "Waiting for the GIL") == [
        "0.600 60.0% T, while main (MainThread) held it"
    ]


def test_a_pool_of_sleepers_does_not_bury_the_work():
    maker = Maker().add("main nap", 1000, state="waiting")
    for tid in range(1, 51):
        maker.add("worker", 1000, tid=tid, state="waiting")
    report = maker.add("brief", 250, tid=99, state="waiting").profile("wall").report()
    assert "50 threads idle throughout, 50.000 s, in worker" in report
    assert [line.split()[1] for line in section(report, "Call tree")[1:]] == ["80.0%"] * 2 + [
        "20.0%"
    ]


def test_wall_mode_is_suggested_only_for_a_cpu_window_that_mostly_waited():
    def suggests(ms, mode):
        profile = Maker().add("f", ms).profile(windows=(window(0, 1000, mode=mode),))
        return 'mode="wall"' in profile.report()

    assert suggests(100, "cpu")
    assert not suggests(900, "cpu")
    assert not suggests(100, "wall")
    lost = (Diagnostic("samples-lost", Stage.CAPTURE, 900, "Raise the limit."),)
    short = Maker().add("f", 100).profile(windows=(window(0, 1000),), diagnostics=lost)
    assert 'mode="wall"' not in short.report()


@pytest.mark.parametrize(
    ("group_by", "label"),
    [
        ("task", "load"),
        ("host", "beta"),
        ("worker", "w1"),
        ("process", "pid 101"),
        ("thread", "T,"),
    ],
)
def test_each_group_gets_a_tree(group_by, label):
    remote = evolve(child(1), host="beta", worker="w1")
    maker = Maker().add("f", 100).add("f", 300, process=remote, thread="T", task="load")
    report = maker.profile().report(group_by=group_by)
    first, second, *rest = section(report, "Call tree")
    assert label in first
    assert second == "0.300 75.0% └─ f app.py:1"
    assert len(rest) == 2
    assert section(report, "By task") == ["0.300 75.0% load"]


def test_the_footer_gives_the_figures_and_groups_like_diagnostics():
    maker = (
        Maker()
        .add("f", 2, count=30)
        .add([native("x+0x1", named=False)], 2, count=10, complete=False)
    )
    problem = Diagnostic("unwind-failed", Stage.UNWIND, 5, "Rebuild it.", MAIN, "/lib/x", 10 * MS)
    profile = maker.profile(diagnostics=(problem, evolve(problem, process=child(1))))
    assert section(profile.report(), "Quality") == [
        "40 samples, 500 per CPU second (1,000 asked), "
        "75.0% of stacks whole, 75.0% of frames named",
        "unwind-failed (unwind stage, count 10, 0.020 s, 2 processes, x)",
        "Rebuild it.",
    ]


@pytest.mark.parametrize("group_by", [None, "thread", "task"])
def test_names_cannot_reach_the_terminal_as_controls(group_by):
    profile = Profile._of(everything())
    plain = profile.report(group_by=group_by, limit=50)
    assert plain.replace("\n", "").isprintable()
    assert all(text in plain for text in (r"two\nlines", r"\x1b[31mred", r"bad\xffbyte", "…"))
    assert max(map(len, plain.splitlines())) < 300
    coloured = profile.report(group_by=group_by, limit=50, color=True)
    assert coloured != plain
    assert re.sub("\x1b\\[\\d+m", "", coloured) == plain


@pytest.mark.parametrize(
    ("bad", "remedy"),
    [
        ({"group_by": "colour"}, "process, host"),
        ({"event": "cycles"}, "cache-misses"),
        ({"min_percent": 101}, "0 to 100"),
        ({"limit": 0}, "at least 1"),
    ],
)
def test_a_bad_argument_names_what_is_allowed(bad, remedy):
    with pytest.raises(ConfigError, match=remedy):
        Profile._of(everything()).report(**bad)


def test_a_problem_without_a_library_does_not_stand_under_another_ones():
    found = (
        Diagnostic("no-symbols", Stage.SYMBOLS, 9, "Generated code ran."),
        Diagnostic("no-symbols", Stage.SYMBOLS, 1, "It is stripped.", library="/lib/libffi.so"),
    )
    report = Maker().add("main").profile(diagnostics=found).report()
    assert "no-symbols (symbols stage, count 10)\n    Generated code ran." in report
