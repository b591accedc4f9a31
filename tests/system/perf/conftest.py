import os
import subprocess
import sys
import textwrap

import pytest
from helpers.machine import missing, require
from helpers.paths import PROGRAMS

import profcore

PRELUDE = f"""\
import os, signal, subprocess, sys, threading, time
sys.path.insert(0, {str(PROGRAMS)!r})
import profcore
from perf_workloads import *
"""


class Host:
    """Runs scripts in interpreters of their own. A script passes profiles back with `save`."""

    def __init__(self, directory):
        self.directory = directory
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("PROFCORE")}
        # The default would make a slow start on a busy machine look like a hang.
        self.environment["PROFCORE_PERF_TIMEOUT"] = "30"
        self.environment["TMPDIR"] = str(directory / "tmp")
        (directory / "tmp").mkdir()
        self.launcher = []

    def start(self, script, **options):
        path = self.directory / "host.py"
        path.write_text(PRELUDE + textwrap.dedent(script))
        return subprocess.Popen(
            [*self.launcher, sys.executable, path],
            cwd=self.directory,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def run(self, script):
        """The script must succeed and, like perf, print nothing."""
        with self.start(script) as process:
            try:
                output = process.communicate(timeout=150)
            finally:
                process.kill()
        assert (process.returncode, *output) == (0, "", ""), output[1]
        return self.load() if (self.directory / "profile.profcore").exists() else None

    def load(self, name="profile"):
        return profcore.load(self.directory / f"{name}.profcore")

    def fake_perf(self, body):
        path = self.directory / "bin" / "perf"
        path.parent.mkdir()
        path.write_text(f"#!/bin/sh\n{textwrap.dedent(body)}\n")
        path.chmod(0o755)
        self.environment["PATH"] = f"{path.parent}:{self.environment['PATH']}"

    def become_nobody(self):
        if os.geteuid() == 0:
            for directory in (self.directory, self.directory / "tmp"):
                directory.chmod(0o777)
            # The interpreter may be installed where only root can read.
            reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
            user = ["--reuid=65534", "--regid=65534", "--clear-groups"]
            self.launcher = [require("setpriv"), *user, *reading]


@pytest.fixture(scope="session")
def perf():
    path = require("perf")
    if subprocess.run([path, "stat", "-e", "cpu-clock:u", "true"], capture_output=True).returncode:
        missing("perf is not allowed to record here")
    return path


@pytest.fixture
def kernel(perf):
    if os.geteuid() != 0:
        pytest.skip("kernel stacks need root")


@pytest.fixture
def host(perf, tmp_path):
    return Host(tmp_path)
