import json
import platform
import sysconfig
from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.paths import NATIVE

HERE = Path(__file__).resolve().parent
FLAGS = ["-fvisibility=hidden", "-iquote", NATIVE, "-I", sysconfig.get_path("include"), "-ldl"]
FLAGS += ["-ffunction-sections", "-Wl,--gc-sections"]
pytestmark = [
    pytest.mark.core,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="needs the trap flag"),
]


def test_a_sample_at_any_instruction_is_true_or_known_to_be_torn(run, tmp_path):
    stepper = compile_library(tmp_path / "stepper.so", HERE / "stepper.c", flags=FLAGS)
    output = run.python(HERE / "step.py", stepper).stdout
    for result in json.loads(output).values():
        assert result["impossible"] == []
        assert result["missed"] == []
        assert result["steps"] > 20_000
        assert result["torn"] < 0.03 * result["steps"]


def test_labels_at_any_instruction_are_those_of_the_current_context(run, tmp_path):
    """Freed memory is overwritten, so a stale pointer would show."""
    stepper = compile_library(tmp_path / "labels.so", HERE / "label_stepper.c", flags=FLAGS)
    source = f"""
        import contextvars, ctypes
        stepper = ctypes.PyDLL("{stepper}")
        stepper.functions.restype = stepper.step_through.restype = ctypes.py_object
        gil = stepper.functions()
        assert gil.prepare_labels()
        def inner():
            gil.enter_labels(None, {{"b": 2}})
        def work():
            gil.enter_labels(work, {{"a": 1}}, True)
            others = [contextvars.ContextVar(str(n)) for n in range(40)]
            tokens = [other.set(0) for other in others]
            contextvars.copy_context().run(inner)
            gil.name_route("/r")
            contextvars.Context().run(inner)
            for token in tokens:
                token.var.reset(token)
            gil.leave_labels(work)
        hand_over(seen=stepper.step_through(ctypes.py_object(work)))
    """
    seen = run(source, PYTHONMALLOC="debug").seen.translate(bytes.maketrans(b"\xfe\xff", b"=,"))
    routed = b"route=/r,a=1,"
    assert seen.split(b"\n") == [
        b"a=1,",
        b"a=1,b=2,",
        b"a=1,",
        routed,
        b"",
        b"b=2,",
        routed,
        b"",
        b"",
    ]
