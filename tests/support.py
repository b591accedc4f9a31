"""What many tests share: compiling C, finding programs, and tolerances."""

import math
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
NATIVE = ROOT / "profcore" / "_native"


def missing(reason):
    """Skips the test, except in CI, which installs everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(program):
    """The path of `program`."""
    return shutil.which(program) or missing(f"{program} is not installed")


def compile_library(output, *sources, flags=(), compiler="cc"):
    command = [require(compiler), "-shared", "-fPIC", "-O2", "-pthread", "-o", output]
    subprocess.run([*command, *sources, *flags], check=True)
    return Path(output)


def share_tolerance(share, samples):
    """Five standard deviations of a share that was estimated from `samples` samples."""
    return 5 * math.sqrt(share * (1 - share) / samples)
