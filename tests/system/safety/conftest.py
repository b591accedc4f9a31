from pathlib import Path

import pytest
from helpers.compiling import compile_library


@pytest.fixture(scope="session")
def host_library(tmp_path_factory):
    output = tmp_path_factory.mktemp("host") / "libhost.so"
    source = Path(__file__).with_name("host.cc")
    return compile_library(output, source, flags=["-Wl,-z,now"], compiler="c++")


@pytest.fixture
def run(run, host_library):
    """Its programs find the library of host.cc as `host()`."""
    run.variables["TEST_HOST"] = host_library
    return run
