"""Reads one process's spool, a little further each time. Damage is skipped and counted."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator
from operator import attrgetter

from profcore.spool import facts, layout, records
from profcore.spool.contents import Contents
from profcore.spool.directory import SpoolDirectory
from profcore.spool.page import Page
from profcore.spool.records import (
    Bytecode,
    Eviction,
    Module,
    Notice,
    RawSample,
    SpooledWindow,
    Thread,
    parse_window,
)

__all__ = ["Bytecode", "Module", "Notice", "RawSample", "Spool", "SpooledWindow", "parse_window"]

_READ_SIZE = 16 << 20
_NEVER = 1 << 62
_MOST_MARKS = 64
_MOST_PROBED = 8


class _Segment:
    """What stays in memory of one file."""

    def __init__(self, spool_name: str, number: int) -> None:
        self.name = f"{spool_name}.{number}"
        self.number = number
        self.position = self.samples = 0
        self.opened_ns = 0
        self.is_closed = False
        self.start_ns, self.end_ns = _NEVER, 0
        """The span of its samples, and of the times at which it was written."""
        self.held: set[facts.Key] = set()
        self.mark_times, self.mark_positions = array("q"), array("q")
        """The latest sample's time at some places in the file."""

    def extend(self, start_ns: int, end_ns: int) -> None:
        self.start_ns, self.end_ns = min(self.start_ns, start_ns), max(self.end_ns, end_ns)

    def thin_marks(self) -> None:
        step = len(self.mark_times) // _MOST_MARKS + 1
        self.mark_times = self.mark_times[::-step][::-1]
        self.mark_positions = self.mark_positions[::-step][::-1]


class Spool:
    """Windows, notices and metadata are kept for all segments. Nodes, frames, codes, modules,
    threads and tasks are those of the segments that the last call of `samples` touched."""

    def __init__(self, directory: SpoolDirectory, name: str, first_page: Page) -> None:
        self.directory = directory
        self.name = name
        self.page = first_page
        self.alive = True
        self._facts = light = facts.Facts()
        self.windows, self.metadata = light.windows, light.metadata
        self.notices, self.own_cpu = light.notices, light.own_cpu
        self.listed, self.sampled_modules = light.listed, light.sampled_modules
        self.routes, self.rss, self.heap_notices = light.routes, light.rss, light.heap_notices
        self.evictions: list[Eviction] = []
        self._segments: list[_Segment] = []
        self._newest: _Segment | None = None
        self._evicted_number = self._latest_ns = 0
        self._missing: list[tuple[int, int]] = []  # The spans of the segments that are gone.
        self._damage: dict[tuple[int, int], list[int]] = {}  # By segment and offset: its span.
        self._unended_damage: list[list[int]] = []
        self.release()

    def release(self) -> None:
        """Frees the samples and definitions that were last read."""
        self._contents = heavy = Contents()
        self.nodes, self.frames, self.modules = heavy.nodes, heavy.frames, heavy.modules
        self.codes, self.bytecodes, self.threads = heavy.codes, heavy.bytecodes, heavy.threads
        self.task_names, self.outer_scopes = heavy.task_names, heavy.outer_scopes
        self.labels = heavy.labels

    @property
    def standing_windows(self) -> dict[int, SpooledWindow]:
        """By its serial, the latest record of each window that has one in the newest segment."""
        newest = next((segment for segment in reversed(self._segments) if segment.position), None)
        held = newest.held if newest else ()
        return {key: self.windows[key] for key in held if isinstance(key, int)}

    @property
    def drops(self) -> list[Notice]:
        """A count may be told several times as it grows, and in the page before any record."""
        since_ns, until_ns, value = self.page.dropped
        unwritten = [Notice(since_ns, until_ns, layout.DROPPED, value)] if value else []
        told = sorted(self._facts.dropped + unwritten, key=attrgetter("since_ns", "value"))
        return list({drop.since_ns: drop for drop in told}.values())

    @property
    def damaged(self) -> int:
        return len(self._damage)

    def damaged_spans(self) -> Iterator[tuple[int, int]]:
        """For each damaged record, the times between which it was written."""
        return ((start_ns, end_ns) for start_ns, end_ns in self._damage.values())

    def update(self) -> None:
        """Reads what has been appended."""
        if not self.alive:
            return
        # Asked first: what a dead process wrote is all there by now.
        self.alive = self.directory.is_alive(self.name, self.page)
        self.page = self.directory.page(self.name) or self.page
        if self._newest:
            self._read(self._newest)
        for number in self._new_numbers():
            self._begin(_Segment(self.name, number))
        if not self.alive:
            self._note_gap(self.page.segment + 1, self.page.written_ns)
        while self._segments and self._segments[0].number <= self._evicted_number:
            self._forget(self._segments.pop(0))

    def _new_numbers(self) -> list[int]:
        known, newest = self._newest.number if self._newest else 0, self.page.segment
        if self.alive and newest - known <= _MOST_PROBED:
            return list(range(known + 1, newest + 1))
        endings = (name.removeprefix(f"{self.name}.") for name in self.directory.names(""))
        numbers = (int(ending) for ending in endings if ending.isascii() and ending.isdigit())
        # The page names a segment once it has all that it repeats.
        return sorted(n for n in numbers if n > known and (n <= newest or not self.alive))

    def _exists(self, segment: _Segment) -> bool:
        return bool(self.directory.read(segment.name, 0, 1))

    def _begin(self, segment: _Segment) -> None:
        self._read(segment)
        if not segment.position:
            return
        self._note_gap(segment.number, segment.opened_ns)
        if self._newest:
            self._newest.thin_marks()
        self._segments.append(segment)
        self._newest = segment

    def _note_gap(self, number: int, until_ns: int) -> None:
        """Of what was deleted unread between the last known segment and the one of this number."""
        last = self._newest
        is_cut = last and not last.is_closed and not self._exists(last)
        if is_cut or number > (last.number if last else 0) + 1:
            since_ns = last.end_ns - self.page.reach_ns if last else 0
            self._note_missing(since_ns, until_ns)

    def _note_missing(self, start_ns: int, end_ns: int) -> None:
        touching = [(a, b) for a, b in self._missing if a <= end_ns and b >= start_ns]
        starts, ends = zip((start_ns, end_ns), *touching, strict=True)
        self._missing = [*set(self._missing).difference(touching), (min(starts), max(ends))]

    def _is_finished(self, segment: _Segment) -> bool:
        return not self.alive or segment.number < self.page.segment

    def _read(self, segment: _Segment) -> None:
        size, is_finished = _READ_SIZE, self._is_finished(segment)
        while True:
            start = segment.position
            data = self.directory.read(segment.name, start, size)
            for kind, payload, end in records.split(data, len(data) < size and is_finished):
                segment.position = start + end
                try:
                    self._take(segment, kind, payload)
                except records.NONSENSE:
                    span = self._damage[segment.number, start + end] = [self._latest_ns, _NEVER]
                    self._unended_damage.append(span)
            if len(data) < size:
                break
            size = _READ_SIZE if segment.position > start else 2 * size
        if not segment.is_closed and segment.number >= self.page.segment:
            segment.extend(self.page.written_ns, self.page.written_ns)

    def _take(self, segment: _Segment, kind: int, payload: bytes) -> None:
        if kind in records.ROWS:
            self._index(segment, kind, payload)
        elif kind in facts.KINDS:
            self._facts.take(kind, payload, segment.held)
            if kind == layout.NOTICE:
                since_ns, time_ns, notice, _ = layout.NOTICE_BODY.unpack_from(payload)
                # A drop is told only when there is room again.
                time_ns = since_ns if notice in layout.TOLD_AHEAD else time_ns
                segment.extend(since_ns if notice == layout.DROPPED else time_ns, time_ns)
        elif kind == layout.OPENING:
            time_ns = layout.OPENING_BODY.unpack(payload)[0]
            segment.opened_ns, segment.is_closed = segment.opened_ns or time_ns, False
            segment.extend(time_ns, time_ns)
        elif kind == layout.CLOSING:
            (time_ns,) = layout.CLOSING_BODY.unpack(payload)
            segment.is_closed = True
            segment.extend(time_ns, time_ns)
        elif kind == layout.EVICTIONS:
            evictions = list(map(Eviction._make, layout.EVICTION.iter_unpack(payload)))
            self._take_evictions(evictions)
        elif kind == records.DAMAGE:
            raise ValueError("no record")

    def _take_evictions(self, evictions: list[Eviction]) -> None:
        number = max(eviction.segment for eviction in evictions)
        if number > self._evicted_number:
            self._evicted_number = number
            until_ns = max(eviction.until_ns for eviction in evictions)
            unexplained = [e for e in self.evictions if not e.segment and e.since_ns > until_ns]
            self.evictions = [e for e in evictions if e.samples > 0] + unexplained

    def _index(self, segment: _Segment, kind: int, payload: bytes) -> None:
        earliest_ns, latest_ns = records.span_of_rows(kind, payload)
        segment.extend(earliest_ns, latest_ns)
        segment.samples += len(payload) // records.ROWS[kind].size
        self._latest_ns = max(self._latest_ns, latest_ns)
        segment.mark_times.append(self._latest_ns)
        segment.mark_positions.append(segment.position)
        while self._unended_damage:
            self._unended_damage.pop()[1] = self._latest_ns

    def _forget(self, segment: _Segment) -> None:
        self._note_missing(segment.start_ns, segment.end_ns)
        self._facts.release(segment.held)
        segment.held = set()
        self._damage = {key: span for key, span in self._damage.items() if key[0] != segment.number}
        if segment.number in self._contents.positions:
            self.release()

    def discard(self, is_needed: Callable[[int, int], bool]) -> list[str]:
        """Forgets the finished segments whose spans are not needed, and returns their names."""
        self.evictions = [e for e in self.evictions if e.segment or is_needed(*e[:2])]
        kept, gone = [], []
        for segment in self._segments:
            stays = is_needed(segment.start_ns, segment.end_ns)
            if segment is self._newest and not stays:
                # It alone tells a later reader what was evicted.
                stays = self.alive or any(is_needed(*e[:2]) for e in self.evictions if e.segment)
            if stays:
                kept.append(segment)
            else:
                gone.append(segment.name)
                self._forget(segment)
        self._segments = kept
        return gone

    def _missing_spans(self) -> list[tuple[int, int]]:
        """A segment that is still being written counts for as long as it cannot be read."""
        if not self._lacks_open_segment():
            return self._missing
        since_ns = self._newest.end_ns if self._newest else 0
        return [*self._missing, (since_ns, self.page.written_ns)]

    def _lacks_open_segment(self) -> bool:
        return self.alive and self.page.segment > (self._newest.number if self._newest else 0)

    def was_cleaned(self) -> bool:
        """Whether files are gone that no reader would delete."""
        return self._lacks_open_segment() or not self.directory.holds(self.name)

    def deleted_spans(self) -> list[tuple[int, int]]:
        """Those of the segments that were deleted by other than their collector."""
        evicted_ns = max((eviction.until_ns for eviction in self.evictions), default=0)
        return [(max(a, evicted_ns), b) for a, b in self._missing_spans() if b > evicted_ns]

    def has_all(self, start_ns: int, end_ns: int) -> bool:
        """False if a segment that touched the span is gone, for whatever reason."""
        is_missing = any(a <= end_ns and b >= start_ns for a, b in self._missing_spans())
        return not is_missing and all(map(self._exists, self._touching(start_ns, end_ns)))

    def _touching(self, start_ns: int, end_ns: int) -> list[_Segment]:
        first = bisect_left(self._segments, start_ns, key=attrgetter("end_ns"))
        return [segment for segment in self._segments[first:] if segment.start_ns <= end_ns]

    def marks(self, start_ns: int, end_ns: int) -> Iterator[tuple[int, int]]:
        """Times in the span, each with the bytes that were written since the one before."""
        for segment in self._touching(start_ns, end_ns):
            times, positions = segment.mark_times, segment.mark_positions
            for index in range(bisect_left(times, start_ns), bisect_left(times, end_ns)):
                yield times[index], positions[index] - (positions[index - 1] if index else 0)

    def has_samples_since(self, time_ns: int) -> bool:
        return self._latest_ns >= time_ns

    def samples(self, start_ns: int, end_ns: int, reach_ns: int) -> Iterator[RawSample]:
        """At least the samples that touch the span, if none was written `reach_ns` after it."""
        wanted = self._touching(start_ns, end_ns)
        loaded = self._contents.positions
        # Only the last of the loaded segments can be continued, and only later ones added.
        behind = next((s.number for s in wanted if loaded.get(s.number) != s.position), _NEVER)
        if wanted and loaded and (wanted[0].number != min(loaded) or behind < max(loaded)):
            self.release()
        for segment in wanted:
            self._load(segment)
        return self._contents.batches[layout.SAMPLES].rows(start_ns, end_ns, reach_ns)

    def blocks(self, start_ns: int, end_ns: int) -> Iterator[records.RawBlock]:
        """As `samples`, and after a call of that for the same span."""
        return self._contents.batches[layout.BLOCKS].rows(start_ns, end_ns, _NEVER)

    def frees(self, start_ns: int, end_ns: int) -> Iterator[tuple[int, int]]:
        """Likewise. Each is its time, and that of its block's first sample."""
        return self._contents.batches[layout.FREES].rows(start_ns, end_ns, _NEVER)

    def _load(self, segment: _Segment) -> None:
        start = self._contents.positions.get(segment.number, 0)
        size = segment.position - start
        data = self.directory.read(segment.name, start, size) if size else b""
        self._contents.positions[segment.number] = segment.position
        if len(data) < size:
            self._note_vanished(segment, start + len(data))
        for kind, payload, end in records.split(data, True):
            try:
                self._contents.take(kind, payload)
            except records.NONSENSE:
                kind = records.DAMAGE
            if kind == records.DAMAGE:
                span = [segment.start_ns, segment.end_ns]
                self._damage.setdefault((segment.number, start + end), span)

    def _note_vanished(self, segment: _Segment, position: int) -> None:
        """It was deleted since the last update, and is lost from that position on."""
        read = bisect_left(segment.mark_positions, position + 1)
        since_ns = segment.mark_times[read - 1] if read else segment.start_ns
        count = segment.samples * (segment.position - position) // segment.position
        others = [e for e in self.evictions if e.segment or e.until_ns != segment.end_ns]
        self.evictions = [*others, Eviction(since_ns, segment.end_ns, count, 0)]

    def thread_name(self, thread: Thread) -> str:
        """Python's last name for it, or else the kernel's. A thread id can have several lives."""
        name = None
        for time_ns, ending, python_name in self._facts.python_names.get(thread.tid, ()):
            name = python_name
            if ending and time_ns >= thread.since_ns:
                break
            if ending:
                name = None
        return thread.name if name is None else name
