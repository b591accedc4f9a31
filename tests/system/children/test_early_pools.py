"""A pool that began with the gate closed joins at the first window."""

import pytest
from helpers.samples import codes
from helpers.tolerances import about

POOLS = {
    "joblib": """
        from joblib import Parallel, delayed
        def spread(function, values):
            return Parallel(2)(map(delayed(function), values))
    """,
    "executor": """
        from concurrent.futures import ProcessPoolExecutor
        spread = ProcessPoolExecutor(2).map
    """,
    "multiprocessing": """
        import multiprocessing
        spread = __name__ == "__main__" and multiprocessing.get_context("spawn").Pool(2).map
    """,
}


@pytest.mark.parametrize("pool", POOLS)
def test_its_workers_are_sampled(run, pool):
    setup = POOLS[pool].rstrip(" ") + "        spread and list(spread(burn_a, [0.1] * 4))\n"
    result = run.record("hand_over(pids=set(spread(burn_child, [0.1] * 4)))", setup=setup)
    assert result.stderr == ""
    assert result.profile.total_seconds("burn_child") == about(0.4, 4)
    assert result.pids <= {process.pid for process in result.profile.processes}
    assert "burn_a" not in result.profile and "uncaptured-child" not in codes(result.profile)
    assert list(run.tmp.iterdir()) == []


def test_a_busy_one_is_left_alone_and_counted(run):
    setup = """
        from concurrent.futures import ProcessPoolExecutor
        pool = ProcessPoolExecutor(1)
        pool.submit(int).result()
        job = pool.submit(burn_child, 1)
    """
    result = run.record("hand_over(pid=job.result())", setup=setup)
    assert result.pid and "uncaptured-child" in codes(result.profile)
