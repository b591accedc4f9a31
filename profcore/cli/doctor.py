"""`profcore doctor` tries each capability by recording a small program, and judges the profile."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import NamedTuple

import profcore
from profcore.cli.launch import NO_STARTUP_HOOK, has_startup_hook
from profcore.cli.probe import HELD_BYTES
from profcore.cli.terminal import wants_color
from profcore.errors import ProfcoreError
from profcore.formats.report.style import Style
from profcore.model.heap import LIVE, RESIDENT
from profcore.model.values import FrameKind
from profcore.options import config
from profcore.profiles import Profile, load
from profcore.views.progress import progress
from profcore.views.quality import quality_of
from profcore.views.text import wrapped
from profcore.views.units import size_text

_TIMEOUT_SECONDS = 60
_NEARLY_ALL = 0.9
_KEPT_VARIABLES = ("PROFCORE_DEBUG_DIRS", "PROFCORE_PERF_TIMEOUT")
_HEAP_CODES = ("heap-incomplete", "heap-hook-removed", "allocator-not-covered")
_UNWIND_CODES = ("unwind-failed", "sp-outside-stack", "thread-not-sampled")
_PERF_CODES = ("perf-unavailable", "perf-died", "perf-killed")


class Finding(NamedTuple):
    capability: str
    works: bool
    observed: str
    remedy: str = ""


def _record(workload: str, **options: str) -> Profile:
    """In a process of its own, with the default options, so that a crash is only a finding."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PROFCORE") or name in _KEPT_VARIABLES
    }
    environment |= {f"PROFCORE_{name.upper()}": value for name, value in options.items()}
    source = (files("profcore.cli") / "probe.py").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, progress(f"trying {workload}"):
        done = subprocess.run(
            [sys.executable, "-c", source, workload],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="backslashreplace",
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
        path = os.path.join(folder, "probe.profcore")
        if done.returncode or not os.path.exists(path):
            words = " ".join(done.stderr.strip().splitlines()[-2:])
            raise ProfcoreError(f"It left no profile, with status {done.returncode}. {words}")
        return load(path)


def _remedy(profile: Profile, *codes: str) -> str:
    return " ".join(dict.fromkeys(d.message for d in profile.diagnostics if d.code in codes))


def _sampling() -> Iterator[Finding]:
    profile = _record("compute")
    quality = quality_of(profile._tables)
    works = "in_python" in profile
    observed = f"Python frames {'are' if works else 'are not'} sampled"
    remedy = _remedy(profile, "python-frames-unreadable", "thread-not-sampled", "samples-lost")
    yield Finding("recording", works, observed, remedy)

    reached, asked = quality.rate_reached or 0, quality.rate_asked or 1
    observed = f"{reached:,.0f} samples for each CPU second, of {asked:,} asked"
    remedy = _remedy(profile, "rate-reduced", "samples-lost") or "Try again on an idle machine."
    yield Finding("rate", reached > asked / 2, observed, remedy)

    whole = quality.whole_stacks or 0
    observed = f"{whole:.0%} of stacks reach their root"
    remedy = _remedy(profile, *_UNWIND_CODES)
    yield Finding("unwinding", whole > _NEARLY_ALL, observed, remedy)

    named = quality.named_frames or 0
    remedy = _remedy(profile, "no-symbols", "debug-file-mismatch")
    yield Finding("names", named > 2 / 3, f"{named:.0%} of frames have a name", remedy)


def _children() -> Iterator[Finding]:
    profile = _record("start_children")
    remedy = _remedy(profile, "uncaptured-child") if has_startup_hook() else f"{NO_STARTUP_HOOK}."
    kinds = {"a fork": "in_fork", "a new interpreter": "in_new_interpreter"}
    missed = [kind for kind, function in kinds.items() if function not in profile]
    observed = f"{'missed' if missed else 'followed'} {' and '.join(missed or kinds)}"
    yield Finding("children", not missed, observed, remedy)


def _wall_time() -> Iterator[Finding]:
    profile = _record("wait", mode="wall")
    share = profile.total_seconds("wait") / profile.duration_seconds
    remedy = _remedy(profile, "thread-not-sampled", "python-frames-unreadable")
    yield Finding("wall time", share > 0.5, f"{min(share, 1):.0%} of a sleep was seen", remedy)

    whole = quality_of(profile._tables).whole_stacks or 0
    observed = f"{whole:.0%} of a sleeping thread's stacks reach their root"
    yield Finding("waiting stacks", whole > 0.5, observed, _remedy(profile, *_UNWIND_CODES))


def _memory() -> Iterator[Finding]:
    profile = _record("allocate", memory="1")
    remedy = _remedy(profile, *_HEAP_CODES, "python-frames-unreadable")
    for capability, event in (("heap", LIVE), ("resident set", RESIDENT)):
        seen = profile.event(event).total("allocate") if event in profile.events else 0
        observed = f"{size_text(int(seen))} of a block of {size_text(HELD_BYTES)} were seen"
        yield Finding(capability, seen > HELD_BYTES / 2, observed, remedy)


def _perf() -> Iterator[Finding]:
    profile = _record("call_kernel", perf="1")
    trouble = _remedy(profile, *_PERF_CODES)
    observed = (
        f"it {'did not record' if trouble else 'records'} (perf and Linux must be 5.10 or later)"
    )
    yield Finding("perf", not trouble, observed, trouble)
    leaves = [sample.stack[-1] for sample in profile.samples]
    named = sum(leaf.kind is FrameKind.KERNEL and leaf.named for leaf in leaves)
    observed = f"{named:,} of {len(leaves):,} samples end in a named kernel function"
    remedy = "They need perf." if trouble else _remedy(profile, "kernel-hidden")
    yield Finding("kernel stacks", named > 0, observed, remedy)


_TRIALS: dict[str, Callable[[], Iterator[Finding]]] = {
    "recording": _sampling,
    "children": _children,
    "wall time": _wall_time,
    "heap": _memory,
    "perf": _perf,
}


def _findings() -> Iterator[Finding]:
    if config.read_gate() is config.OFF:
        yield Finding("recording", False, "PROFCORE=0 forbids it", "Unset PROFCORE.")
        return
    config.Request(None, {}).settings()  # Warns of each variable that has a bad value.
    for capability, trial in _TRIALS.items():
        try:
            yield from trial()
        except subprocess.TimeoutExpired:
            yield Finding(capability, False, f"the trial took over {_TIMEOUT_SECONDS} s")
        except (ProfcoreError, OSError) as error:
            yield Finding(capability, False, "the trial failed", str(error))


def _interpreter() -> str:
    is_set = sysconfig.get_config_var
    kinds = {
        "free-threaded": is_set("Py_GIL_DISABLED"),
        "debug": is_set("Py_DEBUG"),
        "tail-calling": is_set("Py_TAIL_CALL_INTERP") or is_set("_Py_TAIL_CALL_INTERP"),
    }
    words = [platform.python_implementation(), platform.python_version()]
    return " ".join([*words, *(kind for kind, applies in kinds.items() if applies)])


def _system() -> str:
    system = f"{platform.system()} {platform.release()} on {platform.machine()}"
    # Before 3.14, `libc_ver` does not know musl.
    is_musl = "musl" in (sysconfig.get_config_var("SOABI") or "")
    libc = "musl" if is_musl else " ".join(platform.libc_ver()).strip()
    return f"{system}, {libc}" if libc else system


def doctor(flags: Namespace) -> int:
    """Only a machine that cannot record at all gives a status of 1."""
    style, status = Style(wants_color()), 0
    heading = f"profcore {profcore.__version__}, {_interpreter()}, {_system()}"
    print(style.paint(heading, "bold"), end="\n\n")
    for finding in _findings():
        verdict = style.paint(*(("yes", "green") if finding.works else ("no ", "yellow")))
        print(f"  {verdict}  {finding.capability:<14} {finding.observed}", flush=True)
        if not finding.works:
            status |= finding.capability == "recording"
            for line in wrapped(finding.remedy, 22):
                print(line)
    if sys.platform == "linux":
        _list_leftovers()
    return status


def _list_leftovers() -> None:
    from profcore.cli.leftovers import descriptions

    if found := list(descriptions()):
        print("\nRuns that were killed have left these spools.")
        for lines in found:
            print("", *lines, sep="\n")
