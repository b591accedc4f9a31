"""Builds a copy of profcore with other compiler flags."""

import os
import shutil
import subprocess
import sys

from helpers.running import PROGRAMS
from helpers.support import ROOT


def rebuild(folder, **variables):
    """Returns the PYTHONPATH under which `run` uses the copy."""
    skipped = shutil.ignore_patterns("*.so")
    package = shutil.copytree(ROOT / "profcore", folder / "built" / "profcore", ignore=skipped)
    command = [sys.executable, package / "_native" / "build.py"]
    subprocess.run(command, env=os.environ | variables, check=True)
    return os.pathsep.join(map(str, [package.parent, PROGRAMS]))
