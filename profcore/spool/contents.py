"""The heavy part of some segments: their samples, and what the ids in those mean."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import lt
from struct import Struct
from typing import Any

from profcore.spool import layout
from profcore.spool.records import (
    ROWS,
    Bytecode,
    Code,
    Labels,
    Module,
    Thread,
    parse_module,
    span_of_rows,
    text,
)


class Rows:
    """By id, the other fields of nodes or of frames. A dict would take ten times the memory."""

    def __init__(self, row: Struct) -> None:
        self._size = row.size
        self._unpack = Struct(f"<4x{row.format[2:]}").unpack_from
        self._ids = array("I")
        self._data = bytearray()
        self._run_start = self._run_end = self._id_at_zero = 0
        """Most ids are of one unbroken run, and need no search."""

    def add(self, payload: bytes) -> None:
        """Ids rise, so those that do not are repeated from an earlier segment."""
        ids = array("I", payload)[:: self._size // 4]
        if len(payload) % self._size or not all(map(lt, ids, ids[1:])):
            raise ValueError("rows out of order")
        known = bisect_right(ids, self._ids[-1]) if self._ids else 0
        if known == len(ids):
            return
        self._ids += ids[known:]
        self._data += payload[known * self._size :]
        ids = self._ids
        shift = self._id_at_zero = ids[-1] - len(ids) + 1
        self._run_start = shift + bisect_left(range(len(ids)), shift, key=lambda i: ids[i] - i)
        self._run_end = ids[-1] + 1

    def _index(self, id: int) -> int:
        index = bisect_left(self._ids, id)
        if index == len(self._ids) or self._ids[index] != id:
            raise KeyError(id)
        return index

    def __getitem__(self, id: int) -> tuple[int, ...]:
        is_in_run = self._run_start <= id < self._run_end
        index = id - self._id_at_zero if is_in_run else self._index(id)
        return self._unpack(self._data, index * self._size)

    def get(self, id: int, default: tuple[int, ...]) -> tuple[int, ...]:
        try:
            return self[id]
        except KeyError:
            return default

    def __contains__(self, id: int) -> bool:
        return self._run_start <= id < self._run_end or bool(self.get(id, ()))


class Batches:
    """The records of one of `ROWS`."""

    def __init__(self, kind: int) -> None:
        self._kind = kind
        self._batches: list[tuple[int, bytes]] = []  # With the earliest time of each.
        self._latest_ns = array("q")  # Never falls, so that it can be searched.

    def add(self, payload: bytes) -> None:
        earliest_ns, latest_ns = span_of_rows(self._kind, payload)
        self._batches.append((earliest_ns, payload))
        self._latest_ns.append(max(latest_ns, *self._latest_ns[-1:], 0))

    def rows(self, start_ns: int, end_ns: int, reach_ns: int) -> Iterator[Any]:
        for index in range(bisect_left(self._latest_ns, start_ns), len(self._batches)):
            earliest_ns, payload = self._batches[index]
            if earliest_ns <= end_ns:
                yield from ROWS[self._kind].iter_unpack(payload)
            elif self._latest_ns[index] > end_ns + reach_ns:
                break


class Contents:
    """Takes the records of consecutive segments, in order."""

    def __init__(self) -> None:
        self.positions: dict[int, int] = {}
        """How far each segment has been taken, by its number."""
        self.nodes = Rows(layout.NODE)
        self.frames = Rows(layout.FRAME)
        self.codes: dict[int, Code] = {}
        self.bytecodes: dict[int, Bytecode] = {}
        self.modules: dict[int, Module] = {}
        self.labels: dict[int, Labels] = {}
        self.threads: dict[int, Thread] = {}
        self.task_names: dict[int, str] = {}
        self.outer_scopes: dict[int, int] = {}
        self.batches = {kind: Batches(kind) for kind in ROWS}

    def take(self, kind: int, payload: bytes) -> None:
        if kind in ROWS:
            self.batches[kind].add(payload)
        elif kind == layout.NODES:
            words = array("I", payload)
            if not all(map(lt, words[1::3], words[::3])):
                raise ValueError("a node that comes before its parent")
            self.nodes.add(payload)
        elif kind == layout.FRAMES:
            self.frames.add(payload)
        elif kind == layout.CODE:
            id, first_line, name_size, is_coroutine = layout.CODE_HEAD.unpack_from(payload)
            names = payload[layout.CODE_HEAD.size :]
            name, file = text(names[:name_size]), text(names[name_size:])
            self.codes[id] = Code(name, file, first_line, bool(is_coroutine))
        elif kind == layout.BYTECODE:
            digest, id, is_rewritten = layout.BYTECODE_HEAD.unpack_from(payload)
            instructions = payload[layout.BYTECODE_HEAD.size :]
            self.bytecodes[id] = Bytecode(digest, bool(is_rewritten), instructions)
        elif kind == layout.MODULE:
            id, module = parse_module(payload)
            if id:
                self.modules[id] = module
        elif kind == layout.LABELS:
            id, is_folded, request = layout.LABELS_HEAD.unpack_from(payload)
            self.labels[id] = Labels(payload[layout.LABELS_HEAD.size :], bool(is_folded), request)
        elif kind == layout.THREAD:
            serial, tid, since_ns = layout.THREAD_HEAD.unpack_from(payload)
            self.threads[serial] = Thread(tid, since_ns, text(payload[layout.THREAD_HEAD.size :]))
        elif kind == layout.TASK:
            (number,) = layout.TASK_HEAD.unpack_from(payload)
            self.task_names[number] = text(payload[layout.TASK_HEAD.size :])
        elif kind == layout.TASK_SCOPE:
            self.outer_scopes.update(layout.TASK_SCOPE_BODY.iter_unpack(payload))
