"""CPython's own JIT, on the interpreters that have one."""

import sysconfig

import pytest
from helpers.machine import ARCH
from helpers.samples import codes, diagnostics, names, samples_in, share
from helpers.tolerances import share_tolerance

HAS_JIT = "--enable-experimental-jit" in sysconfig.get_config_var("CONFIG_ARGS")
TELLS_LINES = sysconfig.get_python_version() in ("3.14", "3.15") and ARCH == "x86_64"
pytestmark = [
    pytest.mark.core,
    pytest.mark.skipif(
        not HAS_JIT or bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="needs the JIT"
    ),
]

# The frame's instruction stays at `abs`, or before the callee's first line, while the sums run.
PROGRAM = """
def callee(a, b):
    return a*b + a*a - b*b + a*b + a*a - b*b + a*b + a*a - b*b + a*b + a*a - b*b + a*b + a*a
def hot(n, a=1.0, b=0.5, c=0.25):
    for i in range(n):
        k = abs(i)
        d = a*b + c*a - b*c + a*a - b*b + c*c + a*b + c*a - b*c + a*a - b*b + c*c + a*b + c*a
        e = callee(a, b)
def squares(n):
    for i in range(n):
        yield i * i
def key(value):
    return sum(square for square in squares(value))
def nested(n):
    for i in range(n):
        k = abs(i)
        sorted([30, 20], key=key)
def sleeper():
    for i in range(20_000):
        k = abs(i)
        pause(0.3 * (i == 19_999))
pause = lambda seconds: seconds and time.sleep(seconds)
def for_a_while(function):
    end = time.thread_time() + 0.4
    while time.thread_time() < end:
        function(50_000)
"""


def lines_in(samples, name):
    """Counted from the function's first line. `None` where the sample has none."""
    frames = [next(f for f in sample.stack if f.name == name) for sample in samples]
    return [frame.line and frame.line - frame.first_line for frame in frames]


def running(profile, name):
    return [s for s in samples_in(profile, name) if names(s, "python")[-1] == name]


def test_a_line_is_the_right_one_or_is_counted_as_unknown(run):
    profile = run.record("for_a_while(hot)", setup=PROGRAM, PYTHON_JIT=1).profile
    samples = samples_in(profile, "hot")
    assert share(samples, lambda sample: sample.complete) > 0.98
    assert not {"[unknown code]", "py::jit:executor"} & {n for s in samples for n in names(s)}
    assert "no-symbols" not in codes(profile)
    own, called = lines_in(running(profile, "hot"), "hot"), running(profile, "callee")
    for lines, cheap in ((own, 2), (lines_in(called, "callee"), 0)):
        assert lines.count(cheap) / len(lines) < 0.15 + share_tolerance(0.15, len(lines))
    assert set(lines_in(called, "hot")) == {4}
    if TELLS_LINES:
        assert own.count(3) / len(own) > 0.7 - share_tolerance(0.7, len(own))
    unknown = [s for s in profile.samples if any(f.first_line and not f.line for f in s.stack)]
    assert sum(each.count for each in diagnostics(profile, "line-unknown")) >= len(unknown) - 1
    assert TELLS_LINES or len(unknown) > len(samples) / 2


def test_without_native_frames_no_line_is_guessed(run):
    result = run.record("for_a_while(hot)", setup=PROGRAM, options="native=False", PYTHON_JIT=1)
    lines = lines_in(running(result.profile, "hot"), "hot")
    assert lines.count(None) > 0.8 * len(lines)
    (diagnostic,) = diagnostics(result.profile, "line-unknown")
    assert "PYTHON_JIT=0" in diagnostic.message


def test_stacks_go_through_traces_that_call_one_another(run):
    profile = run.record("for_a_while(nested)", setup=PROGRAM, PYTHON_JIT=1).profile
    samples = samples_in(profile, "key")
    assert share(samples, lambda sample: sample.complete) > 0.98
    assert not any("[unknown code]" in names(sample) for sample in samples if sample.complete)
    assert set(lines_in(samples, "nested")) <= ({3} if TELLS_LINES else {3, None})


def test_a_thread_that_waits_under_a_trace_has_a_whole_stack(run):
    profile = run.record("sleeper()", setup=PROGRAM, options="mode='wall'", PYTHON_JIT=1).profile
    waits = [s for s in samples_in(profile, "<lambda>") if s.state == "waiting"]
    assert waits and all(sample.complete for sample in waits)
    assert set(lines_in(waits, "sleeper")) == {3}


@pytest.mark.parametrize("native", [True, False])
def test_with_the_jit_off_every_line_is_known(run, native):
    options = f"native={native}"
    profile = run.record("for_a_while(hot)", setup=PROGRAM, options=options, PYTHON_JIT=0).profile
    assert "line-unknown" not in codes(profile)
    assert None not in lines_in(samples_in(profile, "hot"), "hot")
