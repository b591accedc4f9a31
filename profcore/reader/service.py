"""The reader's life: as a process of its own, or for one request inside the program."""

from __future__ import annotations

import fcntl
import gc
import marshal
import os
import resource
from ast import literal_eval
from contextlib import ExitStack, suppress
from typing import Any

from profcore.analyze.cuts import cuts
from profcore.native import ffi, lib
from profcore.options import real
from profcore.reader.requests import Answer, Reader
from profcore.reader.tree import HANDLER_PATIENCE_NS, Tree
from profcore.spool.directory import SpoolDirectory
from profcore.spool.file import Spool
from profcore.spool.removal import remove_if_unneeded

_POLL_NS = 250_000_000
_QUIET_POLL_NS = 500_000_000
_SOON_NS = 100_000_000
"""By then every collector has woken."""
_ROUND_INTERVAL_NS = 1_000_000_000
_QUIET_INTERVAL_NS = 10_000_000_000
_CHUNK_INTERVAL_NS = 7_000_000_000
_REHEARSAL_INTERVAL_NS, _REHEARSALS = 300_000_000, 5
_BACKLOG = 4000
"""With this many samples waiting, a chunk is due earlier, so that little is left for the exit."""
_DISCARD_INTERVAL_NS = 2_000_000_000
_LOCK = "/proc/self/fd/3"
_LIMITS = ("AS", "CPU", "DATA", "FSIZE", "NOFILE")


def serve(folder: str) -> None:
    """Every signal stays blocked, as it was in the collector that started this process."""
    for limit in (getattr(resource, f"RLIMIT_{name}") for name in _LIMITS):
        with suppress(OSError, ValueError):
            resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)
    with suppress(OSError), open("/proc/self/comm", "wb") as name:
        name.write(b"profcore-reader")
    top = os.path.dirname(folder)
    with suppress(OSError):  # systemd-tmpfiles leaves a locked directory alone.
        fcntl.flock(os.open(top, os.O_RDONLY | os.O_DIRECTORY), fcntl.LOCK_SH | fcntl.LOCK_NB)
    path = folder if os.access(folder, os.R_OK) else _LOCK
    tree = Tree(SpoolDirectory(path, top, keeps_open=True))
    gc.freeze()
    gc.set_threshold(100_000)
    if tree.first:
        with tree.mapped(tree.first.name) as first:
            _Service(tree, first).run()
            first.reader_pid = 0
    os._exit(0)


class _Service:
    """A round reads all spools. Between rounds it only looks whether one is needed."""

    def __init__(self, tree: Tree, first: Any) -> None:
        self._tree, self._first = tree, first
        self._reader = Reader(tree, is_in_program=False)
        self._answers: dict[str, memoryview] = {}
        """What is left of each answer that takes more than one trip."""
        self._is_over = False
        self._round_ns = self._advanced_ns = self._discarded_ns = real.monotonic_ns()
        self._next_round_ns = self._requested_ns = 0
        self._rehearsals, self._rehearsed_ns = 0, self._round_ns
        self._chunk_ns = 0
        """Up to when the next round writes a chunk, or 0. Collectors have been asked for that."""
        self._seen: tuple[int, list[str]] | None = None
        """The bell and the folder's files before the last round."""
        self._watched: list[Spool] = []
        self._request = ffi.new("char[]", len(first.request))

    def run(self) -> None:
        while True:
            bell, now = self._first.reader_bell, real.monotonic_ns()
            self._first.reader_rounds += 1
            seen, before = (bell, self._tree.directory.names("")), self._seen
            is_stirring, self._seen = seen != before or self._has_lost_one(), seen
            if (is_stirring or now >= self._due_ns()) and not self._do_round(now, is_stirring):
                return
            if not self._reader.deliveries.streams:
                self._advanced_ns = now
            elif now - self._advanced_ns > _CHUNK_INTERVAL_NS:
                self._plan_chunk(now)
            if self._requested_ns < (edge_ns := self._reader.deliveries.next_edge_ns()) <= now:
                self._tree.request_samples(now)  # They are written by the time that they are due.
                self._requested_ns = edge_ns
            is_soon = self._due_ns() - now < _QUIET_POLL_NS
            lib.pc_mailbox_listen(self._first, bell, _POLL_NS if is_soon else _QUIET_POLL_NS)

    def _has_lost_one(self) -> bool:
        directory = self._tree.directory
        return not all(directory.is_alive(spool.name, spool.page) for spool in self._watched)

    def _due_ns(self) -> int:
        deliveries = self._reader.deliveries
        due_ns = min(self._next_round_ns, deliveries.next_edge_ns() + HANDLER_PATIENCE_NS)
        is_only_continuous = deliveries.continuous and not deliveries.streams
        if self._first.last_sample_ns > self._round_ns and not is_only_continuous:
            interval_ns = _REHEARSAL_INTERVAL_NS if self._rehearses() else _ROUND_INTERVAL_NS
            return min(due_ns, self._round_ns + interval_ns)
        return due_ns

    def _rehearses(self) -> bool:
        return self._rehearsals < _REHEARSALS and bool(self._reader.deliveries.streams)

    def _plan_chunk(self, now: int) -> None:
        """To wait for the collectors would cost more than the chunk."""
        if not self._chunk_ns:
            self._tree.request_samples(now)
            self._chunk_ns, self._next_round_ns = now, now + _SOON_NS

    def _do_round(self, now: int, is_stirring: bool) -> bool:
        """False when the reader's work is done."""
        reader, spools = self._reader, self._tree.spools.values()
        reader.catch_up()
        reader.surroundings.enter_folder()
        for spool in list(spools):
            if spool.alive and spool.page.is_asking:
                self._serve(spool.name)
        if self._is_over:
            return False
        reader.deliveries.finish_ended()
        if not reader.is_needed():
            remove_if_unneeded(self._tree.directory)
            return False
        self._keep_up(now)
        os.chdir("/")  # To stay would keep the program's disk busy.
        self._round_ns = now
        self._plan_round(now, is_stirring)
        return True

    def _plan_round(self, now: int, is_stirring: bool) -> None:
        tree, deliveries = self._tree, self._reader.deliveries
        spools, orders = tree.spools.values(), deliveries.due()
        owners = {tree.programs(order.owner)[-1] for order in orders}
        # Nothing shows when an heir leaves a window, or when the wait for an exec is over.
        is_unsettled = any(
            o.is_sequel or not tree.is_present(tree.programs(o.owner)[-1])
            for o in orders
            if not (o.plan and o.is_sequel)  # Such a daemon may stay for months.
        )
        self._watched = [
            spool
            for spool in spools
            if spool.alive
            if spool in owners
            or spool.page.wants_reader
            or spool.page.inherited_ns
            or (is_unsettled and spool.page.is_heir)
        ]
        halves = len(cuts(spools, self._advanced_ns, now, _BACKLOG // 2))
        if is_stirring or halves or self._chunk_ns:  # A new file may not have been whole.
            self._next_round_ns = now + _SOON_NS
        else:
            self._next_round_ns = now + (_ROUND_INTERVAL_NS if is_unsettled else _QUIET_INTERVAL_NS)
        if halves > 1 and deliveries.streams:
            self._plan_chunk(now)

    def _keep_up(self, now: int) -> None:
        self._reader.deliveries.deliver_intervals(now)
        if self._chunk_ns and now - self._chunk_ns >= _SOON_NS:
            self._reader.deliveries.advance(self._chunk_ns)
            self._advanced_ns, self._chunk_ns = self._chunk_ns, 0
        elif self._rehearses() and now - self._rehearsed_ns >= _REHEARSAL_INTERVAL_NS:
            self._reader.deliveries.rehearse(self._rehearsed_ns if self._rehearsals else 0, now)
            self._rehearsals, self._rehearsed_ns = self._rehearsals + 1, now
        if now - self._discarded_ns > _DISCARD_INTERVAL_NS:
            self._reader.discard(now)
            self._discarded_ns = now
            spools = self._tree.spools.values()
            for name in self._answers.keys() - {s.name for s in spools if s.alive}:
                del self._answers[name]

    def _serve(self, name: str) -> None:
        """An answer begins with a byte that says whether more of it follows."""
        with suppress(OSError), self._tree.mapped(name) as page:
            size = ffi.new("uint32_t *")
            while True:
                bell = self._first.reader_bell
                if number := lib.pc_mailbox_take(page, self._request, size):
                    if size[0]:
                        self._answers[name] = self._answer(
                            name, ffi.buffer(self._request, size[0])[:]
                        )
                    rest = self._answers.pop(name, memoryview(b""))
                    room = len(page.answer) - 1
                    if len(rest) > room:
                        self._answers[name] = rest[room:]
                    piece = bytes([name in self._answers]) + rest[:room]
                    bell = self._first.reader_bell
                    lib.pc_mailbox_answer(page, number, piece, len(piece))
                if not number or name not in self._answers:
                    return
                lib.pc_mailbox_listen(self._first, bell, _POLL_NS)

    def _answer(self, name: str, request: bytes) -> memoryview:
        self._reader.catch_up()  # All that the process did before it asked is there by now.
        try:
            answer = self._reader.answer(name, literal_eval(request.decode()))
        except (ValueError, SyntaxError) as error:
            answer = {"error": repr(error)}
        if answer.get("is_last"):
            self._is_over, self._first.reader_pid = True, 0
        return memoryview(marshal.dumps(answer))


class InProgram:
    """For a process that can start no reader. It keeps only names between two requests."""

    def __init__(self, directory: SpoolDirectory) -> None:
        self._tree = Tree(directory)
        self._reader = Reader(self._tree, is_in_program=True)

    def read(self, request: dict[str, Any]) -> Answer:
        """For one that is not part of the tree, and so leaves its orders alone."""
        self._tree.refresh()
        return self._reader.answer("", request)

    def answer(self, name: str, request: dict[str, Any]) -> Answer | None:
        """None while another process does the reader's work."""
        with ExitStack() as stack:
            lock = os.open(self._tree.directory.path, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, lock)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # A fork may hold a copy.
            except BlockingIOError:
                return None
            except OSError:
                pass  # The file system has no such locks.
            stack.callback(self._reader.deliveries.close)
            self._reader.catch_up()
            answer = self._reader.answer(name, dict(request))
            if request["kind"] != "finish":
                self._reader.discard(real.monotonic_ns())
            return answer
