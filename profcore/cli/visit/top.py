"""`profcore top`: the hottest functions of the last seconds, again each second."""

from __future__ import annotations

import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress

from profcore.analyze.run import Progress
from profcore.cli.terminal import wants_color
from profcore.cli.visit.attach import settings_of
from profcore.cli.visit.recording import Recording, in_folder_of
from profcore.cli.visit.targets import Target, find
from profcore.cli.visit.visit import Visit
from profcore.formats.report import hottest
from profcore.formats.report.style import Style, checked_width
from profcore.integrations.flags import recording_options
from profcore.model.tables import Tables
from profcore.options import real
from profcore.record.stderr import say
from profcore.views.progress import is_terminal
from profcore.views.text import plural, printable
from profcore.views.units import measure

_RATE = 100
_REFRESH_NS = 1_000_000_000
_SHOWN_NS = 5_000_000_000
_MOST_BYTES = 30 << 20
_HEADING_LINES = 10
_HOME, _ERASE_REST_OF_LINE, _ERASE_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


def _lines(target: Target, tables: Tables, limit: int) -> Iterator[str]:
    style, total_ns = Style(wants_color(), width=checked_width(None)), sum(tables.samples.weight)
    yield style.paint(f"pid {target.pid}  {printable(target.page.command, 200)}", "bold")
    contexts = [tables.contexts[index] for index in set(tables.samples.context)]
    threads = plural(len({(c.process.id, c.tid) for c in contexts}), "thread")
    if (processes := len({c.process.id for c in contexts})) > 1:
        threads += f" of {processes:,} processes"
    share = f" ({total_ns / max(tables.duration_ns, 1):.0%} of a core)" * (tables.mode == "cpu")
    elapsed = f"in the last {tables.duration_ns / 1e9:.1f} s"
    if total_ns:
        yield f"{total_ns / 1e9:.2f} s of {measure(tables)} {elapsed}{share}, on {threads}"
        yield from hottest(tables, limit, style)
    else:
        yield f"No thread ran {elapsed}. --mode wall, or profcore dump, shows where they wait."


def _show(target: Target, tables: Tables, limit: int | None) -> None:
    if not is_terminal(sys.stdout):
        print(*_lines(target, tables, limit or 10), "", sep="\n", flush=True)
        return
    rows = shutil.get_terminal_size().lines
    lines = list(_lines(target, tables, limit or max((rows - _HEADING_LINES) // 2, 1)))[: rows - 1]
    screen = "".join(f"{_ERASE_REST_OF_LINE}{line}\n" for line in lines)
    print(f"{_HOME}{_NO_WRAP}{screen}{_WRAP}{_ERASE_BELOW}", end="", flush=True)


def top(flags: Namespace) -> None:
    settings = settings_of({"rate": _RATE, **recording_options(flags), "source": False})
    target = find(flags.pid)
    with suppress(KeyboardInterrupt), Visit(target) as visit, in_folder_of(target):
        recording = Recording(visit, settings)
        run, now = recording.tree.run, recording.start_ns
        end_ns = now + round((flags.seconds or 1e9) * 1e9)
        progress = Progress(run.symbolizer)
        while now < end_ns:
            recording.wait_until(min(now + _REFRESH_NS, end_ns))
            if recording.has_ended:
                say(f"process {target.pid} has ended")
                return
            now = real.monotonic_ns()
            late = recording.tree.await_samples(recording.top, now)
            if progress.size() > _MOST_BYTES:
                progress.forget()
            since_ns = now - _SHOWN_NS
            tables = run.tables(recording.windows(since_ns, now), (since_ns, now), progress, late)
            _show(target, tables, flags.limit)
            recording.forget_before(since_ns)
