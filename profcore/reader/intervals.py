"""A continuous recording: takes one interval after the other to its file and its servers.

The order has how far that has got. A file's name follows from that, so a reader that takes over
writes the same file again, if need be, and pushes nothing twice.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from attrs import evolve

from profcore.analyze import causes
from profcore.analyze.causes import Cause
from profcore.analyze.run import Chosen, Run
from profcore.errors import reason
from profcore.formats.atomic import WRITER, remove_temporary_files
from profcore.formats.profcore.chunks import END, HEADER, ChunkWriter
from profcore.formats.profcore.intervals import file_name
from profcore.model.heap import heap_of
from profcore.model.sources import SourceJoiner
from profcore.model.tables import Tables
from profcore.model.times import clipped_windows, end_of, shifted
from profcore.model.values import Diagnostic, Library, joined_libraries
from profcore.options import outputs, real
from profcore.options.servers import Secrets
from profcore.reader import destination
from profcore.reader.held import Held
from profcore.reader.orders import Order, Plan
from profcore.reader.parts import Part, Parts
from profcore.reader.rotation import Rotation
from profcore.spool import layout

if TYPE_CHECKING:
    from profcore.reader.push.servers import Servers

_STEP_NS = 50_000_000
"""The time of day and the monotonic clock drift alike, so a change of this much is a step."""
_ALWAYS = 1 << 62


class Intervals:
    def __init__(self, order: Order, run: Run, secrets: Secrets, *, is_own_process: bool) -> None:
        assert order.plan
        self.order, self._run, self._plan = order, run, Plan(**order.plan)
        self._is_own_process = is_own_process
        order.put_ns = order.put_ns or order.since_ns
        self._begin_parts()
        self._held, self._shift_ns = Held(is_late=bool(order.intervals)), 0
        self._service = outputs.as_file_name(self._plan.service)
        self._rotation = Rotation(order.path, self._service, self._plan.keep_bytes)
        self._servers: Servers | None = None
        if self._plan.servers and is_own_process:
            from profcore.reader.push import servers

            self._servers = servers.Servers(order, self._plan, secrets, self._rights)
        if order.path and order.writer not in ("", WRITER) and not order.is_foreign:
            remove_temporary_files(os.path.join(order.path, ""), order.writer)
        order.writer = WRITER
        self._reported = {name: count for name, (count, _) in order.losses.items()}

    def _begin_parts(self) -> None:
        self._parts = Parts(self._run, self.until_ns, is_whole_run=False)
        self._sources, self._sources_of = SourceJoiner(), object()

    def _rights(self) -> AbstractContextManager[object]:
        """Root does for another user only what that user could."""
        if not self.order.is_foreign or os.geteuid():
            return nullcontext()
        if not self.order.user:
            raise PermissionError("its process has another view of the files than the reader")
        return destination.acting_as(*self.order.user)

    @property
    def until_ns(self) -> int:
        return self.order.put_ns

    @property
    def edge_ns(self) -> int:
        """The end of the next interval."""
        return self.until_ns + self._plan.interval_ns

    def last_edge_ns(self, time_ns: int) -> int:
        return time_ns - (time_ns - self.until_ns) % self._plan.interval_ns

    def _windows(self) -> Chosen:
        """Its own, and those that the program has opened inside them."""
        order, run = self.order, self._run
        windows = run.windows(run.subtree(order.owner), self.until_ns, self._parts.done)
        return [(s, w) for s, w in windows if order.covers(w) or w.flags & layout.FOR_RUN]

    def advance(self, until_ns: int, late: Collection[str] = (), *, is_last: bool = False) -> None:
        """Delivers the intervals that have ended by then and, if `is_last`, the rest too."""
        if is_last:
            ends = (w.end_ns or _ALWAYS for _, w in self._windows() if self.order.covers(w))
            until_ns = min(until_ns, max(ends, default=0))
        while self.edge_ns <= until_ns or (is_last and self.until_ns < until_ns):
            end_ns = min(self.edge_ns, until_ns)
            self._deliver(end_ns, late if end_ns + self._plan.interval_ns > until_ns else ())

    def _epoch_ns(self) -> int:
        """For the next interval. A step of the clock counts from the first that begins after it."""
        epochs, now_ns = self.order.epochs, real.epoch_ns(time.CLOCK_MONOTONIC)
        if abs(now_ns - epochs[-1][1]) > _STEP_NS:
            epochs.append((real.monotonic_ns(), now_ns))
        while epochs[1:] and epochs[1][0] <= self.until_ns:
            del epochs[0]
        return epochs[0][1]

    def _deliver(self, end_ns: int, late: Collection[str]) -> None:
        order, epoch_ns = self.order, self._epoch_ns()
        parts: list[Tables] = []
        try:
            parts += self._make(end_ns, late, epoch_ns)
            if parts and order.path:
                self._save(parts, self.until_ns + epoch_ns)
        except Exception as error:
            order.count_loss("", 1, reason(error))
            if not parts:
                self._held.lose_interval()
        order.put_ns, order.intervals = end_ns, order.intervals + 1
        if not parts:
            self._begin_parts()
        order.store(self._run.directory)
        if self._servers:
            self._servers.push(parts)
            order.store(self._run.directory)

    def _make(self, end_ns: int, late: Collection[str], epoch_ns: int) -> list[Tables]:
        """Each part stands alone, and has the times of its own span."""
        since_ns, made = self.until_ns, []
        spools = self._run.subtree(self.order.owner)
        recorded_ns = spools[0].page.epoch_ns
        shift_ns = epoch_ns - recorded_ns if abs(epoch_ns - recorded_ns) > _STEP_NS else 0
        libraries = joined_libraries(
            Library(module.path, module.build_id, (spool.page.pid,))
            for spool in spools
            for module in spool.sampled_modules.values()
        )
        for part in self._parts.make(self.order.owner, self._windows(), end_ns, late):
            tables = self._with_sources(part)
            windows = clipped_windows(tables, since_ns + recorded_ns, _ALWAYS)
            tables = self._held.add_to(evolve(tables, windows=windows, libraries=libraries))
            if shift_ns != self._shift_ns and heap_of(tables):
                step = Diagnostic(*causes.HELD_TWICE[:2], 1, causes.HELD_TWICE.message)
                tables = evolve(tables, diagnostics=(*tables.diagnostics, step))
            self._shift_ns = shift_ns
            made.append(shifted(tables, shift_ns))
            since_ns = part.until_ns
        return made

    def _with_sources(self, part: Part) -> Tables:
        """A part has the text of those lines alone that are new since its tables began."""
        tables = part.tables
        if tables.node_frame is not self._sources_of:
            self._sources, self._sources_of = SourceJoiner(), tables.node_frame
        for file, texts in tables.sources.items():
            self._sources.add(file, texts.items(), private=file in tables.private_sources)
        for file, lines in part.unproved.items():
            self._sources.doubt(file, lines)
        return self._sources.onto(tables)

    def _save(self, parts: list[Tables], start_ns: int) -> None:
        news = [Diagnostic(c.code, c.stage, count, c.message) for c, count in self._news()]
        parts = [evolve(parts[0], diagnostics=(*parts[0].diagnostics, *news)), *parts[1:]]
        pieces = [HEADER, *(ChunkWriter().chunk(tables) for tables in parts), END]
        starts = (window.start_ns for window in parts[0].windows)
        span = min(starts, default=start_ns), end_of(parts[-1])
        name = file_name(self._service, *span, self.order.group, self.order.intervals)
        if self._is_own_process:
            os.umask(self.order.umask)
        with self._rights():
            self._rotation.write(name, pieces, private=any(t.private_sources for t in parts))
        self._reported = {name: count for name, (count, _) in self.order.losses.items()}

    def _news(self) -> Iterator[tuple[Cause, int]]:
        """What has gone wrong since the last file."""
        for name, (count, why) in self.order.losses.items():
            if more := count - self._reported.get(name, 0):
                cause = causes.NOT_PUSHED if name else causes.NOT_SAVED
                yield cause.saying(server=name, reason=why), more
        yield from self._servers.labeller.take_folded() if self._servers else ()

    def count_losses(self) -> None:
        """So that `profcore ps` knows of them."""
        if self._servers and self._servers.count():
            self.order.store(self._run.directory)

    def finish(self, patience: float) -> list[str]:
        """After the last interval. The servers get that many seconds. Returns what to say."""
        order = self.order
        has_files = order.path and order.intervals > order.losses.get("", (0,))[0]
        lines = [f"saved {order.path}"] * bool(has_files)
        if self._servers:
            self._servers.finish(patience)
            # No file has counted these.
            lines += (cause.message for cause, _ in self._servers.labeller.take_folded())
        return lines + list(order.describe_losses())
