"""Streams a perf.data file, which may be unfinished, damaged or still growing."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from profcore.analyze.perf import records
from profcore.analyze.perf.records import HEADER, U64, Attr, Change, Sample

_FILE_HEADER = struct.Struct("=8s6Q48x")
_MAGIC = b"PERFILE2"
_DATA_SIZE_AT, _FEATURES_AT, _FEATURES_SIZE = 48, 72, 32
_SECTION = struct.Struct("=QQ")
_MIN_ATTR_SIZE = 96 + _SECTION.size
_LAST_RECORD_KIND = 127
_LAST_TIME = 2**62
_BLOCK_SIZE = 1 << 18
_CHANGES = (records.MMAP2, records.COMM, records.FORK)


class NotPerfData(Exception):
    """The file cannot be read at all. The message says why."""


class _Block(NamedTuple):
    """A run of whole records, and the span of the times of its samples."""

    offset: int
    size: int
    first_ns: int
    last_ns: int


class DataFile:
    """Indexes the file once, by time, so that reading a span costs only what the span holds."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.attrs: list[Attr] = []
        self.losses: list[tuple[int, int]] = []
        """When samples were lost, and how many."""
        self.damaged_records = 0
        self.unread_bytes = 0
        """What follows the last record that could be found."""
        self.is_finished = False
        """Whether perf completed the header, as it does when it ends in good order."""
        self._events: dict[int, int] = {}
        self._blocks: list[_Block] = []
        with open(path, "rb") as file:
            self._data_offset = self._position = self._read_attrs(file)

    def _read_attrs(self, file: BinaryIO) -> int:
        file_size = os.fstat(file.fileno()).st_size
        header = file.read(_FILE_HEADER.size)
        if len(header) < _FILE_HEADER.size or not header.startswith(_MAGIC):
            raise NotPerfData("it does not start with a perf.data header")
        _, header_size, attr_size, offset, size, data_offset, _ = _FILE_HEADER.unpack(header)
        if header_size < _FILE_HEADER.size:
            raise NotPerfData("it was written in pipe mode")
        if not _MIN_ATTR_SIZE <= attr_size <= size or max(offset + size, data_offset) > file_size:
            raise NotPerfData("its header is damaged")
        id_bytes_left = file_size
        for position in range(offset, offset + size - attr_size + 1, attr_size):
            file.seek(position)
            entry = file.read(attr_size)
            ids_offset, ids_size = _SECTION.unpack_from(entry, attr_size - _SECTION.size)
            id_bytes_left -= ids_size
            if id_bytes_left < 0 or ids_offset + ids_size > file_size or ids_size % U64.size:
                raise NotPerfData("its list of events is damaged")
            attr = Attr.decode(entry)
            if attr.is_readable:
                file.seek(ids_offset)
                ids = memoryview(file.read(ids_size)).cast("Q")
                self._events.update(dict.fromkeys(ids, len(self.attrs)))
            self.attrs.append(attr)
        if not self._events:
            raise NotPerfData("its samples do not say which event, thread and time they are of")
        return int(data_offset)

    def read_on(self) -> list[Change]:
        """Indexes what was written since the last call, and returns its changes in time order."""
        changes: list[Change] = []
        with open(self.path, "rb") as file:
            file.seek(_DATA_SIZE_AT)
            data_size = int.from_bytes(file.read(U64.size), "little")
            self.is_finished = data_size > 0
            file_size = os.fstat(file.fileno()).st_size
            end = self._data_offset + data_size if self.is_finished else file_size
            while self._position < min(end, file_size):
                file.seek(self._position)
                size = self._index(file.read(min(_BLOCK_SIZE, end - self._position)), changes)
                if not size:
                    break
                self._position += size
        self.unread_bytes = max(end - self._position, 0)
        # Each processor has a buffer of its own, so the file is not in time order.
        return sorted(changes, key=lambda change: change.time_ns)

    def _index(self, data: bytes, changes: list[Change]) -> int:
        """Returns how many bytes of `data` are whole records."""
        times = []
        used = 0
        for kind, misc, start, used in _records(data):
            try:
                if kind == records.SAMPLE:
                    times.append(records.SAMPLE_TIME.unpack_from(data, start)[0])
                elif kind in _CHANGES:
                    record = data[start:used]
                    change = records.decode_change(kind, misc, record, self._time_of(record))
                    if change is not None:
                        changes.append(change)
                elif kind == records.LOST:
                    record = data[start:used]
                    self.losses.append((self._time_of(record), U64.unpack_from(record, 16)[0]))
            except (struct.error, KeyError):
                self.damaged_records += 1
        if times:
            self._blocks.append(_Block(self._position, used, min(times), max(times)))
        return used

    def _time_of(self, record: bytes) -> int:
        (identifier,) = U64.unpack_from(record, len(record) - U64.size)
        # What perf makes up from /proc at its start belongs to no event.
        return self.attrs[self._events[identifier]].time_of(record) if identifier else 0

    def samples(self, start_ns: int = 0, end_ns: int = _LAST_TIME) -> Iterator[Sample | None]:
        """The indexed samples with `start_ns < time_ns <= end_ns`; `None` for a damaged one."""
        with open(self.path, "rb") as file:
            for block in self._blocks:
                if block.last_ns <= start_ns or block.first_ns > end_ns:
                    continue
                file.seek(block.offset)
                data = file.read(block.size)
                for kind, misc, start, end in _records(data):
                    if kind != records.SAMPLE:
                        continue
                    try:
                        if start_ns < records.SAMPLE_TIME.unpack_from(data, start)[0] <= end_ns:
                            event = self._events[U64.unpack_from(data, start + HEADER.size)[0]]
                            record = data[start:end]
                            yield records.decode_sample(record, misc, event, self.attrs[event])
                    except (struct.error, KeyError):
                        yield None

    def repair(self) -> None:
        """Completes the header that a killed perf left, so that `perf report` reads the file."""
        self.read_on()
        if not self.is_finished:
            with open(self.path, "r+b") as file:
                file.truncate(self._position)
                file.seek(_DATA_SIZE_AT)
                file.write(U64.pack(self._position - self._data_offset))
                file.seek(_FEATURES_AT)
                file.write(bytes(_FEATURES_SIZE))


def _records(data: bytes) -> Iterator[tuple[int, int, int, int]]:
    """The kind, misc bits, start and end of each record, up to one that is cut off or damaged."""
    start = 0
    while start + HEADER.size <= len(data):
        kind, misc, size = HEADER.unpack_from(data, start)
        if size < HEADER.size or start + size > len(data) or not 0 < kind <= _LAST_RECORD_KIND:
            return
        yield kind, misc, start, start + size
        start += size
