"""The thinning of lines that free many young blocks, on a clock of the test's own."""

import ctypes

import pytest
from helpers.compiling import compile_library
from helpers.paths import NATIVE

SOURCE = """
    #include "heap/churn.c"
    /* Each 10 ms, `count` blocks that would all be sampled are made, and then freed at once. */
    __attribute__((visibility("default"))) unsigned most_thinning(int count) {
        static int64_t now = 100 * PC_SECOND;
        unsigned most = 0;
        now += 100 * PC_SECOND;
        for (int burst = 0; burst < 1000; burst++, now += 10 * PC_MILLISECOND) {
            struct pc_block block = {now, 1, 0, pc_churn_thinning(0, now)};
            for (int i = 0; i < count >> block.thinning; i++)
                pc_churn_count_free(block, USUAL_INTERVAL, now + PC_MILLISECOND);
            most = PC_MAX(most, block.thinning);
        }
        return most;
    }
"""
BUDGET = 25


@pytest.fixture(scope="module")
def most_thinning(tmp_path_factory):
    folder = tmp_path_factory.mktemp("churn")
    (folder / "churn.c").write_text(SOURCE)
    flags = ["-iquote", NATIVE, "-fvisibility=hidden", "-ffunction-sections", "-Wl,--gc-sections"]
    built = compile_library(folder / "churn.so", folder / "churn.c", flags=flags)
    return ctypes.CDLL(built).most_thinning


def test_a_line_within_the_budget_is_exact(most_thinning):
    assert most_thinning(BUDGET) == 0


@pytest.mark.parametrize("needed", [2, 4, 8])
def test_bursts_of_frees_thin_little_more_than_they_must(most_thinning, needed):
    assert needed <= most_thinning(BUDGET << needed) <= needed + 2
