"""A simulation: the wheel that another system would build, in a Python that lacks what it would."""

import zipfile

import pytest
from helpers.paths import ROOT
from helpers.running import Runner

BUILD = """
import sys, hatchling.build, hatchling.builders.wheel
sys.platform = "darwin"
print(hatchling.build.build_wheel(sys.argv[1]))
"""
ELSEWHERE = """
import os, signal, sys, warnings
import asyncio, shutil, subprocess, tempfile  # The standard library has ways of its own there.
for name in "fcntl resource pwd grp termios cffi _cffi_backend elftools pycxxfilt".split():
    sys.modules[name] = None
for name in '''uname fork register_at_fork getuid geteuid fchown fchmod pread sysconf
               sched_getaffinity O_NOFOLLOW O_NONBLOCK O_NOCTTY O_CLOEXEC'''.split():
    delattr(os, name)
def access(path, mode, effective_ids=False, real=os.access):
    assert not effective_ids
    return real(path, mode)
os.access = access
os.supports_effective_ids = set()
sys.platform = "elsewhere"
sys.path.insert(0, os.environ["TEST_WHEEL"])
import profcore
assert profcore.__file__.startswith(sys.path[0])
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    with Runner(folder) as run:
        name = run.python("-c", BUILD, folder, cwd=ROOT).stdout
    with zipfile.ZipFile(folder / name.strip()) as archive:
        archive.extractall(folder / "unpacked")
    return folder / name.strip()


@pytest.fixture
def elsewhere(run, wheel):
    unpacked = wheel.with_name("unpacked")
    return lambda source, **more: run(source, prelude=ELSEWHERE, TEST_WHEEL=unpacked, **more)


def test_the_wheel_is_pure_python(wheel):
    assert wheel.name.endswith("-py3-none-any.whl")
    assert not list(wheel.parent.rglob("*.so"))


def test_a_closed_gate_does_nothing(elsewhere):
    result = elsewhere("""
        with profcore.profile() as session:
            print(session.profile, profcore.start_profiling(), profcore.stop_profiling())
        """)
    assert (result.stdout, result.stderr) == ("None False None\n", "")


def test_recording_says_once_that_it_needs_linux_and_the_program_runs(elsewhere):
    result = elsewhere("""
        @profcore.profile(enabled=True)
        def work(): return 42
        with profcore.profile(enabled=True, output="out.html") as session:
            print(work(), session.profile, profcore.start_profiling(enabled=True))
        profcore.shutdown()
        """)
    assert result.stdout == "42 None False\n"
    assert result.stderr.count("Recording needs CPython on Linux") == 1


def test_a_profile_is_read_compared_and_exported(run, elsewhere):
    profile = run.record("burn_a(0.05); helper().c_outer(50)").profile
    profile.save(run.cwd / "linux.profcore")
    result = elsewhere("""
        profile = profcore.load("linux.profcore")
        assert profcore.read_info("linux.profcore").windows == profile.windows
        profcore.diff(profile, profcore.merge([profile, profile])).report()
        for suffix in "profcore html json speedscope.json pprof folded pstats txt txt".split():
            profile.save(f"out.{suffix}")
        print(profile.report(), end="")
        """)
    assert result.stdout == profile.report()
    assert len(list(run.cwd.glob("out.*"))) == 8


def test_a_spool_directory_is_refused_with_a_remedy(elsewhere):
    result = elsewhere("profcore.load('.')", status=1)
    assert "FormatError" in result.stderr
    assert "where it was recorded" in result.stderr
