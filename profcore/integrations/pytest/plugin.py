"""What pytest always loads: the flags, the marker and the fixture. The rest is loaded on demand."""

from __future__ import annotations

import os

import pytest

from profcore.api import Session


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("profcore", "profiling with profcore").addoption
    add("--profcore", action="store_true", help="Profile each test, and show the slowest.")
    add(
        "--profcore-output",
        metavar="FILE",
        help="Save the suite's profile, in the format of the suffix. With {name} in it, save a "
        "file for each test. Implies --profcore.",
    )
    add(
        "--profcore-mode",
        choices=("cpu", "wall"),
        type=str.lower,
        help="Time on a processor (the default), or waiting too. Implies --profcore.",
    )
    add(
        "--profcore-memory",
        action="store_true",
        help="Also record memory, and show each test's peak. Implies --profcore.",
    )
    add(
        "--profcore-top",
        type=int,
        default=10,
        metavar="N",
        help="How many tests the summary shows (default: 10).",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "profcore(**options): with PROFCORE=1, profile this test. It takes the options of "
        "profcore.profile(), which also apply under --profcore.",
    )
    flags = config.option
    asked = flags.profcore or flags.profcore_mode or flags.profcore_memory
    asked = asked or flags.profcore_output is not None
    if asked or os.environ.get("PROFCORE"):
        from profcore.integrations.pytest.suite import activate

        activate(config, asked=bool(asked))


@pytest.fixture
def profcore_session(request: pytest.FixtureRequest) -> Session:
    """This test's window: `snapshot()` gives its profile so far, or None while profiling is off."""
    suite = request.config.pluginmanager.get_plugin("profcore-suite")
    return Session(suite.windows.get(request.node) if suite else None)
