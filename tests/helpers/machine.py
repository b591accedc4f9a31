"""This machine's tools, and what it allows. A test that needs more is skipped."""

import ctypes
import functools
import os
import platform
import shutil
import struct
import subprocess

import pytest

ARCH = platform.machine()
OTHER_ARCH = "aarch64" if ARCH == "x86_64" else "x86_64"


def missing(reason):
    """Skips the test, except in CI, which installs everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(program):
    """The path of `program`."""
    return shutil.which(program) or missing(f"{program} is not installed")


@functools.cache
def has_perf_events():
    """Asks the kernel, so that a test does not take profcore's word for what it could have had."""
    software, task_clock, user_only = 1, 1, 0b1100000
    attributes = struct.pack("IIQ24xQ80x", software, 128, task_clock, user_only)
    number = {"x86_64": 298, "aarch64": 241}[ARCH]
    descriptor = ctypes.CDLL(None).syscall(number, attributes, 0, -1, -1, 0)
    if descriptor >= 0:
        os.close(descriptor)
    return descriptor >= 0


def require_perf_events():
    return has_perf_events() or missing("perf_event_open is refused here")


def tool(program, *arguments, **options):
    """The output of a compiler, readelf or the like. What runs profcore goes through `Runner`."""
    command = [require(program), *map(str, arguments)]
    return subprocess.check_output(command, text=True, **options)


def succeeds(*command, **options):
    return subprocess.run(command, capture_output=True, **options).returncode == 0


@functools.cache
def require_perf():
    """The path of a perf that may record."""
    works = succeeds(path := require("perf"), "stat", "-e", "cpu-clock:u", "true")
    return path if works else missing("perf is not allowed to record here")


def unshare(*options):
    """A command prefix that makes those namespaces."""
    prefix = [require("unshare"), *options]
    return prefix if succeeds(*prefix, "true") else missing("namespaces cannot be made here")
