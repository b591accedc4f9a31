"""The integer arithmetic of sampling by bytes, against floating point."""

import ctypes
import math

import pytest
from helpers.compiling import compile_library
from helpers.paths import NATIVE
from helpers.tolerances import share_tolerance

SOURCE = """
    #include "heap/poisson.h"
    int64_t weight(uint64_t size, int64_t mean) { return pc_poisson_weight(size, mean); }
    void draw(uint64_t seed, int64_t mean, uint64_t *gaps, int count) {
        while (count--)
            gaps[count] = pc_poisson_gap(&seed, mean);
    }
"""
MEANS = [1 << 10, 1 << 19, 1 << 30]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("poisson")
    (folder / "poisson.c").write_text(SOURCE)
    built = compile_library(folder / "poisson.so", folder / "poisson.c", flags=["-iquote", NATIVE])
    library = ctypes.CDLL(built)
    library.weight.restype = ctypes.c_int64
    return library


@pytest.mark.parametrize("mean", MEANS)
def test_a_weight_is_the_size_over_its_chance(library, mean):
    for size in (1, 16, 1000, mean // 3, mean, 5 * mean, 31 * mean, 32 * mean, 1 << 50):
        weight = library.weight(ctypes.c_int64(size), ctypes.c_int64(mean))
        assert weight == pytest.approx(size / -math.expm1(-size / mean), rel=1e-3)
        assert weight == size or size < 32 * mean


@pytest.mark.parametrize("mean", MEANS)
def test_gaps_are_exponential(library, mean):
    gaps = (ctypes.c_uint64 * (count := 200_000))()
    library.draw(ctypes.c_int64(1), ctypes.c_int64(mean), gaps, count)
    assert sum(gaps) / count == pytest.approx(mean, rel=5 / math.sqrt(count))
    for times in (0.0625, 1, 4):
        share, truth = sum(gap >= times * mean for gap in gaps) / count, math.exp(-times)
        assert share == pytest.approx(truth, abs=share_tolerance(truth, count))
