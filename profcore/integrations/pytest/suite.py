"""Profiles the tests of one pytest session. No trouble in here may change an outcome."""

from __future__ import annotations

import os
import warnings
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import pytest

from profcore.errors import ConfigError, ProfcoreError, ProfcoreWarning
from profcore.integrations.gate import is_overridden, opened_gate
from profcore.options import config, outputs
from profcore.options.format_names import format_of
from profcore.options.own_imports import own_imports
from profcore.record.stderr import say

if TYPE_CHECKING:
    from profcore.profiles import Profile
    from profcore.record.managed_run import ManagedRun
    from profcore.record.recorder import OpenWindow

_said: set[str] = set()


def _say_once(line: str) -> None:
    if line not in _said:
        _said.add(line)
        say(line if line.isprintable() else ascii(line))


@contextmanager
def _harmless(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, ProfcoreError | OSError) else repr(error)
        _say_once(f"{consequence}: {cause}")


@contextmanager
def _warnings_as_lines() -> Iterator[None]:
    """`-W error` would make them fatal. profcore gives each only once."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", ProfcoreWarning)
        warnings.showwarning = lambda message, *_, **__: _say_once(str(message))
        yield


def activate(pytest_config: pytest.Config, *, asked: bool) -> None:
    """`asked` is whether a flag asks for profiling. Otherwise the gate decides."""
    with _warnings_as_lines():
        gate = config.read_gate()
    if gate is config.OFF:
        if asked and not hasattr(pytest_config, "workerinput"):
            is_overridden("--profcore")
    elif asked or gate in (config.ON, config.ALL):
        suite = Suite(pytest_config, every_test=asked or gate is config.ALL)
        pytest_config.pluginmanager.register(suite, "profcore-suite")


class Suite:
    """Under xdist, workers open the windows. The controller, their parent, reads and saves them."""

    def __init__(self, pytest_config: pytest.Config, *, every_test: bool) -> None:
        self.windows: dict[pytest.Item, OpenWindow] = {}
        self._config = pytest_config
        self._every_test = every_test
        self._is_worker = hasattr(pytest_config, "workerinput")
        self._options: dict[str, Any] = {"mode": pytest_config.option.profcore_mode}
        if pytest_config.option.profcore_memory:
            self._options["memory"] = True
        if not os.environ.get("PROFCORE_PERF_KEEP", "").strip():
            self._options["perf_keep"] = True  # Starting perf takes longer than most tests.
        self._suite_file: str | None = None
        self._test_files: str | None = None
        """A template for each test's file."""
        self._started_tests: dict[str, None] = {}
        self._run: ManagedRun | None = None
        self._profile: Profile | None = None
        self._cleanup = ExitStack()
        if pytest_config.option.profcore_output is not None and not self._is_worker:
            self._choose_output(pytest_config.option.profcore_output)

    def _choose_output(self, template: str) -> None:
        # A test may leave the working directory changed.
        folder = str(self._config.invocation_params.dir).replace("{", "{{").replace("}", "}}")
        template = os.path.join(folder, os.path.expanduser(template))
        try:
            path = outputs.fill_in(template.replace("{seq}", "1"), "test")
            outputs.check_writable(_with_folder(path))
        except (ConfigError, OSError) as error:
            raise pytest.UsageError(f"--profcore-output: {error}") from None
        if "name" in outputs.fields_of(template):
            self._test_files = template
        else:
            self._suite_file = path

    @pytest.hookimpl(tryfirst=True)  # Before xdist starts its workers.
    def pytest_sessionstart(self) -> None:
        with _harmless("no test is profiled"), _warnings_as_lines():
            from profcore.record.managed_run import ManagedRun

            config.Request(None, {}).settings()
            self._cleanup.enter_context(opened_gate())
            self._run = ManagedRun(self._suite_file)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._started_tests[nodeid] = None

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, None]:
        with _harmless("a test is not profiled"):
            self._open(item)
        yield
        with _harmless("a test's profile is incomplete"):
            self._close(item)

    def _open(self, item: pytest.Item) -> None:
        markers = list(item.iter_markers("profcore"))
        has_fixture = "profcore_session" in getattr(item, "fixturenames", ())
        if not self._run or not (self._every_test or markers or has_fixture):
            return
        from profcore.record.process import open_window

        options = dict(self._options)
        for marker in reversed(markers):  # A test's own marker comes last, and wins.
            if marker.args:
                raise ConfigError(f"the profcore marker of {item.nodeid} takes only keywords")
            options |= marker.kwargs
        if options.get("enabled") is False:
            return
        try:
            window = open_window(config.Request(item.nodeid, options), True, None)
        except ConfigError as error:
            raise ConfigError(f"in the profcore marker of {item.nodeid}, {error}") from None
        if window:
            self.windows[item] = window

    def _close(self, item: pytest.Item) -> None:
        window = self.windows.pop(item, None)
        if self._run and window and window.close():
            window.save()
            self._run.flush()  # The next test may crash the process.

    def _read(self) -> Profile | None:
        if self._run and not self._profile and (self._started_tests or self._suite_file):
            self._profile = self._run.profile()
        return self._profile

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        top = self._config.option.profcore_top
        with _harmless("there is no summary"):
            if self._is_worker or top < 1 or not (self._run and (profile := self._read())):
                return
            color = terminalreporter.hasmarkup
            with own_imports():
                from profcore.integrations.pytest.summary import peaks, summary

                lines = summary(profile, self._started_tests, top, color=color)
                highest = peaks(profile, self._started_tests, top, color=color)
            if highest:
                terminalreporter.section("profcore: highest peaks of the heap")
                terminalreporter.write_line("\n".join(highest))
            if lines:
                terminalreporter.section("profcore: slowest tests")
            elif self._run.is_ours and not self._every_test and not profile.windows:
                lines = ["profcore: no test has the profcore marker. --profcore profiles them all."]
            for line in lines:
                terminalreporter.write_line(line)

    def pytest_unconfigure(self) -> None:
        with self._cleanup, _harmless("the profile is not saved"):
            if not self._run or (self._is_worker and not self._run.is_ours):
                return
            if self._test_files and (profile := self._read()):
                self._save_each(profile, self._test_files)
            self._run.end(saves=not self._test_files)

    def _save_each(self, profile: Profile, template: str) -> None:
        names = {window.name for window in profile.windows}
        paths = []
        for nodeid in filter(names.__contains__, self._started_tests):
            paths.append(_with_folder(outputs.fill_in(template, nodeid)))
            profile.filter(window=nodeid).save(paths[-1])
        if len(paths) > 1:
            say(f"saved {len(paths):,} files in {os.path.commonpath(paths)}")
        elif paths:
            say(f"saved {paths[0]}")


def _with_folder(path: str) -> str:
    """Makes the folder of `path`, as pytest does for its own reports."""
    format_of(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path
