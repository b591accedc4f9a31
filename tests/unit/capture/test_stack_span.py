"""Which bytes of a stack the signal handler copies."""

import ctypes

import pytest
from helpers.compiling import compile_library
from helpers.paths import NATIVE

WHOLE, TRUNCATED, OUTSIDE = range(3)
MIB = 1 << 20
TOP = 0x7FFDDAFEC770
LOW = TOP - 8 * MIB


class Range(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("top", ctypes.c_uint64))


class Span(ctypes.Structure):
    _fields_ = (("address", ctypes.c_uint64), ("size", ctypes.c_size_t), ("fit", ctypes.c_int))


@pytest.fixture(scope="module")
def span_of(tmp_path_factory):
    output = tmp_path_factory.mktemp("bounds") / "libbounds.so"
    flags = ["-D_GNU_SOURCE", "-iquote", NATIVE]
    library = compile_library(output, NATIVE / "capture/stack_copy.c", flags=flags)
    function = ctypes.CDLL(str(library)).pc_stack_span
    function.argtypes, function.restype = (Range, ctypes.c_uint64, ctypes.c_size_t), Span
    return function


@pytest.mark.parametrize("sp", [LOW - 1, TOP, TOP + 1, 0x681FFCD0, 0, 2**64 - 1])
def test_an_sp_outside_the_stack_copies_nothing(span_of, sp):
    span = span_of(Range(LOW, TOP), sp, 128)
    assert (span.size, span.fit) == (0, OUTSIDE)


def test_an_unknown_stack_copies_nothing(span_of):
    assert span_of(Range(0, 0), 0, 128).fit == OUTSIDE


@pytest.mark.parametrize(
    ("sp", "expected"),
    [
        (TOP - 1, (TOP - 129, 129, WHOLE)),
        (TOP - MIB + 128, (TOP - MIB, MIB, WHOLE)),
        (TOP - MIB + 127, (TOP - MIB - 1, MIB, TRUNCATED)),
        (LOW + 8, (LOW, MIB, TRUNCATED)),
        (LOW, (LOW, MIB, TRUNCATED)),
    ],
)
def test_a_copy_stays_inside_the_stack(span_of, sp, expected):
    span = span_of(Range(LOW, TOP), sp, 128)
    assert (span.address, span.size, span.fit) == expected
