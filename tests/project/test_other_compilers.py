"""All of the C code, for the other processor and for musl. Nothing is run."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from helpers.machine import ARCH, OTHER_ARCH, require
from helpers.paths import NATIVE


@pytest.mark.parametrize("compiler", [f"{OTHER_ARCH}-linux-gnu-gcc", "musl-gcc"])
def test_the_extension_compiles_without_a_warning_and_needs_only_libc(tmp_path, compiler):
    # Debian's Python keeps a pyconfig.h for each processor. They agree on every size.
    for machine in (ARCH, OTHER_ARCH):
        folder = tmp_path / f"{machine}-linux-gnu"
        folder.mkdir()
        name = f"python3.{sys.version_info.minor}"
        (folder / name).symlink_to(f"/usr/include/{ARCH}-linux-gnu/{name}")
    if compiler == "musl-gcc":  # It comes without the kernel's headers.
        for name in ("linux", "asm-generic", f"{ARCH}-linux-gnu/asm"):
            (tmp_path / Path(name).name).symlink_to(f"/usr/include/{name}")
    flags = ["-std=gnu11", "-O1", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-shared"]
    flags += ["-fPIC", "-iquote", NATIVE, "-I", sysconfig.get_path("include"), "-isystem", tmp_path]
    flags += ["-Wl,-z,defs,--warn-unresolved-symbols", "-o", tmp_path / "core.so"]
    command = [require(compiler), *flags, *NATIVE.rglob("*.c"), "-ldl", "-lrt", "-pthread"]
    result = subprocess.run(command, capture_output=True, text=True, env={"PATH": "/usr/bin"})
    assert result.returncode == 0, result.stderr
    undefined = {line.partition("reference to `")[2] for line in result.stderr.splitlines()} - {""}
    assert undefined
    assert all(name.startswith(("Py", "_Py")) for name in undefined), undefined
