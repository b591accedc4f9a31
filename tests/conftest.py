import contextlib

import pytest
from running import PROGRAMS, Runner
from support import compile_library

# Hypothesis draws on the constants of whichever modules are imported, which undoes its seed.
with contextlib.suppress(ImportError):
    from hypothesis.internal.conjecture import providers

    providers.constants_from_module = lambda module: providers.Constants()


@pytest.fixture(scope="session")
def helper_library(tmp_path_factory):
    output = tmp_path_factory.mktemp("helper") / "libhelper.so"
    flags = ["-g", "-fomit-frame-pointer", "-fno-semantic-interposition", "-Wl,-z,now"]
    return compile_library(output, PROGRAMS / "helper.c", flags=flags)


@pytest.fixture
def run(tmp_path, helper_library):
    return Runner(tmp_path, helper_library)


@pytest.fixture(params=["main thread", "other thread"])
def either_thread(request, run):
    """In a threaded server, profcore is loaded and first used on a worker thread."""
    run.on_thread = request.param == "other thread"
