"""Code that is not where, or not as, a linker usually leaves it."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest
from helpers.compiling import compile_library, compile_program
from helpers.machine import ARCH, tool
from helpers.samples import names, samples_in, share
from helpers.tolerances import about

HERE = Path(__file__).parent
NO_TABLES = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-fomit-frame-pointer"]
DRIVER = """
#include <time.h>
__attribute__((noinline)) void leaf(long count) { for (volatile long i = 0; i < count; i++); }
void drive(void (*kernel)(long, void (*)(long)), long milliseconds) {
    struct timespec now;
    for (long end = 0; !clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now); kernel(100000, leaf)) {
        long time = now.tv_sec * 1000 + now.tv_nsec / 1000000;
        if (time >= (end = end ? end : time + milliseconds)) return;
    }
}
void pass_on(long count, void (*callee)(long)) { callee(count); }
__asm__(".text; .skip 262144");
"""
LOAD = """
import ctypes
from ctypes import c_long, c_void_p
driver = ctypes.CDLL("./driver.so")
def caller(kernel):
    driver.drive(kernel, c_long(200))
"""


@pytest.fixture
def driver(run):
    (run.cwd / "driver.c").write_text(DRIVER)
    return lambda *flags: compile_library(
        run.cwd / "driver.so", run.cwd / "driver.c", flags=["-fno-toplevel-reorder", *flags]
    )


def test_generated_code_is_unwound_by_its_instructions_also_after_it_changes(run, driver):
    driver()
    compile_library(run.cwd / "kernels.so", HERE / "kernels.c", flags=NO_TABLES)
    body = """
        generate = ctypes.CDLL("./kernels.so").generate
        generate.restype, place = c_void_p, None
        for is_large in (0, 1):
            caller(place := c_void_p(generate(place, is_large)))
            time.sleep(0.3)
    """
    samples = samples_in(run.record(body, setup=LOAD).profile, "[unknown code]")
    assert share(samples, lambda sample: sample.complete) > 0.95
    assert any("leaf" in names(sample) for sample in samples)
    for sample in filter(lambda sample: sample.complete, samples):
        assert names(sample)[names(sample).index("[unknown code]") - 1] == "drive"


def test_a_library_with_more_code_without_tables_than_is_copied_is_unwound(run, driver):
    driver()
    filler = ".cfi_startproc\nret\n.cfi_endproc\n.fill 32, 1, 1\n"
    (run.cwd / "filler.s").write_text(
        f'.text\n{filler * 5000}.section .note.GNU-stack, "", %progbits\n'
    )
    compile_library(run.cwd / "big.so", run.cwd / "filler.s", HERE / "kernels.c", flags=NO_TABLES)
    profile = run.record('caller(ctypes.CDLL("./big.so").leaf_code)', setup=LOAD).profile
    assert all(sample.complete for sample in samples_in(profile, "leaf_code"))


@pytest.mark.parametrize(
    ("part", "when", "layout"),
    [
        ("whole", "before", "separate-code"),
        ("part", "before", "separate-code"),
        ("whole", "before", "noseparate-code"),
        ("whole", "during", "separate-code"),
        ("part", "during", "noseparate-code"),
        ("remap", "during", "separate-code"),
        ("whole", "before", "separate-code,-z,max-page-size=65536"),  # gaps, as on aarch64
    ],
)
def test_text_that_was_moved_to_anonymous_memory_keeps_its_names(run, driver, part, when, layout):
    driver(f"-Wl,-z,{layout}")
    compile_library(run.cwd / "move.so", HERE / "move.c")
    setup = f"""{LOAD}
def move():
    (row,) = [r for r in open("/proc/self/maps") if "/driver.so" in r and " r-xp " in r]
    start, end = (int(number, 16) for number in row.split()[0].split("-"))
    size = 1 << 17 if {part == "part"} else end - start
    assert not ctypes.CDLL("./move.so").move(c_void_p(start), c_long(size), {part == "remap"})
if {when == "before"}:
    move()
"""
    body = f"if {when == 'during'}: move()\ncaller(driver.pass_on)"
    profile = run.record(body, setup=setup).profile
    samples = samples_in(profile, "leaf")
    assert profile.total_seconds("leaf") == about(0.2, 4)
    assert all(sample.complete and {"caller", "drive"} < set(names(sample)) for sample in samples)


@pytest.mark.core
def test_an_interpreter_whose_code_is_in_several_mappings_is_one_interpreter(run):
    setup = """
    import ctypes, mmap
    page = ctypes.cast(ctypes.pythonapi.PyEval_EvalCode, ctypes.c_void_p).value & -mmap.PAGESIZE
    assert not ctypes.CDLL(None).madvise(ctypes.c_void_p(page), mmap.PAGESIZE, mmap.MADV_RANDOM)
    """
    samples = samples_in(run.record("sorted([0.15], key=burn_a)", setup=setup).profile, "burn_a")
    assert share(samples, lambda sample: sample.complete) > 0.99
    assert any(frame.interpreter for sample in samples for frame in sample.stack)


@pytest.mark.core
@pytest.mark.skipif(
    sys.base_prefix != "/usr" or bool(sys.abiflags) or ARCH != "x86_64",
    reason="needs the static library of Debian's interpreter",
)
def test_an_interpreter_that_bolt_has_split_has_whole_stacks(run):
    parts, built = Path(sysconfig.get_config_var("LIBPL")), run.folder / "python"
    archive = parts / f"libpython{sysconfig.get_python_version()}.a"
    linked = compile_program(
        run.folder / "linked",
        parts / "python.o",
        f"-Wl,--whole-archive,{archive},--no-whole-archive",
        flags=["-no-pie", "-Wl,-E,--emit-relocs", "-lm", "-lz", "-lexpat"],
    )
    # As in CPython's own build, functions with computed gotos stay in the old segment.
    kept = "--skip-funcs=_PyEval_EvalFrameDefault,sre_ucs._match.*"
    split = "--lite=0", "--split-functions", "--split-strategy=random2"
    tool("llvm-bolt-19", linked, "-o", built, kept, *split)
    script = run.write("""
        import json
        def work():
            end = time.thread_time() + 0.1
            while time.thread_time() < end:
                sorted(json.loads(json.dumps([3, 1.5, 2] * 20)), key=lambda value: -value)
        with profcore.profile(enabled=True) as session:
            work()
        hand_over(profile=session.profile)
    """)
    path = os.pathsep.join([str(run.variables["PYTHONPATH"]), *sys.path])
    for _ in range(3):  # Which segment is sampled first varies.
        profile = run.command(built, script, PYTHONHOME="/usr", PYTHONPATH=path).profile
        samples = samples_in(profile, "work")
        assert share(samples, lambda sample: sample.complete) > 0.97
        assert not any(".cold" in name for sample in samples for name in names(sample))
