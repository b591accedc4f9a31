import functools

import pytest
from unwind_support import Toolchain, load_probe


@pytest.fixture(scope="session")
def toolchains(tmp_path_factory):
    return functools.cache(lambda name: Toolchain(name, tmp_path_factory.mktemp(name).resolve()))


@pytest.fixture(params=["glibc", "musl", "other"])
def toolchain(request, toolchains):
    """This machine with either C library, and the other architecture under qemu."""
    return toolchains(request.param)


@pytest.fixture(scope="session")
def probe(tmp_path_factory):
    return load_probe(tmp_path_factory.mktemp("probe"))
