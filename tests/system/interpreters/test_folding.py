"""Reports on this interpreter and on a newer glibc, judged without naming any helper."""

import re

import pytest
from helpers.machine import ARCH, missing
from helpers.paths import ROOT

import profcore

ROW = re.compile(r"^ +[\d.]+ +[\d.]+%  ([│├└─ ]*)(\S+)  (\S+)$", re.MULTILINE)


def native_paths(profile):
    """For each native row of the report's tree, the rows from its Python caller to it."""
    report = profile.report(libraries=True, full_names=True, min_percent=1, width=300)
    path = []
    for indent, name, place in ROW.findall(report.partition("Call tree")[2].partition("\n\n")[0]):
        del path[len(indent) // 3 :]
        path.append([name] if ".py:" in place or not path else [*path[-1], name])
        if len(path[-1]) > 1:
            yield path[-1]


def assert_called_directly(profile, calls):
    """Whatever stands between a Python line and the function that it calls is a helper."""
    paths = list(native_paths(profile))
    named = " ".join({frame.name for sample in profile.samples for frame in sample.stack})
    for caller, word in calls.items():
        leading = [path[1:] for path in paths if path[0] == caller and re.search(word, path[-1])]
        assert leading or not re.search(word, named), (word, paths)  # Debian's is stripped.
        assert [path for path in leading if not re.search(word, path[0])] == []


@pytest.mark.core
def test_the_quickstarts_report_has_no_helper_above_its_work(run):
    run.python(ROOT / "examples" / "quickstart.py", PROFCORE="1", PROFCORE_OUTPUT="q.profcore")
    profile = profcore.load(run.cwd / "q.profcore")
    assert_called_directly(
        profile,
        {
            "main": "list_sort",
            "archive": "zlib_|deflate",
            "JSONEncoder.iterencode": "encoder_",
            "<module>": "(list|dict)_dealloc",
        },
    )
    assert any("deflate" in path for path in native_paths(profile))


@pytest.mark.core
def test_no_way_to_call_leaves_a_helper(run):
    """Each goes through other helpers once the interpreter has specialized it."""
    setup = """
        import functools, random
        numbers = [random.random() for _ in range(3000)]
        class Holder:
            __call__ = __neg__ = staticmethod(functools.partial(sorted, numbers))
            ordered = property(functools.partial(sorted))
            def __iter__(self): return iter(numbers)
        holder, bound = Holder(), functools.partial(sorted, numbers)
        calls = [
            lambda: sorted(numbers),
            lambda: sorted(numbers, reverse=True),
            lambda: sorted(*[numbers], **{}),
            lambda: numbers.copy().sort(),
            lambda: numbers.copy().sort(reverse=True),
            lambda: list.sort(numbers.copy()),
            lambda: bound(),
            lambda: holder(),
            lambda: -holder,
            lambda: holder.ordered,
        ]
        """
    body = """
        for call in calls:
            end = time.thread_time() + 0.04
            while time.thread_time() < end:
                call()
        """
    assert_called_directly(
        run.record(body, setup=setup).profile, {"<lambda>": "builtin_sorted|list_sort"}
    )


@pytest.fixture
def glibc_2_41():
    """Debian 13's, in which all waits end in one function. `.ci/run` unpacks it."""
    folder = ROOT / ".ci" / "cache" / "glibc-2.41" / "usr" / "lib"
    libraries = folder / f"{ARCH}-linux-gnu"
    loader = next(libraries.glob("ld-linux*"), None) or missing("glibc 2.41 is not unpacked")
    return [loader, "--library-path", libraries], folder / "debug"


@pytest.mark.parametrize("symbols", [True, False], ids=["with symbols", "stripped"])
def test_each_kind_of_wait_has_a_row_of_its_own(run, glibc_2_41, symbols):
    prefix, debug = glibc_2_41
    body = """
        assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.41"
        time.sleep(0.1)
        select.select([], [], [], 0.1)
        select.epoll().poll(0.1)
        """
    profile = run.record(
        body,
        setup="import select",
        options="mode='wall'",
        prefix=prefix,
        PROFCORE_DEBUG_DIRS=debug if symbols else run.tmp,
    ).profile
    rows = {row.name for row in profile.functions() if row.own > 0.05}
    assert {"clock_nanosleep", "select", "epoll_wait"} <= rows
