import shutil
from pathlib import Path

import pytest
from helpers.binaries import ballast
from helpers.compiling import compile_library
from helpers.machine import tool, unshare
from helpers.samples import codes, names, samples_in
from helpers.tolerances import about

from profcore.analyze.run import Run
from profcore.spool.directory import FOLDER, SpoolDirectory

ON_SMALL_DISK = 'mount -t tmpfs -o size=40m none "$TMPDIR" && exec "$@"'
WATCH_READER = """
    import pathlib, signal
    from processes import wait_until

    def holds_library(pid):
        links = pathlib.Path(f"/proc/{pid}/fd").iterdir()
        return any("libaaa" in str(link.resolve()) for link in links)
"""
SPINNER = """
static __attribute__((noinline)) void HIDDEN(void) {
    for (volatile long i = 0; i < 200000; i++) {}
}
void EXPORTED(int rounds) { while (rounds--) HIDDEN(); }
void spin(int rounds) { EXPORTED(rounds); __asm__ volatile(""); }
"""
SETUP = """
    import ctypes, _ctypes

    def spin_in(library, seconds=0.1):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            library.spin(5)

    def first(library, *args): spin_in(library, *args)
    def second(library, *args): spin_in(library, *args)
"""


@pytest.fixture
def spinner(run):
    """Compiles libraries that differ only in their names."""

    def build(name, *flags):
        source = run.folder / "spinner.c"
        source.write_text(SPINNER)
        defines = [f"-DHIDDEN={name}_hidden", f"-DEXPORTED={name}_exported"]
        return compile_library(run.cwd / f"lib{name}.so", source, flags=[*defines, *flags])

    return build


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Flags that give a library too many symbols for a copy."""
    source = ballast(tmp_path_factory.mktemp("large") / "ballast.s", 5)
    tool("gcc", "-c", source, cwd=source.parent)
    return [source.with_suffix(".o")]


def native_names(profile, caller, library=""):
    samples = samples_in(profile, caller)
    return {f.name for s in samples for f in s.stack if f"/lib{library}" in (f.library or "")}


@pytest.mark.parametrize(
    "change", ["os.unlink('libaaa.so')", "os.rename('libbbb.so', 'libaaa.so')"]
)
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)], ids=["build id", "none"])
def test_a_deleted_or_replaced_library_never_gets_another_files_names(
    run, spinner, change, when, flags
):
    spinner("aaa", *flags), spinner("bbb", *flags)
    setup = f"{SETUP}\n    library = ctypes.CDLL('./libaaa.so')\n"
    body = f"first(library); profcore.snapshot().report(); {change}; first(library)"
    if when == "before":
        setup, body = f"{setup}    {change}", "first(library)"
    profile = run.record(body, setup=setup).profile
    found = native_names(profile, "first", "aaa")
    assert {"spin", "aaa_exported"} <= found
    assert not any("bbb" in name for name in found)
    assert when == "before" or "aaa_hidden" in found
    assert all(sample.complete for sample in samples_in(profile, "aaa_exported"))


@pytest.mark.parametrize("refusal", ["", "helper().forbid(b'perf_event_open', 1)"])
def test_a_library_in_the_place_of_an_unloaded_one_gets_its_own_names(run, spinner, refusal):
    spinner("aaa"), spinner("bbb")
    body = """
        places = set()
        for name, caller in [("aaa", first), ("bbb", second)] * 4:
            library = ctypes.CDLL(f"./lib{name}.so")
            places.add(ctypes.cast(library.spin, ctypes.c_void_p).value)
            caller(library, 0.05)
            _ctypes.dlclose(library._handle)
        open("libaaa.so", "wb").close()
        hand_over(places=places)
        """
    result = run.record(body, setup=f"{SETUP}\n    {refusal}")
    assert len(result.places) < 8
    for caller, own, other in ("first", "aaa", "bbb"), ("second", "bbb", "aaa"):
        assert f"{own}_hidden" in native_names(result.profile, caller)
        assert not any(other in name for name in native_names(result.profile, caller))
    listed = {library.path: library for library in result.profile.libraries}
    assert listed[str(run.cwd / "libaaa.so")].build_id


def test_a_library_that_is_rewritten_right_after_its_use_gets_no_new_names(run, spinner):
    spinner("bbb")
    for number in range(10):
        shutil.copy(
            spinner("aaa") if not number else run.cwd / "libaaa.so", run.cwd / f"{number}.so"
        )
    body = """
        for number in range(10):
            library = ctypes.CDLL(f"./{number}.so")
            first(library, 0.01)
            _ctypes.dlclose(library._handle)
            shutil.copyfile("libbbb.so", f"{number}.so")
        """
    profile = run.record(body, setup=f"{SETUP}\n    import shutil").profile
    assert not any(
        "bbb" in name for sample in samples_in(profile, "first") for name in names(sample)
    )


@pytest.mark.parametrize(
    ("change", "is_named"),
    [
        ("os.unlink('libaaa.so')", True),
        ("os.rename('libbbb.so', 'libaaa.so')", True),
        ("_ctypes.dlclose(library._handle); shutil.copyfile('libbbb.so', 'libaaa.so')", False),
    ],
    ids=["deleted", "replaced", "overwritten"],
)
def test_a_large_library_is_held_open_instead_of_copied(run, spinner, large, change, is_named):
    spinner("aaa", *large), spinner("bbb", *large)
    result = run.record(
        f"""
        first(library := ctypes.CDLL("./libaaa.so"), 0.15)
        {change}
        hand_over(taken=shutil.disk_usage(os.environ["TMPDIR"]).used)
        """,
        setup=f"{SETUP}\n    import shutil",
        prefix=[*unshare("--map-root-user", "--mount"), "sh", "-c", ON_SMALL_DISK, "sh"],
    )
    assert result.taken < 5 << 20
    found = native_names(result.profile, "first", "aaa")
    assert not any("bbb" in name for name in found)
    assert ("aaa_hidden" in found) == is_named
    assert ("library-changed" in codes(result.profile)) != is_named


@pytest.mark.parametrize(
    ("before", "ending"),
    [
        ("", "wait_until(lambda: holds_library(reader)); os.kill(os.getpid(), 9)"),
        ("os.kill(reader, signal.SIGSTOP)", "os._exit(0)"),
    ],
    ids=["the reader has it", "the reader is late"],
)
def test_a_large_library_outlives_the_child_that_deleted_it(run, spinner, large, before, ending):
    spinner("aaa", *large)
    body = f"""
        reader = reader_pid()
        {before}
        if not (child := os.fork()):
            first(ctypes.CDLL("./libaaa.so"), 0.15)
            os.unlink("libaaa.so")
            {ending}
        status = os.waitpid(child, 0)[1]
        os.kill(reader, signal.SIGCONT)
        assert status in (0, 9)
        """
    profile = run.record(body, setup=SETUP + WATCH_READER).profile
    assert "aaa_hidden" in native_names(profile, "first")


def test_copies_stay_within_a_budget_and_later_libraries_are_named_too(run, spinner):
    spinner("aaa", ballast(run.folder / "ballast.s", 3))
    body = """
        for number in range(11):
            first(ctypes.CDLL(shutil.copy("libaaa.so", f"./{number}.so")), 0.05)
        second(ctypes.CDLL("./libaaa.so"), 0.15)
        os.unlink("libaaa.so")
        copies = glob.glob(os.environ["TMPDIR"] + "/**/*.elf", recursive=True)
        hand_over(taken=sum(os.stat(path).st_blocks * 512 for path in copies))
        """
    result = run.record(body, setup=f"{SETUP}\n    import glob, shutil")
    assert 12 << 20 < result.taken <= 24 << 20
    assert any("aaa_hidden" in names(sample) for sample in samples_in(result.profile, "second"))


def test_what_no_segment_names_any_more_is_let_go(run, spinner, large):
    spinner("aaa", *large)
    body = "first(ctypes.CDLL('./libaaa.so'), 0.15); helper().c_outer(100); os.kill(os.getpid(), 9)"
    run.record(body, setup=SETUP, status=-9)
    (top,) = run.tmp.iterdir()
    analysis = Run(SpoolDirectory(str(top / FOLDER), keeps_open=True))
    analysis.discover()
    analysis.update("")
    spools, libraries = list(analysis.spools.values()), analysis.libraries

    def is_held():
        return any(path.resolve().name == "libaaa.so" for path in Path("/proc/self/fd").iterdir())

    libraries.hold(spools)
    assert libraries.release(spools, 0) == libraries.release(spools, 10**10) == []
    assert is_held()
    spools[0].discard(lambda *span: False)
    assert libraries.release(spools, 10**10) == []
    assert (
        set(libraries.release(spools, 2 * 10**10)) == set(analysis.directory.names(".elf")) != set()
    )
    assert not is_held()
    analysis.directory.remove()


def test_a_library_whose_place_is_taken_by_data_keeps_its_names(run, spinner):
    spinner("aaa")
    body = """
        for number in range(30):
            library = ctypes.CDLL(f"./{number}.so")
            first(library, 0.004)
            _ctypes.dlclose(library._handle)
            data.append(mmap.mmap(-1, 5 * 4096))
        """
    setup = """
    import mmap, shutil
    data = [shutil.copy("libaaa.so", f"{number}.so") for number in range(30)]
    time.sleep(0.02)
    """
    profile = run.record(body, setup=SETUP + setup).profile
    assert "aaa_hidden" in profile and "library-changed" not in codes(profile)


@pytest.mark.parametrize(
    ("flags", "whole"),
    [
        ((), True),
        (("-Wl,--no-eh-frame-hdr",), True),
        (("-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-fomit-frame-pointer"), False),
    ],
)
def test_a_stripped_function_is_an_offset_and_keeps_its_python_callers(run, spinner, flags, whole):
    spinner("aaa", "-s", *flags)
    profile = run.record("first(ctypes.CDLL('./libaaa.so'))", setup=SETUP).profile
    inside = [s for s in profile.samples if (s.stack[-1].library or "").endswith("libaaa.so")]
    hidden = [sample for sample in inside if not sample.stack[-1].named]
    assert len(hidden) > 0.8 * len(inside)
    for sample in hidden:
        assert sample.stack[-1].name.startswith("libaaa.so+0x")
        assert names(sample, "python") == ["<module>", "first", "spin_in"]
        assert sample.complete == whole
    at_fault = {(d.code, d.stage) for d in profile.diagnostics if "libaaa" in (d.library or "")}
    assert at_fault == {("no-symbols", "symbols")} | (
        set() if whole else {("unwind-failed", "unwind")}
    )


def test_a_library_that_only_a_dead_child_loaded_is_listed_and_named(run, spinner):
    spinner("aaa")
    body = """
        if not (child := os.fork()):
            first(ctypes.CDLL("./libaaa.so"), 0.2)
            os.unlink("libaaa.so")
            os.kill(os.getpid(), 9)
        os.waitpid(child, 0)
        hand_over(child=child)
        """
    result = run.record(body, setup=SETUP)
    assert "aaa_hidden" in native_names(result.profile, "first")
    libraries = {library.path.rpartition("/")[2]: library for library in result.profile.libraries}
    assert libraries["libaaa.so"].pids == (result.child,)
    assert libraries["libc.so.6"].pids == tuple(sorted((result.pid, result.child)))


def test_a_child_in_another_mount_namespace_has_its_own_files_names(run, spinner):
    prefix = unshare("--map-root-user", "--mount")
    spinner("aaa")
    (run.cwd / "private").mkdir()
    shutil.copy(spinner("bbb"), run.cwd / "private" / "lib.so")
    child = run.write(f"if True:{SETUP}\n    first(ctypes.CDLL('./private/lib.so'), 0.2)")
    script = 'mount -t tmpfs none private && cp libaaa.so private/lib.so && exec "$@"'
    body = f"subprocess.run({[*prefix, 'sh', '-c', script, 'sh']} + [sys.executable, '{child}'])"
    profile = run.record(body, setup="import subprocess").profile
    assert profile.total_seconds("first") == about(0.2)
    assert "aaa_hidden" in native_names(profile, "first", "")
    assert "library-changed" not in codes(profile)


def test_generated_code_is_named_from_its_perf_map(run, spinner):
    source = run.folder / "loop.c"
    source.write_text("void spin(int n) { for (volatile int i = 0; i < 100000 * n; i++) {} }")
    compile_library(run.cwd / "libloop.so", source, flags=["-fno-stack-protector"])
    setup = """
    import mmap, types
    code = ctypes.string_at(ctypes.cast(ctypes.CDLL("./libloop.so").spin, ctypes.c_void_p), 128)
    everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    memory = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, everything)
    memory.write(code)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    jitted = types.SimpleNamespace(spin=ctypes.CFUNCTYPE(None, ctypes.c_int)(address))
    map_path = f"/tmp/perf-{os.getpid()}.map"
    """
    body = """
        first(jitted)
        unmapped = profcore.snapshot()
        unmapped.report()
        with open(map_path, "w") as file:
            file.write(f"{address:x} 80 jitted loop\\n")
        hand_over(unmapped=unmapped, mapped=profcore.snapshot())
        os.unlink(map_path)
        """
    result = run.record(body, setup=SETUP + setup)
    assert result.unmapped.total_seconds("[unknown code]") > 0.05
    assert any("perf-PID.map" in d.message for d in result.unmapped.diagnostics)
    assert names(samples_in(result.mapped, "jitted loop")[0], "python")[-1] == "spin_in"
