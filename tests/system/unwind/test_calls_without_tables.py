"""Code without tables or frame pointers, as all of musl is, is left past calls that can return."""

import pytest
from helpers.compiling import compile_library
from helpers.machine import ARCH
from helpers.samples import names, samples_in, share

pytestmark = pytest.mark.skipif(ARCH != "x86_64", reason="the code is x86_64's")

SOURCE = r"""
    .macro function name
    .globl \name; .protected \name; .type \name, @function; .p2align 4; \name:
    .endm
    .macro end name
    .size \name, . - \name
    .endm
    .macro spin
    mov $200000000, %ecx; 1: dec %rcx; jnz 1b
    .endm

    function returns; spin; ret; end returns
    function calls_directly; sub $24, %rsp; call returns; add $24, %rsp; ret; end calls_directly
    function calls_by_pointer
    push %rbx; lea calls_directly(%rip), %rax; call *%rax; pop %rbx; ret
    end calls_by_pointer

    function decoy; call returns; behind_a_call: ret; end decoy
    # Both leave as longjmp does.
    function escapes; add $48, %rsp; pop %rax; jmp *%rax; end escapes
    function spins_and_escapes; .cfi_startproc; spin; jmp escapes; .cfi_endproc
    end spins_and_escapes

    # Behind each last call lies another function's cold part, which would return to the decoy.
    .macro lay_bait
    sub $40, %rsp; lea behind_a_call(%rip), %rax; mov %rax, 24(%rsp)
    .endm
    function before_the_call; lay_bait; spin; call escapes; end before_the_call
    add $24, %rsp; ret
    function in_the_call; lay_bait; call spins_and_escapes; end in_the_call
    add $24, %rsp; ret
    .section .note.GNU-stack, "", @progbits
    """


def samples_of(run, function):
    (run.cwd / "calls.s").write_text(SOURCE)
    compile_library(run.cwd / "libcalls.so", run.cwd / "calls.s")
    setup = "import ctypes; library = ctypes.CDLL('./libcalls.so')"
    return samples_in(run.record(f"library.{function}()", setup=setup).profile, function)


def test_calls_that_return_are_passed(run):
    samples = samples_of(run, "calls_by_pointer")
    path = ["calls_by_pointer", "calls_directly", "returns"]
    assert share(samples, lambda sample: sample.complete and names(sample)[-3:] == path) > 0.9


@pytest.mark.parametrize("function", ["before_the_call", "in_the_call"])
def test_a_call_that_never_returns_invents_no_caller(run, function):
    assert not any("decoy" in names(sample) for sample in samples_of(run, function))
