"""Of a waiting thread only the PC and the SP are known, and aarch64 has no return address there."""

import pytest
from helpers.machine import ARCH

COMPILERS = {
    "gcc": (),
    "gcc with signatures": ("-mbranch-protection=standard",),
    "gcc without frame pointers": ("-fomit-frame-pointer",),
    "clang": ("clang",),
}


@pytest.fixture(params=COMPILERS.values(), ids=COMPILERS)
def wait(request, toolchains):
    toolchain = toolchains("glibc" if ARCH == "aarch64" else "other")
    return lambda variant: toolchain.sample(
        "main", request.param, subject="waiting.c", variant=variant, only_sp=-1, waiting=1
    )


@pytest.mark.parametrize(
    ("variant", "inner"),
    [
        ("calls_own_leaf", ["own_leaf", "calls_own_leaf"]),
        ("calls_through_plt", ["sample_here", "calls_through_plt"]),
        ("jumps_to_caller", ["own_leaf", "calls_own_leaf"]),
        ("calls_a_jump", ["own_leaf", "calls_a_jump"]),
        ("waits_itself", ["waits_itself"]),
    ],
)
def test_the_leafs_caller_is_found(wait, variant, inner):
    (stack,) = wait(variant)
    expected = [*inner, "outer", "run_subject", "main"]
    assert (stack.names[: len(expected)], stack.end) == (expected, "root")


def test_a_caller_with_two_calls_is_placed_at_neither(wait):
    first, second = wait("calls_twice")
    assert (first.names[:3], first.end) == (["own_leaf", "calls_twice", "outer"], "root")
    assert first.offsets[1] == second.offsets[1] == 0


@pytest.mark.parametrize("variant", ["grows", "calls_by_pointer", "calls_or_jumps"])
def test_a_caller_that_cannot_be_proved_is_not_guessed(wait, variant):
    (stack,) = wait(variant)
    assert (stack.names, stack.end) == (["own_leaf"], "register")


def test_the_frames_of_an_earlier_wait_are_not_believed(wait):
    first, second = wait("keeps_old_frames")
    assert first.names[:4] == ["sample_here", "waits_first", "leaves_frames", "outer"]
    assert (second.names, second.end) == (["sample_here"], "register")
