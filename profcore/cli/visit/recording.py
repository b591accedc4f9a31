"""Reads along while a visited process is sampled, as its reader would."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from profcore.analyze.run import Chosen
from profcore.cli.visit.targets import Target
from profcore.cli.visit.visit import Visit
from profcore.errors import ProfcoreError
from profcore.options import real
from profcore.options.config import Settings
from profcore.reader.tree import Tree
from profcore.spool import layout
from profcore.spool.directory import SpoolDirectory
from profcore.spool.file import SpooledWindow

_POLL_SECONDS = 0.1


def follow(target: Target) -> Tree:
    """It holds the spool's files open, as the process deletes them at its end."""
    tree = Tree(SpoolDirectory(target.directory.path, keeps_open=True))
    tree.refresh()
    if target.name not in tree.spools:
        raise ProfcoreError(f"process {target.pid} has ended")
    return tree


@contextmanager
def in_folder_of(target: Target) -> Iterator[None]:
    """The paths of its source files may be relative."""
    here = os.open(".", os.O_PATH)
    try:
        with suppress(OSError):
            os.chdir(f"/proc/{target.pid}/cwd")
        yield
    finally:
        os.chdir(here)
        os.close(here)


class Recording:
    def __init__(self, visit: Visit, settings: Settings) -> None:
        self.top = visit.target.name
        self.tree = follow(visit.target)
        self.start_ns = visit.start_sampling(settings)
        flags = layout.WALL * (settings.mode == "wall") | layout.SOURCE * settings.source
        flags |= layout.CHILDREN * settings.children | layout.MEMORY * settings.memory
        self._window = SpooledWindow(
            0, self.start_ns, 0, flags, settings.rate, 0, 0, 0, 1, 0, 0, None
        )

    @property
    def has_ended(self) -> bool:
        return self.tree.has_ended(self.top)

    def wait_until(self, time_ns: int) -> None:
        """Or until the process has ended."""
        while not self.has_ended and (left_ns := time_ns - real.monotonic_ns()) > 0:
            time.sleep(min(left_ns / 1e9, _POLL_SECONDS))
            self.tree.refresh()

    def reach_ns(self, time_ns: int) -> int:
        """Without the time since the process has ended."""
        last_ns = self.tree.programs(self.top)[-1].page.written_ns
        return max(min(time_ns, last_ns), self.start_ns) if self.has_ended else time_ns

    def windows(self, since_ns: int = 0, end_ns: int = 0) -> Chosen:
        window = self._window._replace(start_ns=max(since_ns, self.start_ns), end_ns=end_ns)
        return [(self.tree.spools[self.top], window)]

    def forget_before(self, time_ns: int) -> None:
        """The files are the process's, and stay."""
        self.tree.discard(lambda _, end_ns: end_ns >= time_ns, {self.top}, deletes=False)
