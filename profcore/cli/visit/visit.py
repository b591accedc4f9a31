"""Asks a process's collector for samples or a dump, by locks on its control page.

The kernel drops those however this process ends, and the collector then goes back to what it did.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from profcore.cli.visit.targets import Target
from profcore.errors import ProfcoreError
from profcore.native import ffi, lib
from profcore.options import real
from profcore.options.config import Settings
from profcore.spool import page
from profcore.spool.page import Page

_PATIENCE_NS = 2_000_000_000
_POLL_SECONDS = 0.003


class Visit(ExitStack):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        first, names = target.name, {target.name}
        while (above := target.directory.page(first)) and above.parent not in ("", *names):
            names.add(first := above.parent)
        self._descriptor, self._page = self._map(target.name)
        _, self._first = self._map(first)
        self.callback(self._leave)
        self._lock(page.VISIT)

    def _map(self, name: str) -> tuple[int, Any]:
        try:
            descriptor = self.target.directory.open(name, writable=True)
            self.callback(os.close, descriptor)
            memory = self.enter_context(mmap.mmap(descriptor, page.SIZE))
        except (OSError, ValueError) as error:
            self.close()
            raise ProfcoreError(
                f"process {self.target.pid} has ended, or let go: {error}"
            ) from None
        return descriptor, ffi.cast("struct pc_page *", self.enter_context(ffi.from_buffer(memory)))

    def _lock(self, byte: int, kind: int = fcntl.F_RDLCK, count: int = 1) -> None:
        lock = struct.pack(real.FLOCK, kind, 0, byte, count, 0)
        fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, lock)

    def _announce(self) -> int:
        self._page.visited_ns = now = real.monotonic_ns()
        lib.pc_page_notify(self._first)
        return now

    def _leave(self) -> None:
        self._lock(page.VISIT, fcntl.F_UNLCK, page.DESCENDANTS + 1 - page.VISIT)
        self._announce()

    def ask_for_dump(self) -> int:
        """Returns what a page's `dumped_ns` reaches once it has answered."""
        self._page.dump_asked_ns = asked_ns = real.monotonic_ns()
        self._announce()
        return asked_ns

    def start_sampling(self, settings: Settings) -> int:
        """Returns the time from which on all threads are sampled."""
        own = self._page
        if not self.target.directory.is_visited(self.target.name, page.SAMPLES):
            own.visitor_rate, own.visitor_native = 0, settings.native
            own.visitor_frame_pointers_only = settings.unwind == "fp"
        own.visitor_rate = max(own.visitor_rate, settings.rate)
        if settings.memory and not self.target.directory.is_visited(self.target.name, page.MEMORY):
            own.visitor_memory_interval = settings.memory_interval
        wishes = {page.DESCENDANTS: settings.children, page.WAITS: settings.mode == "wall"}
        wishes[page.MEMORY] = settings.memory
        for byte in (*filter(wishes.__getitem__, wishes), page.SAMPLES):
            self._lock(byte)
        self._first.reader_flush_ns = asked_ns = self._announce()
        lib.pc_page_notify(self._first)
        silent = self.await_answers(lambda its_page: its_page.flushed_ns >= asked_ns)
        self.check_answered(silent)
        return real.monotonic_ns()

    def check_answered(self, silent: dict[str, Page]) -> None:
        if self.target.name in silent:
            raise ProfcoreError(
                f"process {self.target.pid} does not answer: it may be stopped by a signal or a "
                "debugger, or be on its way out. Let it go on"
            )

    def await_answers(self, has_answered: Callable[[Page], bool]) -> dict[str, Page]:
        """Of the process and its living descendants. Returns those that have not answered."""
        directory, deadline_ns = self.target.directory, real.monotonic_ns() + _PATIENCE_NS
        pages = {name: each for name in directory.names() if (each := directory.page(name))}
        silent = {}
        for name, its_page in sorted(pages.items(), key=lambda item: item[1].started_ns):
            if name == self.target.name or its_page.parent in silent:
                silent[name] = its_page
        while True:
            now = {name: directory.page(name) for name in silent if directory.is_collecting(name)}
            silent = {name: each for name, each in now.items() if each and not has_answered(each)}
            if not silent or real.monotonic_ns() > deadline_ns:
                return silent
            time.sleep(_POLL_SECONDS)
