"""Runs other projects' tests with and without PROFCORE=all, and compares the outcome of each.

    python tests/soak/compare_suites.py [--memory] [--keep DIRECTORY] [SUITE ...]

The interpreter needs profcore, CPython's `test` package and, for NumPy's suites, numpy, pytest and
hypothesis. The status is 1 when a test differs that docs/safety.md does not list.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

CPYTHON = [
    "test_threading",
    "test_signal",
    "test_subprocess",
    "test_os",
    "test_asyncio",
    "test_concurrent_futures",
    "test_generators",
    "test_faulthandler",
    "test_ctypes",
]
NUMPY = ["numpy.fft", "numpy.linalg.tests.test_linalg", "numpy._core.tests.test_multithreading"]
OF_MEMORY = ["test_tracemalloc", "test_capi", "test_gc", "test_bytes", "test_import"]
OF_MEMORY += ["numpy._core.tests.test_multiarray", "numpy._core.tests.test_mem_policy"]
PROFILED = {"PROFCORE": "all"}
REPEATS = 3
HANGS_BY_ITSELF = "test_print_exception_gh_102056"
"""Now and then it recurses for ever, also without profcore."""
SAFETY_PAGE = Path(__file__).resolve().parents[2] / "docs" / "safety.md"


class Unfinished(Exception):
    pass


def command(suite, report, only):
    if suite.startswith("numpy"):
        choice = ["-k", " or ".join(name.rpartition(".")[2] for name in only)] if only else []
        options = ["-m", "not slow", "-p", "no:cacheprovider", f"--junit-xml={report}", *choice]
        return [sys.executable, "-m", "pytest", *options, "--pyargs", suite]
    options = ["-v", "--timeout=1800", f"--junit-xml={report}", *(f"-m{name}" for name in only)]
    return [sys.executable, "-m", "test", *options, "-i", HANGS_BY_ITSELF, suite]


def outcomes(suite, folder, profiled, only=()):
    """Maps each test's name to "passed", "skipped", "failure" or "error"."""
    folder = folder / suite / (("profiled" if profiled else "plain") + ("-again" if only else ""))
    folder.mkdir(parents=True, exist_ok=True)
    report = folder / "report.xml"
    report.unlink(missing_ok=True)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PROFCORE")}
    environment |= PROFILED if profiled else {}
    with open(folder / "log.txt", "wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        subprocess.run(command(suite, report, only), cwd=folder, env=environment, **streams)
    if not report.exists():
        raise Unfinished(f"the {folder.name} run did not finish")
    if profiled and not any(folder.glob("*.profcore")):
        raise Unfinished("the profiled run left no profile")
    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = ".".join(filter(None, (case.get("classname"), case.get("name")))).partition(" ")[0]
        verdicts = [part.tag for part in case if part.tag in ("skipped", "failure", "error")]
        found[name] = verdicts[0] if verdicts else found.get(name, "passed")
    if not found:
        raise Unfinished(f"the {folder.name} run had no test")
    return found


def differences(suite, folder, only=()):
    with ThreadPoolExecutor(2) as pool:  # Side by side, so that both meet the same load.
        plain, profiled = pool.map(lambda on: outcomes(suite, folder, on, only), (False, True))
    pairs = {name: (plain.get(name), profiled.get(name)) for name in plain | profiled}
    return len(plain), {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def compare(suite, folder):
    """Returns whether every difference is a listed one."""
    count, first = differences(suite, folder)
    # These suites have timed tests, which fail by chance on a busy machine.
    lasting = first
    for _ in range(REPEATS):
        if lasting and all(None not in pair for pair in lasting.values()):
            again = differences(suite, folder, list(lasting))[1]
            lasting = {name: pair for name, pair in lasting.items() if again.get(name) == pair}
    page = SAFETY_PAGE.read_text() if SAFETY_PAGE.exists() else ""
    unlisted = [name for name in lasting if f"`{name.rpartition('.')[2]}`" not in page]
    lines = [f"{suite}: {count} tests, {len(lasting)} differ"]
    for name, (plain, profiled) in sorted(first.items()):
        remark = "NOT LISTED" if name in unlisted else "listed" if name in lasting else "by chance"
        lines.append(f"  {name}: {plain} -> {profiled} ({remark})")
    print("\n".join(lines), flush=True)
    return not unlisted


def try_to_compare(suite, folder):
    try:
        return compare(suite, folder)
    except Unfinished as error:
        print(f"{suite}: {error}", flush=True)
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", metavar="SUITE")
    parser.add_argument("--memory", action="store_true", help="record it too, in more suites")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="where to leave the logs")
    parser.add_argument("--jobs", type=int, default=1, help="suites to run at once")
    arguments = parser.parse_args()
    suites = arguments.suites or CPYTHON + NUMPY + OF_MEMORY * arguments.memory
    PROFILED["PROFCORE_MEMORY"] = str(int(arguments.memory))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        folder = (arguments.keep or Path(scratch)).resolve()
        agreed = list(pool.map(lambda suite: try_to_compare(suite, folder), suites))
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
