import functools

import pytest
from helpers.unwinder import Toolchain


@pytest.fixture(scope="session")
def toolchains(tmp_path_factory):
    return functools.cache(lambda name: Toolchain(name, tmp_path_factory.mktemp(name).resolve()))


@pytest.fixture(params=["glibc", "musl", "other"])
def toolchain(request, toolchains):
    """This machine with either C library, and the other architecture under qemu."""
    return toolchains(request.param)
