"""`profcore attach`: records a running process into a file."""

from __future__ import annotations

import os
import signal
import sys
import tempfile
from argparse import Namespace
from types import SimpleNamespace
from typing import IO

from profcore.cli.visit.recording import Recording, in_folder_of
from profcore.cli.visit.targets import Target, find
from profcore.cli.visit.visit import Visit
from profcore.errors import ConfigError
from profcore.formats.atomic import write_file
from profcore.formats.profcore.chunks import END, HEADER
from profcore.formats.profcore.file import from_bytes
from profcore.formats.save import save
from profcore.integrations.flags import recording_options
from profcore.options import config, outputs, real
from profcore.options.format_names import format_of
from profcore.reader.parts import Parts
from profcore.record.stderr import say
from profcore.views.progress import progress

_PART_NS = 5_000_000_000
_LAG_NS = 1_000_000_000
_GLANCE_NS = 100_000_000
_FOREVER_NS = 1 << 62


def settings_of(options: dict[str, object]) -> config.Settings:
    if options.get("perf"):
        raise ConfigError(
            "perf follows only the process that starts it: leave out --perf, or use perf=True there"
        )
    return config.Request(None, options).settings()


def attach(flags: Namespace) -> None:
    settings, target = settings_of(recording_options(flags)), find(flags.pid)
    default = outputs.default_name(target.page.program, target.pid)
    path = outputs.checked(flags.output or default.replace("{", "{{"), target.page.program)
    with tempfile.TemporaryFile() as chunks:
        is_private = _record(target, settings, flags.seconds, chunks)
        if not flags.output:
            path, descriptor = outputs.create_unused(path, ".profcore", 0o666)
            os.close(descriptor)
        chunks.seek(0)
        with progress(f"writing {path}"):
            if format_of(path) == "profcore":
                write_file(path, iter(lambda: chunks.read(1 << 20), b""), private=is_private)
            else:
                save(from_bytes(chunks.read()), path)
    say(f"saved {path}")


def _record(
    target: Target, settings: config.Settings, seconds: float | None, out: IO[bytes]
) -> bool:
    """Returns whether the profile has text that is private."""
    wish, is_private = SimpleNamespace(end_ns=_FOREVER_NS), False

    def stop(number: int, frame: object) -> None:
        wish.end_ns = min(wish.end_ns, real.monotonic_ns())
        signal.signal(signal.SIGINT, signal.default_int_handler)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number == signal.SIGINT:
            signal.signal(number, stop)
    with Visit(target) as visit, in_folder_of(target):
        recording = Recording(visit, settings)
        if seconds:
            wish.end_ns = min(wish.end_ns, recording.start_ns + round(seconds * 1e9))
        if not seconds or sys.stderr.isatty():
            say(f"recording process {target.pid}. Ctrl-C stops and saves")
        parts, is_last = Parts(recording.tree.run, recording.start_ns, is_whole_run=False), False
        out.write(HEADER)
        while not is_last:
            recording.wait_until(min(wish.end_ns, real.monotonic_ns() + _GLANCE_NS))
            now = real.monotonic_ns()
            is_last = now >= wish.end_ns or recording.has_ended
            if not is_last and now - _LAG_NS < parts.until_ns + _PART_NS:
                continue
            until_ns = recording.reach_ns(min(now, wish.end_ns)) if is_last else now - _LAG_NS
            late = recording.tree.await_samples(recording.top, until_ns)
            windows = recording.windows(end_ns=until_ns if is_last else 0)
            for part in parts.make(recording.top, windows, until_ns, late):
                out.write(part.chunk(None))
                is_private |= bool(part.tables.private_sources)
            recording.forget_before(until_ns - _LAG_NS)
        out.write(END)
    return is_private
