import ctypes
import shutil
from pathlib import Path

import pytest
from helpers.binaries import build, functions
from helpers.compiling import compile_library
from helpers.paths import NATIVE


@pytest.fixture(autouse=True)
def no_debug_settings(monkeypatch, tmp_path):
    monkeypatch.delenv("PROFCORE_DEBUG_DIRS", raising=False)
    monkeypatch.delenv("PROFCORE_SYMBOL_CACHE", raising=False)
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "no-cache"))


@pytest.fixture(scope="session")
def full(tmp_path_factory):
    """work.c with symbols and DWARF. Tests leave it unchanged."""
    return build(tmp_path_factory.mktemp("full") / "libwork.so", "-g")


@pytest.fixture(scope="session")
def other(tmp_path_factory):
    """Another build, with other names at the same addresses."""
    renames = "-Dhidden(x)=impostor(x)", "-Dexported=stranger"
    return build(tmp_path_factory.mktemp("other") / "libwork.so", "-g", *renames)


@pytest.fixture(scope="session")
def where(full):
    return functions(full)


@pytest.fixture
def copy(full, tmp_path):
    return shutil.copy(full, tmp_path / "libwork.so")


@pytest.fixture(scope="session")
def keep(tmp_path_factory):
    """Makes the recorder's sparse copy of a file, or of the library loaded at an address."""
    directory = tmp_path_factory.mktemp("keep")
    sources = NATIVE.glob("elf/*.c")
    flags = ["-O0", "-D_GNU_SOURCE", f"-I{NATIVE}"]
    path = compile_library(
        directory / "keep.so", Path(__file__).with_name("keep.c"), *sources, flags=flags
    )
    native = ctypes.CDLL(str(path))

    def keep(source, output):
        with open(output, "wb") as out:
            if isinstance(source, int):
                assert native.keep_loaded(ctypes.c_void_p(source), out.fileno())
            else:
                with open(source, "rb") as original:
                    assert native.keep_file(original.fileno(), out.fileno())
        return str(output)

    return keep
