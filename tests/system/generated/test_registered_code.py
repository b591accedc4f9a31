"""Code that LLVM compiles while the program runs, and registers for debuggers."""

from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.samples import names, samples_in, share
from helpers.tolerances import about

from profcore.symbols.jit import registered_name

NUMBA = """
import multiprocessing, numba, numpy
@numba.njit
def waves(values):
    total = 0.0
    for value in values:
        total += numpy.sin(value)
    return total
@numba.njit
def leaf(count):
    total = 1.0
    for i in range(count):
        total = total * 0.5 + i
    return total
def repeat(function, argument):
    end = time.thread_time() + 0.15
    while time.thread_time() < end:
        function(argument)
values = numpy.random.default_rng(1).random(50_000)
waves(values)
"""

LLVM = """
import ctypes, llvmlite.binding as llvm
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
def spin(name):
    "Compiles a function, runs it, and frees its code."
    module = llvm.parse_assembly(f'''
        define void @{name}(i64 %count) {{
          %cell = alloca i64
          br label %loop
        loop:
          %i = phi i64 [0, %0], [%next, %loop]
          store volatile i64 %i, ptr %cell
          %next = add i64 %i, 1
          %more = icmp ult i64 %next, %count
          br i1 %more, label %loop, label %end
        end:
          ret void
        }}''')
    machine = llvm.Target.from_default_triple().create_target_machine()
    with llvm.create_mcjit_compiler(module, machine) as engine:
        engine.finalize_object()
        address = engine.get_function_address(name)
        end = time.thread_time() + 0.12
        while time.thread_time() < end:
            ctypes.CFUNCTYPE(None, ctypes.c_long)(address)(1_000_000)
    return address
def call_even():
    return spin("even")
def call_odds():
    return spin("odds")
"""


def test_numba_functions_have_their_names_and_whole_stacks(run):
    body = """
        leaf(1)  # Compiled inside the window.
        repeat(waves, values)
        child = multiprocessing.get_context("fork").Process(target=repeat, args=(leaf, 100_000))
        child.start()
        child.join()
    """
    profile = run.record(body, setup=NUMBA, options="children=True").profile
    samples = samples_in(profile, "repeat")
    assert share(samples, lambda sample: sample.complete) > 0.99
    assert not any("[unknown code]" in names(sample) for sample in samples)
    for name in ("waves", "leaf"):
        assert profile.total_seconds(name) == about(0.15, 4)
        for sample in samples_in(profile, name):
            called = [each for each in names(sample) if each.startswith(("repeat", name))]
            assert called == ["repeat", f"{name} (wrapper)", name]
    assert not any("_ZN" in library.path for library in profile.libraries)


def test_code_in_the_place_of_freed_code_never_gets_its_name(run):
    body = "hand_over(places={call() for call in [call_even, call_odds] * 4})"
    result = run.record(body, setup=LLVM)
    assert len(result.places) < 8, "no address was used twice"
    for name in ("even", "odds"):
        samples = samples_in(result.profile, name)
        assert all(f"call_{name}" in names(sample) for sample in samples)
        assert all(sample.complete for sample in samples)
        assert result.profile.total_seconds(name) > 0.24


@pytest.mark.parametrize("damage", ["a circle", "a wild pointer", "no object"])
def test_a_damaged_list_costs_only_its_own_names(run, damage):
    compile_library(run.cwd / "list.so", Path(__file__).with_name("damaged_list.c"))
    setup = f"{LLVM}\nctypes.CDLL('./list.so').damage({damage.encode()!r})"
    profile = run.record("call_even()", setup=setup).profile
    assert profile.total_seconds("even") > 0.06


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN8__main__7conv_3dB2v2B8c8tJA_3dE5ArrayIdLi1E1C7mutable7alignedE", "conv_3d"),
        ("_ZN3geo4make12_3clocals_3e4areaB3v12B4c8tJEd", "geo.make.<locals>.area"),
        ("_ZN7cpython3geo4areaB2v1B4c8tJEd", "geo.area (wrapper)"),
        ("cfunc._ZN3geo4areaB2v1B4c8tJEd", "geo.area (wrapper)"),
        ("__ufunc__._ZN8__main__4areaB2v1B4c8tJEd", "area (loop)"),
        ("__gufunc__._ZN13_3cdynamic_3e6gufuncB2v6B4c8tJEd", "gufunc (loop)"),
        ("_ZN3geo4areaEi", "geo::area(int)"),
        ("NRT_decref", "NRT_decref"),
        ("_ZN99999999999999999999cut", "_ZN99999999999999999999cut"),
    ],
)
def test_symbols_read_as_the_functions_were_written(symbol, name):
    assert registered_name(symbol) == name
