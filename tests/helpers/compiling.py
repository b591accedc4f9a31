"""Compiles C for tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from helpers.machine import require
from helpers.paths import PROGRAMS, ROOT


def compile_library(output, *sources, flags=(), compiler="cc"):
    command = [require(compiler), "-shared", "-fPIC", "-O2", "-pthread", "-o", output]
    subprocess.run([*command, *sources, *flags], check=True)
    return Path(output)


def rebuild(folder, **variables):
    """Builds a copy of profcore with other flags. Returns the PYTHONPATH that selects it."""
    skipped = shutil.ignore_patterns("*.so")
    package = shutil.copytree(ROOT / "profcore", folder / "built" / "profcore", ignore=skipped)
    command = [sys.executable, package / "_native" / "build.py"]
    subprocess.run(command, env=os.environ | variables, check=True)
    return os.pathsep.join(map(str, [package.parent, PROGRAMS]))
