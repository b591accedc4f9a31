"""Children with a mount namespace or a root of their own, where a path means another file.

Their code spins in the function `inside`. At the same path and address, this process has `outside`.
"""

import sys
from pathlib import Path

import pytest
from helpers import binaries
from helpers.machine import require, tool
from helpers.samples import codes, names, samples_in, share

SOURCE = Path(__file__).with_name("contained.c")
LIBRARY, PROGRAM = ("-shared", "-fPIC"), ()
ENTER = "mount -t tmpfs none box && cp inside/* box && "
PYTHON_CHILD = """
import ctypes, sys
ctypes.CDLL("./box/code").run_compiled()
print("done", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def perf(with_perf):
    return {"perf": True}


def build(run, *flags, kind):
    for folder, name in ("inside", "inside"), ("box", "outside"):
        (run.cwd / folder).mkdir()
        path = run.cwd / folder / "code"
        own = "-g", "-fno-stack-protector", f"-DNAME={name}", *flags
        binaries.build(path, *own, source=SOURCE, kind=kind)
    return run.cwd / "inside" / "code"


def split(path):
    """Leaves the function's name to a debug file beside it."""
    tool("objcopy", "--only-keep-debug", path, f"{path}.debug")
    binaries.stripped(path, path, f"--add-gnu-debuglink={path}.debug")


@pytest.fixture
def record(run, after_mounting):
    """The profile of a child's work, which is read while the child is `alive` or after its end."""

    def record(command, *, alive, options=None, outside=":", before_reading="pass", **variables):
        source = f"""
        import subprocess
        with profcore.profile(enabled=True, **{options or {}}) as session:
            child = subprocess.Popen({command}, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert child.stdout.readline() == b"done\\n"
        {before_reading}
        if not {alive}:
            child.communicate()
        hand_over(profile=session.profile)
        child.kill()
        """
        result = run(source, prefix=after_mounting(outside), **variables)
        assert not [s for s in result.profile.samples if "outside" in " ".join(names(s))]
        return result.profile

    return record


def contained(command, *flags):
    return [require("unshare"), "--mount", *flags, "sh", "-c", ENTER + command]


def python_child(*flags):
    return contained(f"exec {sys.executable} -c '{PYTHON_CHILD}'", *flags)


def assert_named_with_lines(profile):
    leaves = [frame for s in samples_in(profile, "inside") for frame in s.stack]
    assert {Path(f.file).name for f in leaves if f.name == "inside"} == {SOURCE.name}


def assert_offsets_only(profile, code):
    assert "inside" not in profile
    assert any(name.startswith("code+0x") for s in profile.samples for name in names(s))
    assert code in {d.code for d in profile.diagnostics if (d.library or "").endswith("/code")}


@pytest.mark.parametrize("flags", [(), ("--pid", "--kill-child", "--mount-proc")], ids=str)
def test_a_living_python_child_is_named_from_its_own_debug_file(run, record, flags):
    split(build(run, kind=LIBRARY))
    assert_named_with_lines(record(python_child(*flags), alive=True))


def test_a_dead_python_child_is_named_from_the_copy_of_its_symbols(run, record):
    build(run, kind=LIBRARY)
    samples = samples_in(record(python_child(), alive=False), "inside")
    assert {frame.file for s in samples for frame in s.stack if frame.name == "inside"} == {None}


def test_a_dead_python_childs_debug_file_is_out_of_reach(run, record):
    split(build(run, kind=LIBRARY))
    split(run.cwd / "box" / "code")
    assert_offsets_only(record(python_child(), alive=False), "no-symbols")


def test_perf_does_not_count_a_python_child_in_a_pid_namespace_again(run, record, perf):
    build(run, kind=LIBRARY)
    profile = record(python_child("--pid", "--kill-child"), alive=True, options=perf)
    assert {sample.pid for sample in samples_in(profile, "inside")} == {1}


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_living_program_that_only_perf_sees_is_named_and_unwound(run, record, perf, build_id):
    split(build(run, f"-Wl,--build-id={build_id}", "-fomit-frame-pointer", kind=PROGRAM))
    options = perf | {"perf_flags": "--call-graph dwarf"}
    profile = record(contained("exec box/code"), alive=True, options=options)
    assert_named_with_lines(profile)
    assert share(samples_in(profile, "inside"), lambda s: names(s)[0] == "_start") > 0.9


def test_a_dead_program_is_named_through_its_living_parent(run, record, perf):
    build(run, kind=PROGRAM)
    command = contained("box/code </dev/null >/dev/null; echo done; read line")
    assert_named_with_lines(record(command, alive=True, options=perf))


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_dead_program_gets_no_name_from_a_file_with_its_path_and_inode(
    run, record, perf, build_id
):
    build(run, f"-Wl,--build-id={build_id}", kind=PROGRAM)
    # The first file of each tmpfs has the same inode number.
    outside = "cp box/code outer && mount -t tmpfs none box && cp outer box/code"
    profile = record(contained("exec box/code"), alive=False, options=perf, outside=outside)
    assert_offsets_only(profile, "library-changed")


@pytest.mark.parametrize("layout", ["-pie", "-no-pie", "-fuse-ld=lld"])
def test_a_debug_file_outside_names_a_dead_program(run, record, perf, layout):
    require("ld.lld")
    split(build(run, layout, kind=PROGRAM))
    command = contained("exec box/code")
    profile = record(command, alive=False, options=perf, PROFCORE_DEBUG_DIRS=run.cwd / "inside")
    assert_named_with_lines(profile)


PYTHON_IN_ROOT = """
import ctypes, os, sys
os.chroot("inside")
ctypes.CDLL("/code").run_generated()
print("done", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("alive", [True, False])
@pytest.mark.parametrize("child", ["python", "program", "program in a pid namespace"])
def test_generated_code_is_named_from_the_map_under_the_childs_root(
    run, record, request, child, alive
):
    is_python = child == "python"
    build(run, kind=LIBRARY if is_python else ("-static",))
    (run.cwd / "inside" / "tmp").mkdir()
    flags = ["--pid", "--kill-child"] if "pid" in child else []
    command = [require("unshare"), *flags, "--root=inside", "/code", "generated"]
    # The map outside covers every address. Unless the child lives, only its age gives it away.
    plant = (
        'path = f"/tmp/perf-{child.pid}.map"; import atexit; atexit.register(os.unlink, path); '
        'print("0 ffffffffffffffff outside", file=open(path, "w"), flush=True); '
        f"{alive} or os.utime(path, (time.time() - 600,) * 2)"
    )
    profile = record(
        [sys.executable, "-c", PYTHON_IN_ROOT] if is_python else command,
        alive=alive,
        options={} if is_python else request.getfixturevalue("perf"),
        before_reading=plant,
    )
    assert samples_in(profile, "generated inside" if alive else "[unknown code]")
    assert alive or "no-symbols" in codes(profile)
