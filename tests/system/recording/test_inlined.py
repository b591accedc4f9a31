"""The user's own native code, as it is built for speed."""

import os
import shutil
import time

import pytest
from helpers.paths import PROGRAMS
from helpers.places import build_stages, compile_kernels, cythonize, line_of
from helpers.running import NO_INTERPRETER
from helpers.samples import names, samples_in
from helpers.tolerances import share_tolerance

SETUP = """
import ctypes
stages = ctypes.CDLL("./libstages.so")
def for_a_while(function, argument, seconds=0.4):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        function(argument)
"""
RUN = "for_a_while(stages.run, ctypes.c_long(1_000_003))"


def stages_in(run, compiler="g++"):
    for name in ("stages.cc", "stages.rs"):
        shutil.copy(PROGRAMS / name, run.cwd)
    return build_stages(run.cwd / "libstages.so", compiler, folder=run.cwd)


def own_lines(profile):
    return profile.report(width=200).partition("Your lines")[2].partition("Call tree")[0]


@pytest.mark.parametrize("compiler", ["g++", "clang++", "rustc"])
def test_each_stage_is_a_frame_with_its_lines(run, compiler):
    source = stages_in(run, compiler)
    profile = run.record(RUN, setup=SETUP).profile
    samples, report = samples_in(profile, "run"), profile.report()
    for stage, share in ("parse", 0.6), ("scale", 0.2), ("store", 0.2):
        frames = [s.stack[names(s).index("run") + 1 :][:1] for s in samples]
        inside = [f for (f,) in filter(None, frames) if stage in f.name]
        assert len(inside) / len(samples) == pytest.approx(
            share, abs=share_tolerance(share, len(samples))
        )
        assert {(f.inlined, f.file) for f in inside} == {(True, str(source))}
        assert f"{stage}  libstages.so" in report
    assert f"{source.name}:{line_of(source, 'parsing')} " in own_lines(profile)
    assert "0x9E3779B97F4A7C15" in own_lines(profile)
    assert not any(f.inlined for s in samples for f in s.stack if f.name == "run")


@pytest.mark.core
def test_a_plain_install_gives_inlined_frames(run):
    (source := run.cwd / "stages.c").write_text(
        "static inline long mix(long n) { unsigned long x = n;\n"
        "    while (n--) x = (x ^ x >> 29) * 2654435761; return x; }\n"
        "long run(long n) { return mix(n) + 1; }\n"
    )
    run.command("cc", "-O2", "-g", "-shared", "-fPIC", source, "-o", "libstages.so")
    profile = run.record(
        RUN.replace("003)", "003), 0.1"), setup=SETUP, PROFCORE_SYMBOL_CACHE=""
    ).profile
    assert names(samples_in(profile, "mix")[0])[-2:] == ["run", "mix"]


def test_the_standard_librarys_inlined_code_is_not_the_users(run):
    source = stages_in(run)
    body = "for_a_while(stages.order, ctypes.c_long(100_000), 0.2)"
    profile = run.record(body, setup=NO_INTERPRETER + SETUP).profile
    assert f"stages.cc:{line_of(source, 'order')} " in own_lines(profile)
    assert ".h:" not in own_lines(profile)
    assert any(f.inlined and "/c++/" in f.file for s in profile.samples for f in s.stack)
    assert not [name for name in ("Py_INCREF", "_PyEval_EvalFrame") if name in profile.report()]


@pytest.mark.parametrize("reason", ["edited", "source=False", "no source file"])
def test_text_that_may_not_be_shown_is_not_stored(run, reason):
    if reason == "no source file":
        shutil.copy(PROGRAMS / "stages.cc", run.cwd / "secrets.env")
        (run.cwd / "stages.cc").write_text('#include "secrets.env"\n')
        source = build_stages(run.cwd / "libstages.so", "g++", folder=run.cwd)
    else:
        source = stages_in(run)
    if reason == "edited":
        time.sleep(0.02)  # The clock of files is coarse.
        os.utime(source)
    options = "source=False" * (reason == "source=False")
    profile = run.record(RUN.replace("003)", "003), 0.1"), setup=SETUP, options=options).profile
    assert "in stages::parse" in own_lines(profile)
    assert "0x9E37" not in own_lines(profile)


def test_a_private_source_makes_the_profile_private(run):
    (source := run.cwd / "stages.cc").touch(0o600)
    source.write_text((PROGRAMS / "stages.cc").read_text())
    build_stages(run.cwd / "libstages.so", "g++", folder=run.cwd)
    run.record(RUN.replace("003)", "003), 0.1"), setup=SETUP, options="output='out.profcore'")
    assert (run.cwd / "out.profcore").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("flags", ["-O2 -g", "-O0"])
def test_cython_has_its_own_names_and_lines_and_no_false_recursion(run, flags):
    source = cythonize(run.cwd)
    compile_kernels(run.cwd, *flags.split())
    setup = SETUP.replace('stages = ctypes.CDLL("./libstages.so")', "sys.path.append('.')")
    body = "for_a_while(kernels.run, 10**6, 0.15); for_a_while(kernels.both, 10**6, 0.05)"
    profile = run.record(body, setup=setup + "from pkg import kernels").profile
    hot = samples_in(profile, "mix") + samples_in(profile, "both")
    stacks = {tuple(f.name for f in s.stack if "kernels" in (f.library or "")) for s in hot}
    stacks = {tuple(n for n in stack if n in ("run", "mix", "both")) for stack in stacks}
    assert stacks == {("run", "mix"), ("run", "both"), ("both",)}
    assert "[recursive]" not in profile.report()
    if "-g" in flags:
        assert f"kernels.pyx:{line_of(source, 'mixing')} " in own_lines(profile)
        assert "# mixing" in own_lines(profile)


def test_a_folder_with_accents_is_read_in_an_ascii_locale(run):
    (folder := run.cwd / "café").mkdir()
    shutil.copy(PROGRAMS / "stages.cc", folder)
    build_stages(folder / "libstages.so", "g++", folder=folder)
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    profile = run.record(RUN, setup=SETUP, cwd=folder, **ascii_only).profile
    assert "0x9E3779B97F4A7C15" in own_lines(profile)
