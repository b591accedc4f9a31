"""Streams a perf.data file, which may be unfinished, damaged or still growing."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from profcore.analyze.perf import records
from profcore.analyze.perf.records import HEADER, U64, Attr, Layout, Sample, SideBand

_FILE_HEADER = struct.Struct("=8s6Q48x")
_MAGIC = b"PERFILE2"
_DATA_SIZE_AT, _FEATURES_AT, _FEATURES_SIZE = 48, 72, 32
_SECTION = struct.Struct("=QQ")
_MIN_ATTR_SIZE = 96 + _SECTION.size
_LAST_RECORD_KIND = 127
_LARGEST = 2**62
_RECORD_MAX = 1 << 16
_BLOCK_SIZE = 1 << 18
_SIDE_BAND = (records.MMAP2, records.COMM, records.FORK, records.EXIT)


Read = Callable[[int, int], bytes]
"""Gives at most so many bytes from an offset."""


class NotPerfData(Exception):
    """The file cannot be read at all. The message says why."""


class _Block(NamedTuple):
    """Consecutive whole records, and the span of the times of its samples."""

    offset: int
    size: int
    first_ns: int
    last_ns: int


class DataFile:
    """Indexes the file once, by time, so that reading a span costs only what the span holds."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self.attrs: list[Attr] = []
        self.losses: list[tuple[int, int]] = []
        """When samples were lost, and how many."""
        self.damaged_records = 0
        self.is_finished = False
        """Whether perf completed the header, as it does when it ends in good order."""
        self.is_cut_short = False
        """Whether no records could be found in some of the bytes that should hold them."""
        self._events: dict[int, int] = {}
        self._layout: Layout
        self._blocks: list[_Block] = []
        self._data_offset = self._position = self._read_attrs()

    def _section(self, offset: int, size: int) -> bytes:
        data = self._read(offset, size) if offset + size < _LARGEST else b""
        if len(data) != size:
            raise NotPerfData("its header is damaged")
        return data

    def _read_attrs(self) -> int:
        header = self._read(0, _FILE_HEADER.size)
        if len(header) < _FILE_HEADER.size or not header.startswith(_MAGIC):
            raise NotPerfData("it does not start with a perf.data header")
        _, header_size, attr_size, offset, size, data_offset, _ = _FILE_HEADER.unpack(header)
        if header_size < _FILE_HEADER.size:
            raise NotPerfData("it was written in pipe mode")
        if attr_size < _MIN_ATTR_SIZE or offset + size > data_offset:
            raise NotPerfData("its header is damaged")
        head = self._section(0, data_offset)
        id_bytes_left = len(head)
        for position in range(offset, offset + size - attr_size + 1, attr_size):
            entry = head[position : position + attr_size]
            ids_offset, ids_size = _SECTION.unpack_from(entry, attr_size - _SECTION.size)
            id_bytes_left -= ids_size
            if id_bytes_left < 0 or ids_offset + ids_size > len(head) or ids_size % U64.size:
                raise NotPerfData("its list of events is damaged")
            attr = Attr.decode(entry)
            if attr.layout and (not self._events or attr.layout == self._layout):
                self._layout = attr.layout
                ids = memoryview(head[ids_offset : ids_offset + ids_size]).cast("Q")
                self._events.update(dict.fromkeys(ids, len(self.attrs)))
            self.attrs.append(attr)
        if not self._events:
            raise NotPerfData("its samples do not say which event, thread and time they are of")
        return int(data_offset)

    def read_on(self) -> list[SideBand]:
        """Indexes what is new since the last call. Returns its side-band records, in time order."""
        side_band: list[SideBand] = []
        data_size = int.from_bytes(self._read(_DATA_SIZE_AT, U64.size), sys.byteorder)
        self.is_finished = data_size > 0
        end = self._data_offset + data_size if self.is_finished else _LARGEST
        data = b""
        while self._position < end:
            data = self._read(self._position, min(_BLOCK_SIZE, end - self._position))
            size = self._index(data, side_band)
            if not size:
                break
            self._position += size
        # perf may be in the middle of writing the last record of an unfinished file.
        self.is_cut_short = self._position < end and (self.is_finished or len(data) > _RECORD_MAX)
        # Each processor has a buffer of its own, so the file is not in time order.
        return sorted(side_band, key=lambda record: record.time_ns)

    def _index(self, data: bytes, side_band: list[SideBand]) -> int:
        """Returns how many bytes of `data` are whole records."""
        times = []
        used = 0
        for kind, misc, start, used in _records(data):
            try:
                if kind == records.SAMPLE:
                    times.append(U64.unpack_from(data, start + self._layout.sample_time)[0])
                elif kind in _SIDE_BAND:
                    record = data[start:used]
                    if decoded := records.decode_side_band(
                        kind, misc, record, self._time_of(record)
                    ):
                        side_band.append(decoded)
                elif kind == records.LOST:
                    record = data[start:used]
                    self.losses.append((self._time_of(record), U64.unpack_from(record, 16)[0]))
            except (struct.error, KeyError):
                self.damaged_records += 1
        if times:
            self._blocks.append(_Block(self._position, used, min(times), max(times)))
        return used

    def _time_of(self, record: bytes) -> int:
        (identifier,) = U64.unpack_from(record, len(record) - self._layout.id_from_end)
        # What perf makes up from /proc at its start belongs to no event.
        return self.attrs[self._events[identifier]].time_of(record) if identifier else 0

    def samples(self, start_ns: int = 0, end_ns: int = _LARGEST) -> Iterator[Sample | None]:
        """The indexed samples with `start_ns < time_ns <= end_ns`; `None` for a damaged one."""
        id_at, time_at, _ = self._layout
        for block in self._blocks:
            if block.last_ns <= start_ns or block.first_ns > end_ns:
                continue
            data = self._read(block.offset, block.size)
            for kind, misc, start, end in _records(data):
                if kind != records.SAMPLE:
                    continue
                try:
                    if start_ns < U64.unpack_from(data, start + time_at)[0] <= end_ns:
                        event = self._events[U64.unpack_from(data, start + id_at)[0]]
                        yield records.decode_sample(data[start:end], misc, event, self.attrs[event])
                except (struct.error, KeyError):
                    yield None

    @classmethod
    def repair(cls, file: BinaryIO) -> None:
        """Completes the header that a killed perf left, so that `perf report` reads the file."""
        size = file.seek(0, os.SEEK_END)
        data = cls(lambda offset, most: os.pread(file.fileno(), min(most, size), offset))
        data.read_on()
        if not data.is_finished:
            file.truncate(data._position)
            file.seek(_DATA_SIZE_AT)
            file.write(U64.pack(data._position - data._data_offset))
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
