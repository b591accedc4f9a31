"""The pools of real libraries, and their spinning."""

from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.made import section
from helpers.paths import ROOT
from helpers.tolerances import about

import profcore

ONE, SPINNING = "[worker threads]", "[spinning]"
DATA = "import numpy as np; k = np.arange(1_000_000) * 7919 % 100_003; v = np.sin(k)\n"
QUERIES = {
    "rayon": (
        "import polars as pl; data = pl.DataFrame({'k': k, 'v': v})",
        "data.group_by('k').agg(pl.col('v').median())",
    ),
    "rayon with a callback": (
        "import polars as pl; data = pl.DataFrame({'k': k % 8, 'v': v}).head(8)",
        "data.group_by('k').map_groups(lambda g: burn(0.005) or g); "
        "data.select(pl.col('k', 'v').map_batches(lambda s: burn(0.02) or s, pl.self_dtype()))",
    ),
    "Arrow": (
        "import pyarrow as pa; pa.set_cpu_count(2); data = pa.table({'k': k, 'v': v})",
        "data.group_by('k').aggregate([('v', 'mean')])",
    ),
    "DuckDB": (
        "import duckdb; data = duckdb.connect(config={'threads': 3}); "
        "data.execute('create table t as select hash(i) % 99999 k, i from range(1000000) r(i)')",
        "data.execute('select max(m) from (select median(i) m from t group by k)').fetchall()",
    ),
    "OpenBLAS": ("data = v[:640_000].reshape(800, 800)", "data @ data"),
}


@pytest.mark.parametrize("library", QUERIES)
def test_a_querys_time_stands_under_its_function(run, library):
    prepare, query = QUERIES[library]
    setup = f"{DATA}{prepare}\ndef query():\n    {query}\nquery()\n"
    body = """
    end = time.process_time() + 0.6
    while time.process_time() < end:
        query()
    """
    threads = {"POLARS_MAX_THREADS": 2, "OPENBLAS_NUM_THREADS": 2 if library == "OpenBLAS" else 1}
    profile = run.record(body, setup=setup, **threads).profile
    assert profile.total(ONE) > 0.15 * profile.total()
    assert profile.total("query") > 0.9 * profile.total()


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    output = tmp_path_factory.mktemp("team") / "libteam.so"
    return compile_library(output, Path(__file__).with_name("team.c"), flags=["-fopenmp"])


def lopsided(run, team, busy_thread, policy="active"):
    setup = f"""
    import ctypes
    def step():
        ctypes.CDLL({str(team)!r}).lopsided({busy_thread}, ctypes.c_double(0.3))
    """
    return run.record("step()", setup=setup, OMP_WAIT_POLICY=policy).profile


@pytest.mark.parametrize("busy_thread", [0, 1])
def test_openmps_waiting_is_marked_on_the_worker_and_on_the_caller(run, team, busy_thread):
    profile = lopsided(run, team, busy_thread)
    assert profile.total(SPINNING) > 0.03
    assert profile.total("step") - profile.total(SPINNING) == about(0.3, 4)
    assert not any(frame.name == SPINNING for s in profile.samples for frame in s.stack)


def test_a_comparison_leaves_spinning_out_and_says_so(run, team):
    before, after = lopsided(run, team, 1, "passive"), lopsided(run, team, 1)
    comparison = profcore.diff(before, after)
    assert comparison.total.after == about(0.3, 4)
    assert comparison.regressions(20) == ()
    assert "spinning" in comparison.report()


def test_spinning_after_a_call_is_not_the_next_lines(run):
    setup = f"{DATA}data = v[:250_000].reshape(500, 500)\n"
    profile = run.record("data @ data; burn(0.2)", setup=setup, OPENBLAS_NUM_THREADS=2).profile
    assert profile.total(SPINNING) > 0.005
    assert profile.total("burn") == about(0.2)


def test_the_readmes_job_has_a_report_of_one_screen_that_opens_with_its_lines(run):
    example = ROOT / "examples" / "polars_orders.py"
    report = run.python(example, PROFCORE="1", POLARS_MAX_THREADS=2).stdout
    assert len(report.splitlines()) < 70 and max(map(len, report.splitlines())) <= 100
    rows = section(report, "Your lines")[1:]
    assert all("polars_orders.py:" in row for row in rows)
    assert all(any(call in row for row in rows) for call in ("DataFrame.sort", "GroupBy.agg"))
