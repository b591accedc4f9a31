"""Reads one process's spool file, a little further each time. Damage is skipped and counted."""

from __future__ import annotations

import json
import struct
import zlib
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from profcore.spool import layout, page
from profcore.spool.directory import SpoolDirectory
from profcore.spool.page import Page

RawSample = tuple[int, int, int, int, int, int, int, int, int, int]
"""The fields of `layout.SAMPLE`."""

_MAGIC = struct.pack("<I", layout.MAGIC)
_READ_SIZE = 16 << 20
_LARGEST_RECORD = 64 << 20
_NEVER = 1 << 62
_WORDS_IN_SAMPLE = layout.SAMPLE.size // 8


class Code(NamedTuple):
    name: str
    file: str
    first_line: int
    is_coroutine: bool


class Bytecode(NamedTuple):
    digest: int
    """Of all else in the code object, or 0. See `_native/cpython/code_digest.h`."""
    is_rewritten: bool
    instructions: bytes


class Module(NamedTuple):
    path: str
    build_id: str | None
    identity: tuple[int, int, int] | None
    copy_name: str | None
    flags: int


class Thread(NamedTuple):
    tid: int
    since_ns: int
    name: str


class Notice(NamedTuple):
    since_ns: int
    time_ns: int
    kind: int
    value: int


class SpooledWindow(NamedTuple):
    serial: int
    start_ns: int
    end_ns: int
    flags: int
    rate: int
    tid: int
    task_scope: int
    group: int
    """The same for the calls of decorated functions that have one `output`, else 0."""
    calls: int
    folded_ns: int
    child_cpu_ns: int
    """What the process's descendants used meanwhile, by the kernel's count."""
    name: str | None


def parse_window(payload: bytes) -> SpooledWindow:
    window = SpooledWindow._make((*layout.WINDOW_HEAD.unpack_from(payload), None))
    name = _text(payload[layout.WINDOW_HEAD.size :])
    return window._replace(name=name) if window.flags & layout.NAMED else window


def _text(data: bytes) -> str:
    try:
        return data.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return data.decode(errors="surrogateescape")


class Spool:
    """Definitions are kept in memory. Samples stay in the file, behind an index by time."""

    def __init__(self, directory: SpoolDirectory, name: str, first_page: Page) -> None:
        self.directory = directory
        self.name = name
        self.page = first_page
        self.alive = True
        self.nodes: dict[int, tuple[int, int]] = {}
        self.frames: dict[int, tuple[int, int, int]] = {}
        self.codes: dict[int, Code] = {}
        self.bytecodes: dict[int, Bytecode] = {}
        self.modules: dict[int, Module] = {}
        self.listed: set[tuple[str, str | None]] = set()
        self.threads: dict[int, Thread] = {}
        self.python_names: dict[int, list[tuple[int, bool, str]]] = defaultdict(list)
        self.task_names: dict[int, str] = {}
        self.outer_scopes: dict[int, int] = {}
        self.notices: list[Notice] = []
        self.drops: list[Notice] = []
        self.own_cpu: list[Notice] = []
        self.windows: dict[int, SpooledWindow] = {}
        self.metadata: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._position = page.SIZE
        self._latest_ns = array("q")  # Never falls, so that it can be searched.
        self._batches = array("q")  # For each: the earliest time, the offset, the size.
        self._damage: dict[int, int] = {}  # By its offset: how many batches come before it.

    @property
    def damaged(self) -> int:
        return len(self._damage)

    def damaged_spans(self) -> Iterator[tuple[int, int]]:
        """For each damaged record, the times between which it was written."""
        for index in self._damage.values():
            start_ns = self._latest_ns[index - 1] if index else 0
            yield start_ns, self._latest_ns[index] if index < len(self._latest_ns) else _NEVER

    def update(self) -> None:
        """Reads what has been appended."""
        if not self.alive:
            return
        # Asked first: what a dead process wrote is all there by now.
        collecting = self.directory.is_collecting(self.name)
        self.page = self.directory.page(self.name) or self.page
        size = _READ_SIZE
        while True:
            data = self.directory.read(self.name, self._position, size)
            used = self._parse(data, is_final=len(data) < size and not collecting)
            self._position += used
            if len(data) < size:
                break
            size = _READ_SIZE if used else 2 * size
        self.alive = collecting or (not self.page.collector_tid and not self.page.ending)

    def _parse(self, data: bytes, is_final: bool) -> int:
        offset = 0
        while offset + layout.HEADER.size <= len(data):
            magic, kind, size, checksum = layout.HEADER.unpack_from(data, offset)
            start = offset + layout.HEADER.size
            plausible = magic == layout.MAGIC and size <= _LARGEST_RECORD
            if plausible and start + size > len(data) and not is_final:
                break
            if plausible and start + size <= len(data):
                payload = data[start : start + size]
                if zlib.crc32(payload, kind) == checksum:
                    try:
                        self._take(kind, payload, self._position + start)
                    except (ValueError, KeyError, TypeError, OverflowError, struct.error):
                        self._damage[self._position + offset] = len(self._latest_ns)
                    offset = start + size
                    continue
            self._damage[self._position + offset] = len(self._latest_ns)
            following = data.find(_MAGIC, offset + 1)
            offset = following if following >= 0 else len(data)
        return offset

    def _take(self, kind: int, payload: bytes, position: int) -> None:
        if kind == layout.SAMPLES:
            self._index(payload, position)
        elif kind == layout.NODES:
            nodes = layout.NODE.iter_unpack(payload)
            self.nodes.update((id, (parent, frame)) for id, parent, frame in nodes if parent < id)
        elif kind == layout.FRAMES:
            self.frames.update((f[0], f[1:]) for f in layout.FRAME.iter_unpack(payload))
        elif kind == layout.CODE:
            id, first_line, name_size, is_coroutine = layout.CODE_HEAD.unpack_from(payload)
            text = payload[layout.CODE_HEAD.size :]
            name, file = _text(text[:name_size]), _text(text[name_size:])
            self.codes[id] = Code(name, file, first_line, bool(is_coroutine))
        elif kind == layout.BYTECODE:
            digest, id, is_rewritten = layout.BYTECODE_HEAD.unpack_from(payload)
            instructions = payload[layout.BYTECODE_HEAD.size :]
            self.bytecodes[id] = Bytecode(digest, bool(is_rewritten), instructions)
        elif kind == layout.MODULE:
            self._take_module(payload)
        elif kind == layout.THREAD:
            serial, tid, since_ns = layout.THREAD_HEAD.unpack_from(payload)
            since_ns = self.threads[serial].since_ns if serial in self.threads else since_ns
            self.threads[serial] = Thread(tid, since_ns, _text(payload[layout.THREAD_HEAD.size :]))
        elif kind == layout.NOTICE:
            notice = Notice._make(layout.NOTICE_BODY.unpack(payload))
            lists = {layout.DROPPED: self.drops, layout.OWN_CPU: self.own_cpu}
            lists.get(notice.kind, self.notices).append(notice)
        elif kind == layout.WINDOW:
            window = parse_window(payload)
            if not 0 < window.rate < 2**32 or 0 != window.end_ns < window.start_ns:
                raise ValueError("an impossible window")
            self.windows[window.serial] = window
        elif kind == layout.THREAD_NAME:
            time_ns, tid, ending = layout.THREAD_NAME_HEAD.unpack_from(payload)
            name = _text(payload[layout.THREAD_NAME_HEAD.size :])
            self.python_names[tid].append((time_ns, ending, name))
        elif kind == layout.TASK:
            (number,) = layout.TASK_HEAD.unpack_from(payload)
            self.task_names[number] = _text(payload[layout.TASK_HEAD.size :])
        elif kind == layout.TASK_SCOPE:
            self.outer_scopes.update(layout.TASK_SCOPE_BODY.iter_unpack(payload))
        elif kind == layout.METADATA:
            name, fields = json.loads(payload)
            self.metadata[name].append(dict(fields))

    def _take_module(self, payload: bytes) -> None:
        id, flags, id_size, id_bytes, inode, size, mtime = layout.MODULE_HEAD.unpack_from(payload)
        path = payload[layout.MODULE_HEAD.size :].decode(errors="surrogateescape")
        build_id = id_bytes[:id_size].hex()
        self.listed.add((path, build_id or None))
        if id:
            copy = f"{build_id}-{inode}-{size}-{mtime}.elf" if flags & layout.HAS_COPY else None
            identity = (inode, size, mtime) if inode else None
            self.modules[id] = Module(path, build_id or None, identity, copy, flags)

    def _index(self, payload: bytes, position: int) -> None:
        if len(payload) % layout.SAMPLE.size:
            raise ValueError("a partial sample")
        words = array("q", payload)
        times, amounts = words[::_WORDS_IN_SAMPLE], words[2::_WORDS_IN_SAMPLE]
        # A wait reaches back from its time by its amount.
        self._batches.extend(array("q", (min(times) - max(amounts), position, len(payload))))
        self._latest_ns.append(max(*times, *self._latest_ns[-1:], 0))

    def cuts(self, start_ns: int, end_ns: int, most_samples: int) -> list[int]:
        """Times that divide the span into parts of about that many samples."""
        cuts, size = [], 0
        for index in range(*(bisect_left(self._latest_ns, ns) for ns in (start_ns, end_ns))):
            size += self._batches[3 * index + 2]
            if size > most_samples * layout.SAMPLE.size:
                cuts.append(self._latest_ns[index])
                size = 0
        return cuts

    def samples(self, start_ns: int, end_ns: int, reach_ns: int) -> Iterator[RawSample]:
        """At least the samples that touch the span, if none was written `reach_ns` after it."""
        reads: list[list[tuple[int, int, int]]] = []  # Batches that one read can fetch.
        for index in range(bisect_left(self._latest_ns, start_ns), len(self._latest_ns)):
            earliest_ns, offset, size = self._batches[3 * index : 3 * index + 3]
            if earliest_ns > end_ns:
                if self._latest_ns[index] > end_ns + reach_ns:
                    break
                continue
            if not reads or offset - reads[-1][0][0] > _READ_SIZE:
                reads.append([])
            reads[-1].append((offset, size, index))
        for read in reads:
            base = read[0][0]
            data = self.directory.read(self.name, base, sum(read[-1][:2]) - base)
            for offset, size, index in read:
                batch = data[offset - base : offset - base + size]
                if len(batch) == size:
                    yield from layout.SAMPLE.iter_unpack(batch)
                else:
                    self._damage[offset] = index

    def thread_name(self, thread: Thread) -> str:
        """Python's last name for it, or else the kernel's. A thread id can have several lives."""
        name = None
        for time_ns, ending, python_name in self.python_names.get(thread.tid, ()):
            name = python_name
            if ending and time_ns >= thread.since_ns:
                break
            if ending:
                name = None
        return thread.name if name is None else name
