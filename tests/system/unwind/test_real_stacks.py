"""The unwinder on stacks that real signals took from real compiled code."""

import pytest
from helpers.machine import ARCH, require
from helpers.unwinder import FRAME_POINTERS, NO_FRAME_POINTERS, NO_TABLES

SUBJECT = ["saves_registers", "grows_its_frame", "realigns_its_frame", "has_a_big_frame", "outer"]
CHAIN = ["sample_here", *SUBJECT, "run_subject"]
STEPPED = ["leaf", *SUBJECT, "single_step", "main"]
START_UP = {"_start", "_start_c"}


def ours(stack):
    """The frames of the test's own code, with "..." for each run of other frames among them."""
    names = []
    for name, file in zip(stack.names, stack.files, strict=True):
        name = name if file and name not in START_UP else "..."
        if name != "..." or names[-1:] != ["..."]:
            names.append(name)
    return names


def is_musl(toolchain):
    return toolchain.compiler.endswith("musl-gcc")


def aarch64(toolchains):
    return toolchains("glibc" if ARCH == "aarch64" else "other")


@pytest.mark.parametrize(
    ("scene", "callers"),
    [
        ("main", ["main", "..."]),
        ("thread", ["thread_function", "..."]),
        ("fork", ["fork_in_thread", "..."]),
        ("signal", ["signal_handler", "...", "stopped_by_signal", "main", "..."]),
        ("jit", ["...", "call_through_jit", "main", "..."]),
    ],
)
@pytest.mark.parametrize(
    "flags", [NO_FRAME_POINTERS, FRAME_POINTERS + NO_TABLES], ids=["tables", "frame-pointers"]
)
def test_stack_is_whole(toolchain, scene, callers, flags):
    (stack,) = toolchain.sample(scene, flags)
    assert (ours(stack), stack.end) == ([*CHAIN, *callers], "root")


def test_constructor_is_unwound_to_the_loaders_entry_point(toolchain):
    (stack,) = toolchain.sample("constructor")
    assert ours(stack) == [*CHAIN, "before_main", "constructor", "..."]
    assert stack.end == ("no-rule" if is_musl(toolchain) and ARCH == "aarch64" else "root")


def test_stop_inside_the_c_library_is_not_called_the_root(toolchain):
    (stack,) = toolchain.sample("search")
    whole = ([*CHAIN, "compare", "...", "search", "..."], "root")
    cut_short = ([*CHAIN, "compare", "..."], "no-rule")
    assert (ours(stack), stack.end) in ([whole, cut_short] if is_musl(toolchain) else [whole])


def test_table_that_claims_the_root_in_mid_stack_is_not_believed(toolchain):
    (stack,) = toolchain.sample("false-root")
    assert (ours(stack), stack.end) == ([*CHAIN, "false_root"], "no-rule")


def test_misleading_table_of_the_aarch64_signal_trampoline_hides_no_frame(toolchains):
    (stack,) = aarch64(toolchains).sample("signal", described_trampoline=1)
    assert (ours(stack)[-3:], stack.end) == (["stopped_by_signal", "main", "..."], "root")


def test_a_call_like_libffis_that_takes_no_stack_is_unwound(toolchains):
    call, *epilogue = aarch64(toolchains).sample("borrowed-frame")
    callers = ["borrows_a_frame", "lends_its_frame", "main", "..."]
    assert (ours(call), call.end) == ([*CHAIN, *callers], "root")
    assert [(ours(stack), stack.end) for stack in epilogue] == [(callers, "root")] * 2


@pytest.mark.parametrize("name", ["glibc", "other"])
def test_a_call_that_the_loader_is_binding_is_unwound(toolchains, name):
    (stack,) = toolchains(name).sample("main", ["-Wl,-z,lazy"], subject="lazy.c")
    callers = ["choose", "...", "outer", "run_subject", "main", "..."]
    assert (ours(stack), stack.end) == (["sample_here", *callers], "root")


@pytest.mark.skipif(ARCH != "x86_64", reason="it needs the trap flag and a real vDSO")
def test_every_instruction_of_the_vdso_has_a_whole_stack(toolchains):
    stacks = toolchains("glibc").sample("steps", read_clock=1)
    found = {(*ours(stack), stack.end) for stack in stacks if stack.names[0] == "[[vdso]]"}
    assert found == {("...", "single_step", "main", "...", "root")}


def test_leaf_without_table_or_frame_pointer_is_left_by_its_instructions(toolchain):
    stacks = toolchain.sample("steps", NO_FRAME_POINTERS + NO_TABLES)
    found = {tuple(stack.names) for stack in stacks if stack.names[0] == "leaf"}
    assert found == {("leaf", "saves_registers")}


def test_function_without_table_or_frame_pointer_does_not_hide_its_caller(toolchain):
    (stack,) = toolchain.sample("main", NO_FRAME_POINTERS + NO_TABLES)
    provable = 5 if toolchain.arch == "x86_64" else 2
    assert (ours(stack), stack.end) == (CHAIN[:provable], "no-rule")


@pytest.mark.parametrize("variant", [1, 2], ids=["inherited record", "false record"])
def test_generated_code_without_frame_pointer_does_not_hide_its_caller(toolchain, variant):
    (stack,) = toolchain.sample("jit", variant=variant)
    assert (ours(stack), stack.end) == ([*CHAIN, "..."], "no-rule")


def check_steps(stacks, whole):
    """Each stack is true as far as it goes, and the share `whole` of them reach the root."""
    inside = [stack for stack in stacks if ours(stack)[0] not in ("set_trap_flag", "single_step")]
    assert {ours(stack)[0] for stack in inside} >= {"leaf", *SUBJECT}
    for stack in inside:
        names = ours(stack)
        while names and (names[0] == "..." or names[0].startswith("[")):
            names.pop(0)  # a PLT stub, or the loader at work for one
            assert not names or names[0] != "leaf"
        truth = [*STEPPED[STEPPED.index(names[0]) :], "..."] if names else []
        assert names == (truth if stack.end == "root" else truth[: len(names)])
    failed = [stack for stack in inside if stack.end != "root"]
    assert len(failed) <= (1 - whole) * len(inside), failed


@pytest.mark.parametrize("flags", [NO_FRAME_POINTERS, FRAME_POINTERS, ("-O0",)], ids=" ".join)
def test_every_instruction_has_a_whole_stack(toolchain, flags):
    check_steps(toolchain.sample("steps", flags), whole=1)


@pytest.mark.parametrize(
    "flags",
    [("-fuse-ld=lld",), ("-fuse-ld=mold",), ("-Wl,--no-eh-frame-hdr",)],
    ids=" ".join,
)
def test_every_instruction_has_a_whole_stack_however_it_was_linked(toolchains, flags):
    if flags[0].startswith("-fuse-ld="):
        require(f"ld.{flags[0].removeprefix('-fuse-ld=')}")
    check_steps(toolchains("glibc").sample("steps", flags), whole=1)


@pytest.mark.parametrize("flags", [FRAME_POINTERS, NO_FRAME_POINTERS], ids=["with", "without"])
def test_no_instruction_without_tables_has_a_false_stack(toolchain, flags):
    check_steps(toolchain.sample("steps", flags + NO_TABLES), whole=0)


def test_frame_pointers_give_most_instructions_without_tables_a_whole_stack(toolchain):
    stacks = toolchain.sample("steps", FRAME_POINTERS + NO_TABLES, clean_stack=1, ld_bind_now=1)
    check_steps(stacks, whole=0.7)


@pytest.mark.parametrize("tables", [(), NO_TABLES], ids=["tables", "frame-pointers"])
def test_signed_return_addresses_are_followed(toolchains, tables):
    flags = ("-mbranch-protection=pac-ret+leaf", *FRAME_POINTERS, *tables)
    check_steps(aarch64(toolchains).sample("steps", flags), whole=0 if tables else 1)
    stacks = aarch64(toolchains).sample("steps", flags, clean_stack=1, ld_bind_now=1)
    check_steps(stacks, whole=0.7 if tables else 1)


@pytest.mark.parametrize("flags", [("-no-pie",), ("-static",)], ids=" ".join)
def test_program_at_a_fixed_address_is_unwound(toolchains, flags):
    (stack,) = toolchains("glibc").sample("main", flags, linked_in=True)
    assert (stack.names[: len(CHAIN) + 1], stack.end) == ([*CHAIN, "main"], "root")


def test_frame_pointers_alone_lead_through_code_that_keeps_them(toolchain):
    (stack,) = toolchain.sample("main", FRAME_POINTERS, frame_pointers_only=1)
    assert ours(stack) == [*CHAIN, "main", "..."]


def test_frame_pointers_alone_stop_at_code_that_omits_them(toolchain):
    (stack,) = toolchain.sample("main", NO_FRAME_POINTERS, frame_pointers_only=1)
    assert (ours(stack), stack.end) == (CHAIN[:2], "no-rule")


def test_frame_pointers_alone_skip_no_caller_in_a_prologue(toolchain):
    check_steps(toolchain.sample("steps", FRAME_POINTERS, frame_pointers_only=1), whole=0)


def test_waiting_thread_learns_registers_from_the_frames_that_saved_them(toolchain):
    # On aarch64 this leaf holds its return address in x30, so that is known too.
    # These flags make the leaf's caller save the frame pointer without depending on it.
    flags = FRAME_POINTERS if toolchain.arch == "aarch64" else NO_FRAME_POINTERS
    (stack,) = toolchain.sample("main", flags, only_sp=30)
    assert (ours(stack), stack.end) == ([*CHAIN, "main", "..."], "root")


def test_unknown_register_ends_the_stack_and_invents_nothing(toolchain):
    stacks = toolchain.sample("steps", FRAME_POINTERS, only_sp=-1)
    assert {stack.end for stack in stacks} == {"root", "register"}
    check_steps(stacks, whole=0)


def test_deep_stack_is_whole(toolchain):
    (stack,) = toolchain.sample("deep", depth=3000)
    assert (ours(stack), stack.end) == (["sample_here", *["recurse"] * 3001, "main", "..."], "root")


@pytest.mark.parametrize("flags", [NO_FRAME_POINTERS, FRAME_POINTERS + NO_TABLES], ids=" ".join)
@pytest.mark.parametrize("limits", [{"depth": 5000}, {"depth": 3000, "copy_size": 4096}])
def test_stack_that_outgrows_the_copy_or_the_frames_is_truncated(toolchain, limits, flags):
    (stack,) = toolchain.sample("deep", flags, **limits)
    assert stack.end == "truncated"
    assert len(stack.names) > 50
    assert set(stack.names[1:]) == {"recurse"}


def test_leaf_is_kept_without_any_stack(toolchain):
    (stack,) = toolchain.sample("main", copy_size=0)
    # On aarch64 the caller is in a register.
    assert (stack.names, stack.end) == (
        CHAIN[: 2 if toolchain.arch == "aarch64" else 1],
        "truncated",
    )
