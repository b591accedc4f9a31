import pytest
from helpers.unwinder import load_probe


@pytest.fixture(scope="session")
def probe(tmp_path_factory):
    return load_probe(tmp_path_factory.mktemp("probe"))
