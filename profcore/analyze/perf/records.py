"""The records of a perf.data file, as `linux/perf_event.h` lays them out.

Decoders raise `struct.error` for a record that is shorter than its fields.
"""

from __future__ import annotations

import os
import struct
from functools import lru_cache
from typing import NamedTuple

LOST, COMM, EXIT, FORK, SAMPLE, MMAP2 = 2, 3, 4, 7, 9, 10
HEADER = struct.Struct("=IHH")
U64 = struct.Struct("=Q")

_IP, _TID, _TIME, _ADDR, _READ, _CALLCHAIN, _ID, _CPU, _PERIOD, _STREAM_ID = (
    1 << bit for bit in range(10)
)
_RAW, _BRANCH_STACK, _REGS_USER, _STACK_USER = (1 << bit for bit in range(10, 14))
_IDENTIFIER = 1 << 16
_REQUIRED = _IP | _TID | _TIME

_CPU_MODE, _MODE_USER = 7, 2
_COMM_EXEC, _MMAP_DATA, _MMAP_BUILD_ID = 0x2000, 0x2000, 0x4000
_FIRST_MARKER, _KERNEL_MARKER, _USER_MARKER = (2**64 - n for n in (4095, 128, 512))
_EXCLUDE_KERNEL, _FREQUENCY, _SAMPLE_ID_ALL = 1 << 5, 1 << 10, 1 << 18
_BRANCH_HW_INDEX, _BRANCH_COUNTERS = 1 << 17, 1 << 19
_READ_TIMES, _READ_PER_VALUE, _READ_GROUP = 0b11, 0b10100, 0b1000
_SOFTWARE, _CLOCKS = 1, (0, 1)

_ATTR = struct.Struct("=IIQQQQQ24xQQ")
_SAMPLE_START = struct.Struct("=QIIQ")
_MMAP2 = struct.Struct("=IIQQQ24s8x")
_TASK = struct.Struct("=IIII")


class Layout(NamedTuple):
    """Where all events of a file have their id and time, as offsets within a record.

    perf puts the id first only if the events differ in their fields.
    """

    sample_id: int
    sample_time: int
    id_from_end: int
    """In a record that is not a sample."""


class Attr(NamedTuple):
    """What one event counts, and which fields its records have."""

    kind: int
    config: int
    period: int
    sample_type: int
    read_format: int
    flags: int
    branch_type: int
    register_mask: int

    @classmethod
    def decode(cls, data: bytes) -> Attr:
        kind, _size, *fields = _ATTR.unpack_from(data)
        return cls(kind, *fields)

    @property
    def layout(self) -> Layout | None:
        """`None` unless its records say where, when and whose they are."""
        fields = self.sample_type
        if fields & _REQUIRED != _REQUIRED or not self.flags & _SAMPLE_ID_ALL:
            return None
        if fields & _IDENTIFIER:
            return Layout(8, 32, 8)
        if fields & _ID:
            later = (fields & (_STREAM_ID | _CPU)).bit_count()
            return Layout(40 if fields & _ADDR else 32, 24, 8 * (later + 1))
        return None

    @property
    def is_clock(self) -> bool:
        return self.kind == _SOFTWARE and self.config in _CLOCKS

    @property
    def is_counted_by_kernel(self) -> bool:
        """As a page fault is, though its sample shows only the user code that made it."""
        return self.kind == _SOFTWARE and not self.is_clock

    @property
    def excludes_kernel(self) -> bool:
        return bool(self.flags & _EXCLUDE_KERNEL)

    def time_of(self, record: bytes) -> int:
        """The time of a record that is not a sample, which stands among its last fields."""
        later = (self.sample_type & (_ID | _STREAM_ID | _CPU | _IDENTIFIER)).bit_count()
        time_ns: int = U64.unpack_from(record, len(record) - 8 * (later + 1))[0]
        return time_ns


class Sample(NamedTuple):
    time_ns: int
    event: int
    """Its index among the file's attrs."""
    pid: int
    tid: int
    period: int
    kernel: tuple[int, ...]
    """Leaf first, as is `user`. All but the first address of each are return addresses."""
    user: tuple[int, ...]
    """What following frame pointers gave, which may be garbage after the first address."""
    registers: dict[int, int]
    """Those of user code, by perf's numbers."""
    stack: bytes


class Mapping(NamedTuple):
    time_ns: int
    pid: int
    start: int
    end: int
    offset: int
    build_id: str | None
    inode: tuple[int, ...] | None
    """The device's major and minor, and the inode's number. Given in place of a build id."""
    path: str


class Comm(NamedTuple):
    time_ns: int
    pid: int
    tid: int
    name: str
    is_exec: bool


class Fork(NamedTuple):
    time_ns: int
    pid: int
    parent_pid: int
    tid: int
    parent_tid: int


class Exit(NamedTuple):
    time_ns: int
    pid: int
    tid: int


SideBand = Mapping | Comm | Fork | Exit


def decode_side_band(kind: int, misc: int, record: bytes, time_ns: int) -> SideBand | None:
    """What an MMAP2, COMM, FORK or EXIT record says. `None` for a mapping that holds no code."""
    if kind == MMAP2:
        if misc & _MMAP_DATA:
            return None
        pid, _, start, size, offset, proof = _MMAP2.unpack_from(record, HEADER.size)
        build_id = inode = None
        if misc & _MMAP_BUILD_ID:
            build_id = proof[4 : 4 + proof[0]].hex() or None
        else:
            inode = struct.unpack_from("=IIQ", proof)
        path = _string(record, HEADER.size + _MMAP2.size).removesuffix(" (deleted)")
        return Mapping(time_ns, pid, start, start + size, offset, build_id, inode, path)
    if kind == COMM:
        pid, tid = struct.unpack_from("=II", record, HEADER.size)
        return Comm(time_ns, pid, tid, _string(record, HEADER.size + 8), bool(misc & _COMM_EXEC))
    task = Fork(time_ns, *_TASK.unpack_from(record, HEADER.size))
    return task if kind == FORK else Exit(time_ns, task.pid, task.tid)


@lru_cache
def _set_bits(mask: int) -> list[int]:
    return [number for number in range(mask.bit_length()) if mask >> number & 1]


def _string(record: bytes, position: int) -> str:
    return os.fsdecode(record[position:].partition(b"\0")[0])


def _words(record: bytes, position: int, count: int) -> tuple[int, ...]:
    if count > len(record) // 8:
        raise struct.error("more words than the record holds")
    return struct.unpack_from(f"={count}Q", record, position)


def decode_sample(record: bytes, misc: int, event: int, attr: Attr) -> Sample:
    fields = attr.sample_type
    position = HEADER.size + (8 if fields & _IDENTIFIER else 0)
    ip, pid, tid, time_ns = _SAMPLE_START.unpack_from(record, position)
    position += _SAMPLE_START.size + 8 * (fields & (_ADDR | _ID | _STREAM_ID | _CPU)).bit_count()
    period = 1 if attr.flags & _FREQUENCY else attr.period
    if fields & _PERIOD:
        (period,) = U64.unpack_from(record, position)
        position += 8
    if fields & _READ:
        position = _skip_counts(record, position, attr.read_format)
    chain: tuple[int, ...] = ()
    if fields & _CALLCHAIN:
        chain = _words(record, position + 8, U64.unpack_from(record, position)[0])
        position += 8 + 8 * len(chain)
    if fields & _RAW:
        position += 4 + struct.unpack_from("=I", record, position)[0]
    if fields & _BRANCH_STACK:
        entry_size = 32 if attr.branch_type & _BRANCH_COUNTERS else 24
        index_size = 8 if attr.branch_type & _BRANCH_HW_INDEX else 0
        position += 8 + index_size + entry_size * _words(record, min(position, len(record)), 1)[0]
    position = min(position, len(record))
    registers = {}
    if fields & _REGS_USER:
        if U64.unpack_from(record, position)[0]:
            numbers = _set_bits(attr.register_mask)
            registers = dict(zip(numbers, _words(record, position + 8, len(numbers)), strict=True))
        position += 8 + 8 * len(registers)
    stack = b""
    if fields & _STACK_USER and (size := U64.unpack_from(record, position)[0]):
        (valid,) = U64.unpack_from(record, min(position + 8 + size, len(record)))
        stack = record[position + 8 : position + 8 + min(size, valid)]

    kernel, user = _split_chain(chain)
    if misc & _CPU_MODE == _MODE_USER:
        user = user or (ip,)
    else:
        kernel = kernel or (ip,)
    return Sample(time_ns, event, pid, tid, period, kernel, user, registers, stack)


def _skip_counts(record: bytes, position: int, read_format: int) -> int:
    value_size = 8 + 8 * (read_format & _READ_PER_VALUE).bit_count()
    times_size = 8 * (read_format & _READ_TIMES).bit_count()
    if not read_format & _READ_GROUP:
        return position + value_size + times_size
    members: int = U64.unpack_from(record, position)[0]
    return min(position + 8 + times_size + members * value_size, len(record))


def _split_chain(chain: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The kernel's part and the user's. Those of a guest or hypervisor are left out."""
    parts: dict[int, tuple[int, ...]] = {}
    markers = [index for index, word in enumerate(chain) if word >= _FIRST_MARKER]
    for start, end in zip(markers, [*markers[1:], len(chain)], strict=False):
        parts.setdefault(chain[start], chain[start + 1 : end])
    return parts.get(_KERNEL_MARKER, ()), parts.get(_USER_MARKER, ())
