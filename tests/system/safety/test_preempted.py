"""profcore's own code may be preempted anywhere, and never blames the program for that."""

import signal
from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.tolerances import about

from profcore.analyze.causes import BLOCKED, TOO_SHORT

SIGCANCEL = 32
SETUP = """
    import ctypes, signal
    libc = ctypes.CDLL(None)
    def variable(name, kind=ctypes.c_int): return kind.in_dll(libc, name)
    """


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    output = tmp_path_factory.mktemp("preempted") / "libpreempted.so"
    return compile_library(output, Path(__file__).with_name("preempted.c"))


def assert_sampled_after_being_held(result, name):
    assert result.held
    assert BLOCKED.message not in [found.message for found in result.profile.diagnostics]
    assert result.profile.total_seconds(name) == about(0.2)


def test_a_thread_that_is_preempted_in_the_handler_is_sampled_on(run, library):
    result = run.record(
        """
        burn(0.02)
        variable("hold_in_handler").value = 1
        burn_a(0.2)
        hand_over(held=not variable("hold_in_handler").value)
        """,
        setup=SETUP,
        LD_PRELOAD=library,
    )
    assert_sampled_after_being_held(result, "burn_a")


def test_a_child_that_is_preempted_as_it_starts_its_collector_is_sampled(run, library):
    result = run.record(
        """
        variable("hold_before_unblocking").value = 1
        if not (child := os.fork()):
            burn_child(0.2)
            hand_over(held=not variable("hold_before_unblocking").value)
            os._exit(0)
        os.waitpid(child, 0)
        """,
        setup=SETUP,
        LD_PRELOAD=library,
    )
    assert_sampled_after_being_held(result, "burn_child")


def test_a_preempted_collector_does_not_take_known_threads_for_missed_ones(run, library):
    profile = run.record(
        """
        variable("hold_in_audit").value = 1
        while variable("hold_in_audit").value:
            burn(0.01)
        """,
        setup=SETUP,
        LD_PRELOAD=library,
    ).profile
    assert "burn" in profile
    assert TOO_SHORT.message not in [found.message for found in profile.diagnostics]


def test_the_programs_handler_of_a_shared_signal_runs_with_the_cancel_signal_open(run, library):
    result = run.record(
        """
        signal.raise_signal(signal.SIGURG)
        hand_over(mask=variable("mask_in_own_handler", ctypes.c_uint64).value)
        """,
        setup=f"{SETUP}libc.handle_both_signals()",
        LD_PRELOAD=library,
    )
    blocked = {number for number in range(1, 65) if result.mask >> (number - 1) & 1}
    assert blocked >= {signal.SIGURG, signal.SIGTERM}  # It ran inside profcore's handler.
    assert SIGCANCEL not in blocked
