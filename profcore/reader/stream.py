"""One order's profile, from its first chunk to the finished file."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from attrs import asdict, define

from profcore.analyze import causes, losses
from profcore.analyze.diagnostics import Diagnostics
from profcore.analyze.run import Chosen, Run
from profcore.errors import ProfcoreError
from profcore.formats.atomic import WRITER, put_in_place, remove_temporary_files, write_file
from profcore.formats.profcore.chunks import END, HEADER, ChunkWriter
from profcore.formats.profcore.file import from_bytes
from profcore.formats.save import render, save
from profcore.model.tables import Tables
from profcore.options import outputs
from profcore.options.format_names import format_of
from profcore.reader import destination
from profcore.reader.orders import Order
from profcore.reader.partial import Partial, regular_target
from profcore.reader.parts import Part, Parts
from profcore.spool import layout, page
from profcore.spool.file import Spool, SpooledWindow

_MODE = 0o666
_ALWAYS = 1 << 62
_NO_VERSION = 0, 0


@define
class _Note:
    """What each chunk tells of all up to itself."""

    until_ns: int
    weight_ns: int = 0
    has_windows: bool = False
    is_private: bool = False
    accounts: Sequence[Sequence[int]] = ()


class Stream:
    def __init__(self, order: Order, run: Run) -> None:
        self.order = order
        self._run = run
        self._partial: Partial | None = None
        self._note = _Note(order.since_ns)
        if resumed := order.partial and Partial.resume(order.partial):
            self._partial, note = resumed
            self._note = _Note(**note) if note else self._note
        if self.was_put:
            self._note.until_ns = order.put_ns
        elif not self._partial:
            is_all_there = all(s.has_all(order.since_ns, _ALWAYS) for s in run.subtree(order.owner))
            order.lost_partial = None if is_all_there else order.partial or order.lost_partial
        self.was_long = bool(self._partial)
        """Whether it had chunks before its end, whose segments may be gone."""
        self._parts = self._new_parts()
        self._last: list[bytes] = []
        """Final chunks for which the disk had no room."""
        self._reported: set[tuple[int, str]] = set()
        """The latest chunk's diagnostics: the id of each one's process, and its message."""

    def restart(self, since_ns: int) -> None:
        """Before its first chunk: leaves out the time up to `since_ns`."""
        self._note.until_ns = self.order.since_ns = since_ns
        self._parts = self._new_parts()

    def _new_parts(self) -> Parts:
        note = self._note
        return Parts(self._run, note.until_ns, note.accounts, is_whole_run=self.order.is_run)

    @property
    def until_ns(self) -> int:
        return self._note.until_ns

    @property
    def has_windows(self) -> bool:
        return self._note.has_windows

    @property
    def weight_ns(self) -> int:
        return self._note.weight_ns

    @property
    def was_put(self) -> bool:
        """By a reader that died before it could say so."""
        order = self.order
        if order.is_sequel and order.target == order.path and not self.can_extend_file():
            return order.version != _NO_VERSION
        return bool(order.target and order.partial and not self._partial)

    def _windows(self) -> Chosen:
        """Those that no chunk has to their ends."""
        order, spools = self.order, self._run.subtree(self.order.owner)
        windows = self._run.windows(spools, order.since_ns, self._parts.done)
        return [(spool, w) for spool, w in windows if order.covers(w)]

    def has_later_heirs(self) -> bool:
        """Whether one has recorded after the last chunk, even if it has ended by now."""
        return any(
            w.flags & layout.INHERITED and w.end_ns > self.until_ns for _, w in self._windows()
        )

    def advance(self, until_ns: int, late: Collection[str] = (), *, is_last: bool = False) -> None:
        """If it raises, the next call does what this one has not."""
        try:
            for part in self._parts.make(self.order.owner, self._windows(), until_ns, late):
                self._add(part, is_last)
        except BaseException:
            self._parts = self._new_parts()
            raise
        self._note.until_ns = self._parts.until_ns

    def rehearse(self, since_ns: int, until_ns: int) -> None:
        """Names those samples only so that their libraries and source files have been read."""
        parts = Parts(self._run, max(since_ns, self.until_ns), is_whole_run=False)
        for _ in parts.make(self.order.owner, self._windows(), until_ns, ()):
            pass

    def report_gaps(self) -> None:
        """At its end: the losses that none of its chunks could show."""
        diagnostics = Diagnostics()
        if path := self.order.lost_partial:
            diagnostics.add(causes.PARTIAL_LOST.saying(path=path))
        for spool in self._with_unwritten_windows():
            cause = losses.failed_write(spool.page.write_errno)
            if (spool.page.process_id, cause.message) not in self._reported:
                diagnostics.add(cause)
        if found := diagnostics.finish():
            self._note.has_windows = True
            chunk = ChunkWriter().chunk(Tables(diagnostics=found), asdict(self._note))
            self._append(chunk, self._note.is_private, True)
            self._parts = self._new_parts()

    def _with_unwritten_windows(self) -> list[Spool]:
        """Those whose windows' very records may be waiting for room on the disk."""
        order, spools = self.order, self._run.subtree(self.order.owner)
        if order.is_sequel or (self.has_windows and not order.is_run):
            return []
        owners = [s for s in spools if s.page.role & page.SAVES] if order.is_run else spools[:1]
        return [spool for spool in owners if spool.page.write_errno]

    def sync(self) -> None:
        """Called as it goes, so that its end need not wait for the disk."""
        if self._partial:
            self.was_long = True
            os.fdatasync(self._partial.descriptor)

    def _add(self, part: Part, is_last: bool) -> None:
        tables, before = part.tables, self._note
        if any(d.code == causes.ANALYSIS_FAILED for d in tables.diagnostics):
            self.order.kept = (self.order.kept or (before.until_ns,))[0], part.until_ns
            self.order.store(self._run.directory)
        is_private = before.is_private or bool(tables.private_sources)
        weight_ns = before.weight_ns + sum(tables.samples.weight)
        note = _Note(part.until_ns, weight_ns, True, is_private, part.accounts)
        self._append(part.chunk(asdict(note)), is_private, is_last)
        self._note = note
        self._reported = {(d.process.id, d.message) for d in tables.diagnostics if d.process}

    def _append(self, chunks: bytes, is_private: bool, is_last: bool) -> None:
        try:
            if not self._last:
                partial = self._partial = self._partial or self._create()
                if is_private:
                    partial.make_private()
                partial.append(chunks, is_last=is_last)
                return
        except OSError:
            if not is_last:
                raise
        self._last.append(chunks)

    def _create(self) -> Partial:
        """The order has its name first, or a reader that dies now would leave a stray file."""
        order = self.order
        if target := not order.is_foreign and regular_target(order.path):
            with suppress(OSError):
                return Partial.create(target, _MODE & ~order.umask, self._name_partial)
        try:
            path = f"{self._run.directory.path}/{order.group}"
            return Partial.create(path, 0o600, self._name_partial)
        except OSError:
            self._name_partial(None)
            raise

    def _name_partial(self, path: str | None) -> None:
        self.order.partial = path
        self.order.store(self._run.directory)

    def absorb(self, other: Stream) -> None:
        """Takes the chunks of a descendant's run, which end where this one's begin."""
        is_private = self._note.is_private or other._note.is_private
        for piece in other._chunks():
            self._append(piece, is_private, True)
        self._note.weight_ns += other.weight_ns
        self._note.has_windows |= other.has_windows
        self._note.is_private = is_private
        self.was_long |= other.was_long
        self._parts = self._new_parts()

    def _chunks(self) -> Iterator[bytes]:
        return chain(self._partial.chunks() if self._partial else (), self._last)

    def _pieces(self, earlier: Iterable[bytes] = ()) -> Iterator[bytes]:
        empty = [] if self.has_windows else [ChunkWriter().chunk(Tables())]
        return chain([HEADER], earlier, self._chunks(), empty, [END])

    def content(self) -> bytes:
        """As a whole file."""
        return b"".join(self._pieces())

    def content_for(self, spool: Spool, window: SpooledWindow, late: Collection[str]) -> bytes:
        """With the rest of one window. The stream stays put, as samples may be on their way."""
        since_ns = min(self.until_ns, window.end_ns)
        parts = Parts(self._run, since_ns, self._note.accounts, is_whole_run=False)
        rest = parts.make(spool.name, [(spool, window)], window.end_ns, late)
        return b"".join((HEADER, *self._chunks(), *(part.chunk(None) for part in rest), END))

    def can_extend_file(self) -> bool:
        """For a sequel: whether the earlier part is still there, in a form that takes chunks."""
        path = self.order.path
        return format_of(path) == "profcore" and outputs.version_of(path) == self.order.version

    def put(self, amend: Callable[[Tables], Tables] | None = None) -> str:
        """Returns the path that it got."""
        order = self.order
        if order.kept and not self.weight_ns:
            raise ProfcoreError("its samples could not be analysed")
        is_plain = format_of(order.path) == "profcore"
        if order.is_sequel and not self.can_extend_file():
            order.version = _NO_VERSION  # It cannot take the earlier part's place.

        def write(path: str) -> None:
            partial, is_private = self._partial, self._note.is_private
            if amend or not is_plain:
                tables = from_bytes(self.content())
                save(amend(tables) if amend else tables, path)
            elif order.is_sequel and path == order.path and self.can_extend_file():
                if not (earlier := Partial.resume(regular_target(path) or path)):
                    raise ProfcoreError(f"{path} cannot be added to")
                try:
                    write_file(path, self._pieces(earlier[0].chunks()), private=is_private)
                finally:
                    earlier[0].close(remove=False)
            elif partial and self._is_whole_beside(partial, target := regular_target(path) or path):
                partial.seal()
                put_in_place(
                    partial.descriptor,
                    partial.path,
                    target,
                    _MODE & ~order.umask,
                    private=is_private,
                )
            else:
                write_file(path, self._pieces(), private=is_private)

        if order.target and order.writer != WRITER:
            remove_temporary_files(regular_target(order.target) or order.target, order.writer)
        order.writer, order.put_ns = WRITER, self.until_ns
        return destination.put(order, write, lambda: order.store(self._run.directory))

    def put_as(self, uid: int, gid: int) -> str:
        """As `put`. Nothing may be imported meanwhile, as that user may be unable to."""
        order, tables = self.order, from_bytes(self.content())
        data = list(render(tables, order.path, format_of(order.path)))
        if order.is_sequel:
            order.version = _NO_VERSION
        is_private = self._note.is_private
        with destination.acting_as(uid, gid):
            return destination.put(
                order, lambda path: write_file(path, data, private=is_private), lambda: None
            )

    def _is_whole_beside(self, partial: Partial, target: str) -> bool:
        is_beside = os.path.dirname(partial.path) == os.path.dirname(target)
        return is_beside and partial.is_in_place() and self.has_windows and not self._last

    def rescue(self) -> str | None:
        """After a failure: the file that holds its chunks, which is in the spool if need be."""
        if self._partial and not self._partial.is_in_place():
            with suppress(OSError):
                path = f"{self._run.directory.path}/{self.order.group}.profcore"
                write_file(path, self._pieces())
                return path
            return None
        return self._partial.path if self._partial and self._partial.size else None

    def close(self, *, remove: bool) -> None:
        if self._partial:
            self._partial.close(remove=remove)
            self._partial = None
