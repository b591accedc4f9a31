"""The Hatchling hook that puts into a wheel what only recording needs."""

from __future__ import annotations

import platform
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# PEP 829. `profcore.pth`, for older interpreters, is named in pyproject.toml.
START_FILES = {"profcore.start": "profcore.start", "start_entry.py": "_profcore_start.py"}


def can_record() -> bool:
    processor = platform.machine() in ("x86_64", "aarch64") and sys.maxsize > 2**32
    return processor and sys.platform == "linux" and sys.implementation.name == "cpython"


class ExtensionHook(BuildHookInterface):  # type: ignore[type-arg]
    scratch: str | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not can_record():
            return  # Elsewhere the package only reads profiles.
        sources = Path(self.root, "profcore", "_native")
        build = runpy.run_path(str(sources / "build.py"))["build"]
        build_data.update(pure_python=False, infer_tag=True)
        libc, release = platform.libc_ver()
        # No environment marker tells the C library, and symbolic has wheels for this one alone.
        if libc == "glibc" and tuple(map(int, release.split(".")[:2])) >= (2, 28):
            build_data["dependencies"].append("symbolic>=13.9")
        for name, installed in START_FILES.items():
            build_data["force_include"][f"profcore/integrations/{name}"] = installed
        if version == "editable":
            build(sources)
            return
        self.scratch = tempfile.mkdtemp()
        library = build(Path(self.scratch))
        build_data["force_include"][str(library)] = f"profcore/_native/{library.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.scratch:
            shutil.rmtree(self.scratch)
