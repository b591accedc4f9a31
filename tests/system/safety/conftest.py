import subprocess
from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.machine import require


@pytest.fixture(scope="session")
def host_library(tmp_path_factory):
    output = tmp_path_factory.mktemp("host") / "libhost.so"
    source = Path(__file__).with_name("host.cc")
    return compile_library(output, source, flags=["-Wl,-z,now"], compiler="c++")


@pytest.fixture
def run(run, host_library, monkeypatch):
    """Its programs find the library of host.cc as `host()`."""
    monkeypatch.setenv("TEST_HOST", str(host_library))
    return run


@pytest.fixture(scope="session")
def after_mounting():
    """Gives a command prefix that runs shell commands first, in a mount namespace of its own."""
    for options in (["--mount"], ["--mount", "--map-root-user"]):
        unshare = [require("unshare"), *options]
        if subprocess.run([*unshare, "true"], capture_output=True).returncode == 0:
            return lambda commands: [*unshare, "sh", "-ec", f'{commands}; exec "$@"', "sh"]
    pytest.skip("this machine allows no mount namespace")
