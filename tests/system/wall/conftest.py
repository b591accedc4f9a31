from pathlib import Path

import pytest
from helpers.compiling import compile_library


@pytest.fixture(scope="session")
def waits_library(tmp_path_factory):
    output = tmp_path_factory.mktemp("waits") / "libwaits.so"
    flags = ["-fno-omit-frame-pointer", "-fno-semantic-interposition", "-fno-stack-protector"]
    return compile_library(output, Path(__file__).with_name("waits.c"), flags=flags)
