from pathlib import Path

import pytest
from helpers.compiling import compile_library

SOURCE = Path(__file__).with_name("allocators.cc")
TOOLS = """
import ctypes
KiB, MiB = 1 << 10, 1 << 20

def allocators(variable="TEST_ALLOCATORS", **options):
    library = ctypes.CDLL(os.environ[variable], **options)
    library.is_hooked.restype = library.fails_as_ever.restype = ctypes.c_bool
    return library

def objects(size):
    "Small ones, of about that many bytes in all."
    length = 250 - 8 - sys.getsizeof(b"")
    made = [None] * (size // 250)  # A list that grows is copied on free-threaded builds.
    for index in range(len(made)):
        made[index] = bytes(length)
    return made

def keep(size):
    return objects(size)

def spike(size):
    return len(bytearray(size))
"""


@pytest.fixture(scope="session")
def build_allocators(tmp_path_factory):
    def build(*flags):
        output = tmp_path_factory.mktemp("allocators") / "liballocators.so"
        flags = ["-fno-builtin", "-fno-optimize-sibling-calls", *flags]
        return compile_library(output, SOURCE, flags=flags, compiler="c++")

    return build


@pytest.fixture(scope="session")
def allocators(build_allocators):
    """With full RELRO."""
    return build_allocators("-Wl,-z,relro,-z,now")


@pytest.fixture
def run(run, allocators):
    """Its programs record memory, finely, and find allocators.cc as `allocators()`."""
    run.prelude += TOOLS
    run.variables |= {"TEST_ALLOCATORS": allocators, "PROFCORE_MEMORY_INTERVAL": "32KiB"}
    run.variables["PROFCORE_MEMORY"] = 1
    return run
