"""Compiles the extension with cffi. Run this file to rebuild it in place."""

from __future__ import annotations

import os
import re
import shlex
import sysconfig
import tempfile
from pathlib import Path

from cffi import FFI

HERE = Path(__file__).resolve().parent
MODULE = "profcore._native._core"
EXPORTED = re.compile(r"/\* cffi: begin \*/(.*?)/\* cffi: end \*/", re.DOTALL)


def describe_extension() -> FFI:
    """Python sees what any header declares between the two `cffi:` marks."""
    ffi = FFI()
    includes = []
    for header in sorted(HERE.rglob("*.h")):
        for declarations in EXPORTED.findall(header.read_text(encoding="utf-8")):
            ffi.cdef(declarations)
            includes.append(f'#include "{header.relative_to(HERE)}"')
    strict = ["-Werror"] if os.environ.get("PROFCORE_WERROR") else []
    ffi.set_source(
        MODULE,
        "\n".join(includes),
        sources=[str(path) for path in sorted(HERE.rglob("*.c"))],
        define_macros=[("_GNU_SOURCE", "1"), ("_CFFI_NO_LIMITED_API", "")],
        # CFLAGS come last, so that they can overrule ours.
        # -iquote keeps our headers from hiding the system's and CPython's of the same name.
        extra_compile_args=[
            *("-iquote", str(HERE), "-std=gnu11", "-O2", "-g1", "-fvisibility=hidden"),
            "-fno-omit-frame-pointer",  # So that perf's samples of the handler can be left out.
            *("-Wall", "-Wextra", *strict, *shlex.split(os.environ.get("CFLAGS", ""))),
        ],
        # Lazy binding would run the loader inside the signal handler.
        extra_link_args=["-Wl,-z,now", "-Wl,-z,nodelete", "-pthread"],
        libraries=["dl", "rt"],
        py_limited_api=False,
    )
    return ffi


def build(directory: Path) -> Path:
    """Compiles the extension into `directory`, and returns its path."""
    target = directory / f"_core{sysconfig.get_config_var('EXT_SUFFIX')}"
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(describe_extension().compile(tmpdir=scratch))
        # A new inode leaves processes that have the old library mapped unharmed.
        target.unlink(missing_ok=True)
        target.write_bytes(built.read_bytes())
    target.chmod(0o755)
    return target


if __name__ == "__main__":
    print(build(HERE))
