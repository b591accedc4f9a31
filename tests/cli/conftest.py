import os
from types import SimpleNamespace

import pytest
from commands import PROFCORE, command

from profcore.cli import main


@pytest.fixture
def installed(run):
    """The real command."""
    return lambda *words, **arguments: command(run, PROFCORE, *words, **arguments)


@pytest.fixture
def cli(run, monkeypatch, capfd):
    """Its main function, which saves starting an interpreter."""
    monkeypatch.chdir(run.cwd)
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("the program was started"))

    def call(*words, status=0):
        try:
            returned = main(words)
        except SystemExit as exit:
            returned = exit.code
        stdout, stderr = capfd.readouterr()
        assert returned == status, stderr
        if status == 2:
            assert stderr.startswith("profcore: ") and stderr.count("\n") == 1, stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr)

    return call
