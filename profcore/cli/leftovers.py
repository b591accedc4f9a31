"""Lists the spools that killed runs of this user have left."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress

from profcore.model.series import Unit
from profcore.options.masking import masked_text
from profcore.spool.leftovers import Leftover, candidates, parents
from profcore.views.text import plural, printable
from profcore.views.units import Scale

_AGES = ((86_400, "day"), (3_600, "hour"), (60, "minute"), (1, "second"))


def _age(seconds: float) -> str:
    size, name = next((age for age in _AGES if seconds >= age[0]), _AGES[-1])
    return plural(max(int(seconds / size), 0), name)


def _describe(leftover: Leftover) -> list[str]:
    statuses = list(leftover.statuses())
    size = sum(status.st_blocks * 512 for status in statuses)
    scale = Scale.of(Unit.BYTES, size)._replace(digits=1)
    age = _age(time.time() - max(status.st_mtime for status in statuses))
    pages = sorted(leftover.pages, key=lambda page: page.started_ns)
    # profcore 0.1.0 kept a command with its secrets.
    command = pages[0].command if pages else masked_text(leftover.older_commands[0])
    path = printable(shlex.quote(leftover.path), 5000)
    reading = f"profcore report {path}" if pages else "with the version of profcore that wrote it"
    return [
        f"  {scale.text(size)}, {age} old: {printable(command, 200) or 'an unknown command'}",
        f"    read:   {reading}",
        f"    delete: rm -r {path}",
    ]


def descriptions() -> Iterator[list[str]]:
    for parent in dict.fromkeys(
        os.path.realpath(path) for path in parents() if os.path.isdir(path)
    ):
        for path in sorted(candidates(parent)):
            with suppress(OSError), Leftover(path) as leftover:
                if leftover.is_dead() and not leftover.has_reader():
                    yield _describe(leftover)
