"""The processes of a tree, as the reader follows them."""

from __future__ import annotations

import errno
import mmap
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from profcore.analyze.perf import metadata
from profcore.analyze.run import Run
from profcore.analyze.source_text import Sources
from profcore.native import ffi, gil, lib
from profcore.options import real
from profcore.reader.unwinder import NativeUnwinder
from profcore.spool import page
from profcore.spool.directory import SpoolDirectory, runs
from profcore.spool.file import Spool

_FLUSH_PATIENCE_NS = 800_000_000
_FORK_PATIENCE_NS = 500_000_000
_JOIN_PATIENCE_NS = 5_000_000_000
"""For a process to join after a fork or an exec, while nobody is kept waiting."""
_PERF_PATIENCE_NS = 2_000_000_000
HANDLER_PATIENCE_NS = 1_000_000_000
"""A thread that loses its processor in the signal handler hands in that sample late."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_UNREAD_KEPT_NS = 10_000_000_000
"""Longer than from one chunk to the next, which needs the same segment."""
_POLL_SECONDS = 0.002


def _wait_until(is_over: Callable[[], bool], deadline_ns: int) -> None:
    while not is_over() and real.monotonic_ns() < deadline_ns:
        time.sleep(_POLL_SECONDS)


class Tree:
    def __init__(self, directory: SpoolDirectory) -> None:
        self.directory = directory
        self.run = Run(
            directory,
            sources=Sources(gil.code_digest),
            make_unwinder=NativeUnwinder,
            new_id=self._new_id,
        )
        self.spools = self.run.spools
        self.run.discover()
        self.first = next((spool for spool in self.spools.values() if not spool.page.parent), None)

    @contextmanager
    def mapped(self, name: str) -> Iterator[Any]:
        """The process's control page itself."""
        descriptor = self.directory.open(name, writable=True)
        try:
            memory = mmap.mmap(descriptor, page.SIZE)
        finally:
            self.directory.release(name, descriptor)
        with memory, ffi.from_buffer(memory) as buffer:
            yield ffi.cast("struct pc_page *", buffer)

    def _new_id(self) -> int:
        assert self.first
        with self.mapped(self.first.name) as first:
            return int(lib.pc_page_new_process_id(first))

    def refresh(self) -> None:
        self.run.discover()
        for spool in self.spools.values():
            spool.update()
        self.run.libraries.hold(self.spools.values())

    def ancestry(self, name: str) -> Iterator[Spool]:
        """From the process itself upward."""
        for _ in range(len(self.spools)):
            if name not in self.spools:
                return
            yield self.spools[name]
            name = self.spools[name].page.parent

    def programs(self, name: str) -> list[Spool]:
        """The process's spool, and those of the programs that it went on to execute."""
        pid = self.spools[name].page.pid
        return self.run.subtree(name, lambda spool: spool.page.pid == pid)

    @staticmethod
    def is_present(spool: Spool) -> bool:
        """Whether it may still record, or ask for something."""
        its_page = spool.page
        return spool.alive and (its_page.ending != page.EXITED or its_page.wants_reader)

    def has_ended(self, name: str) -> bool:
        """Not while a program that it has executed runs, or may be about to join."""
        programs = self.programs(name)
        last = programs[-1].page
        if (
            last.ending == page.EXECUTED
            and real.monotonic_ns() - last.written_ns < _JOIN_PATIENCE_NS
        ):
            return not runs(last.pid)
        return not any(map(self.is_present, programs))

    def request_samples(self, until_ns: int) -> None:
        """Has all collectors write up to then, when they next wake."""
        if self.first:
            with self.mapped(self.first.name) as first:
                first.reader_flush_ns = max(first.reader_flush_ns, until_ns)

    def await_samples(self, top: str, until_ns: int) -> list[str]:
        """Has the process and its descendants write all up to then. Returns those that did not."""
        behind = [spool for spool in self.run.subtree(top) if _is_behind(spool, until_ns)]
        if behind:
            self.request_samples(until_ns)

        def have_all_written() -> bool:
            for spool in behind:
                spool.update()
            behind[:] = (spool for spool in behind if _is_behind(spool, until_ns))
            return not behind

        _wait_until(have_all_written, real.monotonic_ns() + _FLUSH_PATIENCE_NS)
        return [spool.name for spool in behind]

    def await_forks(self, top: str) -> None:
        """A child that was forked a moment ago may be an heir, and has yet to join."""

        def have_all_joined() -> bool:
            self.refresh()
            return not self.expects_child(top, _FORK_PATIENCE_NS)

        if self.expects_child(top, _FORK_PATIENCE_NS):
            _wait_until(have_all_joined, real.monotonic_ns() + _FORK_PATIENCE_NS)

    def expects_child(self, top: str, patience_ns: int = _JOIN_PATIENCE_NS) -> bool:
        since_ns = max(real.monotonic_ns() - patience_ns, 0)
        forkers = (spool for spool in self.run.subtree(top) if spool.page.forked_ns > since_ns)
        return not all(map(self._has_last_child, forkers))

    def _has_last_child(self, parent: Spool) -> bool:
        children = self.run.subtree(parent.name, lambda spool: spool.page.parent == parent.name)
        return any(
            child.page.started_ns >= parent.page.forked_ns
            and (child.page.flushed_ns or child.page.written_ns or not child.alive)
            for child in children[1:]
        )

    def await_perf(self, top: str) -> None:
        """The perf of a process that was killed needs a moment to finish its file."""
        for spool in self.run.subtree(top):
            if not spool.alive and (perfs := metadata.perf_processes(spool)):
                deadline_ns = spool.page.written_ns + _PERF_PATIENCE_NS
                _wait_until(lambda: not runs(perfs[-1][0]), deadline_ns)

    def settled_ns(self, top: str, now: int) -> int:
        """The time up to which all samples will be written once `await_samples` returns.

        Those that find the disk full wait in memory, and perf writes its own when it is paused.
        """
        spools = self.run.subtree(top)
        stuck = (s.page.written_ns for s in spools if s.alive and s.page.write_errno in _NO_ROOM)
        now = min([now, *stuck]) - HANDLER_PATIENCE_NS
        for spool in spools:
            ends = {end["span"]: end["end_ns"] for end in spool.metadata.get("perf-end", ())}
            last_ns = now if spool.alive else spool.page.written_ns
            for span in spool.metadata.get("perf-span", ()):
                if ends.get(span["span"], last_ns) + _PERF_PATIENCE_NS > real.monotonic_ns():
                    now = min(now, span["start_ns"])
        return now

    def discard(
        self, is_needed: Callable[[int, int], bool], owners: set[str], *, deletes: bool = True
    ) -> None:
        """Lets go of the files that hold only what is not needed. `owners` keep their pages."""
        drop = self.directory.unlink if deletes else self.directory.close
        if deletes:
            self.directory.close_unlinked()
            self._discard_perf_files(is_needed)
        self.run.release(real.monotonic_ns() - _UNREAD_KEPT_NS)
        for spool in reversed(self.run.subtree("")):
            for name in spool.discard(is_needed):
                drop(name)
            its_page = spool.page
            life = its_page.started_ns, max(its_page.written_ns, its_page.started_ns)
            is_spent = not (spool.alive or spool.name in owners or is_needed(*life))
            # A page that is still there would be found again.
            may_go = deletes or not self.directory.holds(spool.name)
            if is_spent and may_go and not its_page.role & page.UNSAVED and self.run.forget(spool):
                drop(spool.name)
        for name in self.run.libraries.release(self.spools.values(), real.monotonic_ns()):
            drop(name)

    def _discard_perf_files(self, is_needed: Callable[[int, int], bool]) -> None:
        living = (spool for spool in self.spools.values() if spool.alive)
        in_use = {file["file"] for s in living for file in s.metadata.get("perf-file", [])[-1:]}
        for name in set(self.directory.names(".data")) - in_use:
            with suppress(OSError, ValueError):
                written_ns = os.stat(os.path.join(self.directory.path, name)).st_mtime_ns
                written_ns -= real.epoch_ns(time.CLOCK_MONOTONIC)
                if not is_needed(int(name.removesuffix(".data").rpartition("-")[2]), written_ns):
                    self.directory.unlink(name)


def _is_behind(spool: Spool, until_ns: int) -> bool:
    return spool.alive and spool.page.recording and spool.page.flushed_ns < until_ns
