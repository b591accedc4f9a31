import ctypes

import pytest
from helpers.compiling import compile_library
from helpers.paths import NATIVE
from hypothesis import given, settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, deadline=None, database=None)

STATEMENTS = [
    "x = 1",
    "x = f(1,{gap}g(2),{gap}3)",
    "x = (a{gap}if b else{gap}c)",
    "x = [{gap}i for i in y{gap}if i]",
    "for i in y:{gap}  x += i",
    "try:{gap}  f()\nexcept E as e:{gap}  g()\nfinally:{gap}  h()",
    "with a, b:{gap}  f()",
    "def f():{gap}  yield from g()",
    "x = " + "long_name + " * 30 + "1",
]
gaps = st.one_of(st.integers(1, 4), st.integers(1, 5000)).map(lambda count: "\n" * count)
statements = st.builds(lambda s, gap: s.format(gap=gap) + gap, st.sampled_from(STATEMENTS), gaps)


@pytest.fixture(scope="module")
def line_at(tmp_path_factory):
    output = tmp_path_factory.mktemp("linetable") / "linetable.so"
    library = compile_library(output, NATIVE / "cpython/line_table.c", flags=["-iquote", NATIVE])
    function = ctypes.CDLL(library).pc_line_at
    function.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int32, ctypes.c_int64
    function.restype = ctypes.c_uint32
    return function


@seeded
@given(st.lists(statements, min_size=1, max_size=5).map("".join))
def test_every_instruction_has_the_line_that_the_interpreter_gives(line_at, source):
    codes = [compile(source, "<made>", "exec")]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, type(code))]
        table = code.co_linetable
        expected = [line or 0 for line, *_ in code.co_positions()] + [0]
        found = [line_at(table, len(table), code.co_firstlineno, i) for i in range(len(expected))]
        assert found == expected


@seeded
@given(st.binary(), st.binary(), st.integers(-(2**31), 2**31 - 1), st.integers(-1, 100))
def test_bytes_past_the_end_of_any_table_do_not_matter(line_at, table, beyond, first_line, index):
    line = line_at(table + beyond, len(table), first_line, index)
    assert line == line_at(table, len(table), first_line, index) < 2**31
