"""Compiles C for tests."""

import os
import shutil
import sys
from pathlib import Path

from helpers.machine import missing, tool
from helpers.paths import PROGRAMS, ROOT

# Older sanitizers cannot cope with the randomised addresses of newer kernels.
FIXED_ADDRESSES = ["setarch", "-R"]


def compile_program(output, *sources, flags=(), compiler="cc"):
    tool(compiler, "-O2", "-pthread", "-o", output, *sources, *flags)
    return Path(output)


def compile_library(output, *sources, flags=(), compiler="cc"):
    return compile_program(output, *sources, flags=["-shared", "-fPIC", *flags], compiler=compiler)


def under_sanitizer(name):
    """A command prefix that preloads gcc's "asan" or "tsan"."""
    runtime = tool("gcc", f"-print-file-name=lib{name}.so").strip()
    if not os.path.isabs(runtime):
        missing(f"lib{name} is not installed")
    return [*FIXED_ADDRESSES, "env", f"LD_PRELOAD={runtime}"]


def rebuild(folder, **variables):
    """Builds a copy of profcore with other flags. Returns the PYTHONPATH that selects it."""
    skipped = shutil.ignore_patterns("*.so")
    package = shutil.copytree(ROOT / "profcore", folder / "built" / "profcore", ignore=skipped)
    tool(sys.executable, package / "_native" / "build.py", env=os.environ | variables)
    return os.pathsep.join(map(str, [package.parent, PROGRAMS]))
