"""The choice among signals that come faster than the rate."""

import ctypes
from collections import Counter

import pytest
from helpers.compiling import compile_library
from helpers.paths import NATIVE
from helpers.tolerances import share_tolerance

SOURCE = """
    #include "capture/pace.h"
    void thin(uint64_t seed, int64_t step, int64_t period, int64_t *weights, int count) {
        struct pc_pace pace = pc_pace_start(&seed, period);
        for (int i = 0; i < count; i++, pace.owed_ns = 0)
            weights[i] = pc_pace_advance(&pace, &seed, step, period) ? pace.owed_ns : 0;
    }
"""


@pytest.fixture(scope="module")
def thin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pace")
    (folder / "pace.c").write_text(SOURCE)
    library = compile_library(folder / "pace.so", folder / "pace.c", flags=["-iquote", NATIVE])

    def thin(step, period, count, seed=0):
        weights = (ctypes.c_int64 * count)()
        ctypes.CDLL(library).thin(*map(ctypes.c_int64, (seed, step, period)), weights, count)
        return list(weights)

    return thin


def test_no_cycle_of_signals_is_favoured(thin):
    weights = thin(4000, 12_000, 30_000)
    assert sum(weights) == 4000 * 30_000
    for phase in range(3):
        share = sum(weights[phase::3]) / sum(weights)
        assert share == pytest.approx(1 / 3, abs=share_tolerance(1 / 3, 10_000))


def test_the_first_signal_has_the_same_chance_as_any(thin):
    chosen = Counter(thin(1000, 10_000, 10, seed).index(10_000) for seed in range(2000))
    for place in range(10):
        assert chosen[place] / 2000 == pytest.approx(0.1, abs=share_tolerance(0.1, 2000))


def test_slower_signals_are_all_taken(thin):
    assert thin(4000, 1000, 3) == [4000] * 3
