"""No unit test records. With the gate forced shut, one that tries gets no profile, and fails."""

import pytest


@pytest.fixture(autouse=True)
def shut_gate(monkeypatch):
    monkeypatch.setenv("PROFCORE", "0")


@pytest.fixture
def run(run):
    run.variables["PROFCORE"] = "0"
    return run
