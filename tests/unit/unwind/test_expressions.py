"""DWARF expressions, against Python's arithmetic."""

import ctypes
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)
WORD = 2**64


def signed(value):
    return value - WORD if value >= WORD // 2 else value


def as_signed(function):
    return lambda left, right: function(signed(left), signed(right))


BINARY = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x21: operator.or_,
    0x22: operator.add,
    0x24: lambda left, right: left << min(right, 64),
    0x25: lambda left, right: left >> min(right, 64),
    0x26: lambda left, right: signed(left) >> min(right, 64),
    0x27: operator.xor,
    0x29: operator.eq,
    0x2A: as_signed(operator.ge),
    0x2B: as_signed(operator.gt),
    0x2C: as_signed(operator.le),
    0x2D: as_signed(operator.lt),
    0x2E: operator.ne,
}
UNARY = {0x19: lambda value: abs(signed(value)), 0x1F: operator.neg, 0x20: operator.invert}


def constant(opcode, size, is_signed):
    return st.binary(min_size=size, max_size=size).map(
        lambda data: (
            bytes([opcode]) + data,
            int.from_bytes(data, "little", signed=is_signed) % WORD,
        )
    )


def apply(opcode, *operands):
    programs, values = zip(*operands, strict=True)
    return b"".join(programs) + bytes([opcode]), (BINARY | UNARY)[opcode](*values) % WORD


expressions = st.recursive(
    st.one_of(
        st.integers(0, 31).map(lambda n: (bytes([0x30 + n]), n)),
        *(constant(0x08 + n, 1 << n // 2, n % 2 == 1) for n in range(8)),
    ),
    lambda inner: (
        st.builds(apply, st.sampled_from(list(BINARY)), inner, inner)
        | st.builds(apply, st.sampled_from(list(UNARY)), inner)
    ),
    max_leaves=12,
)


def evaluate(probe, program):
    result = ctypes.c_uint64()
    return (
        result.value if probe.probe_evaluate(program, len(program), ctypes.byref(result)) else None
    )


@seeded
@given(expressions)
def test_arithmetic_wraps_like_64_bit_words(probe, expression):
    program, value = expression
    assert evaluate(probe, program) == value


@pytest.mark.parametrize(
    ("program", "value"),
    [
        pytest.param("77 7f", 0xFFF, id="register and offset"),
        pytest.param("92 07 08 06", 0x0F0E0D0C0B0A0908, id="last word of the stack"),
        pytest.param("77 0f 94 01", 15, id="last byte of the stack"),
        pytest.param("31 32 33 17 13 13", 3, id="rotate"),
        pytest.param("31 32 16", 1, id="swap"),
        pytest.param("35 36 37 15 02 14 1c 23 03", 1, id="pick and over"),
        pytest.param("35 31 28 01 00 36", 5, id="branch taken"),
        pytest.param("35 30 28 01 00 36", 6, id="branch not taken"),
        pytest.param("11 79 32 1b", WORD - 3, id="signed division"),
        pytest.param("31 08 3f 24 11 7f 1b", WORD // 2, id="division that overflows"),
        pytest.param("77 09 06", None, id="read past the stack"),
        pytest.param("77 7f 06", None, id="read below the stack"),
        pytest.param("76 00", None, id="unknown register"),
        pytest.param("31 30 1b", None, id="division by zero"),
        pytest.param("31 30 1d", None, id="remainder by zero"),
        pytest.param("31 2f fd ff", None, id="endless loop"),
        pytest.param("31 2f 10 00", None, id="jump out"),
        pytest.param("31 22", None, id="too few values"),
        pytest.param("31" * 40, None, id="too many values"),
        pytest.param("0c 01", None, id="cut short"),
        pytest.param("", None, id="empty"),
    ],
)
def test_expression_gives_its_value_or_fails(probe, program, value):
    assert evaluate(probe, bytes.fromhex(program)) == value
