"""A request of OTLP's profiles, `v1development`, as in opentelemetry-proto 1.11.

The numbers are those of its fields.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache

from profcore.formats.protobuf import fields, fixed_number, message, number, varint
from profcore.model.context import Pairs
from profcore.model.values import Frame, FrameKind
from profcore.reader.push.batches import Batch
from profcore.version import VERSION
from profcore.views.functions import Function
from profcore.views.stacks import by_address
from profcore.views.text import printable

CONTENT_TYPE = "application/x-protobuf"
_MAPPINGS, _LOCATIONS, _FUNCTIONS, _LINKS, _STRINGS, _ATTRIBUTES, _STACKS = range(1, 8)
_FRAME_TYPES = {FrameKind.PYTHON: "cpython", FrameKind.NATIVE: "native", FrameKind.KERNEL: "kernel"}
_IDS = re.compile("([0-9a-f]{32}) ([0-9a-f]{16})")


def _text(field: int, text: str) -> bytes:
    return message(field, printable(text).encode())


class _Dictionary:
    """Seven tables, each without repeats and with an empty entry first."""

    def __init__(self, build_ids: Mapping[str, str | None]) -> None:
        self._build_ids = build_ids
        self._tables = {table: {b"": 0} for table in range(_MAPPINGS, _STACKS + 1)}
        self._tables[_LINKS] = {message(1, bytes(16)) + message(2, bytes(8)): 0}
        self.string = cache(lambda text: self.index(_STRINGS, printable(text).encode()))

    def index(self, table: int, entry: bytes) -> int:
        return self._tables[table].setdefault(entry, len(self._tables[table]))

    def attributes(self, field: int, pairs: Mapping[str, str]) -> bytes:
        entries = (number(1, self.string(k)) + message(2, _text(1, v)) for k, v in pairs.items())
        packed = b"".join(varint(self.index(_ATTRIBUTES, entry)) for entry in entries)
        return message(field, packed) if packed else b""

    def _mapping(self, library: str | None) -> int:
        """The specification allows none without a build id."""
        if not (library and (build_id := self._build_ids.get(library))):
            return 0
        attributes = self.attributes(5, {"process.executable.build_id.gnu": build_id})
        return self.index(_MAPPINGS, number(4, self.string(library)) + attributes)

    def _line(self, frame: Frame) -> bytes:
        function = Function.of(frame)
        file = self.string(frame.file or function.path or "")
        entry = number(1, self.string(function.name)) + number(3, file) + number(4, function.line)
        return message(3, number(1, self.index(_FUNCTIONS, entry)) + number(2, frame.line))

    def location(self, frames: Sequence[Frame]) -> int:
        """Of a frame, after those that are inlined in it."""
        frame, lines = frames[-1], b"".join(map(self._line, frames))
        kind = _FRAME_TYPES.get(frame.kind)
        attributes = self.attributes(4, {"profile.frame.type": kind} if kind else {})
        entry = number(1, self._mapping(frame.library)) + lines + attributes
        return self.index(_LOCATIONS, entry)

    def labels(self, pairs: Pairs) -> bytes:
        """A sample's attributes, and its link to a span."""
        labels, link = dict(pairs), 0
        if ids := _IDS.fullmatch(f"{labels.get('trace_id')} {labels.get('span_id')}"):
            del labels["trace_id"], labels["span_id"]
            entry = message(1, bytes.fromhex(ids[1])) + message(2, bytes.fromhex(ids[2]))
            link = self.index(_LINKS, entry)
        return self.attributes(2, labels) + number(3, link)

    def encode(self) -> bytes:
        return b"".join(message(n, entry) for n, table in self._tables.items() for entry in table)


def encode(batch: Batch, resource: Mapping[str, str]) -> bytes:
    dictionary = _Dictionary(batch.build_ids)
    location_of = cache(lambda group: varint(dictionary.location([batch.frames[i] for i in group])))
    labels_of = cache(dictionary.labels)
    kind = number(1, dictionary.string(batch.kind)) + number(2, dictionary.string(batch.unit))
    pieces = [message(1, kind), message(5, kind), number(6, batch.period)]
    pieces += fixed_number(3, batch.start_ns), number(4, batch.duration_ns)
    pieces.append(message(7, os.urandom(16)))
    for path, labels, weight in batch.rows:
        locations = b"".join(map(location_of, by_address(batch.frames, path)))
        stack = dictionary.index(_STACKS, message(1, locations))
        pieces.append(message(2, number(1, stack) + labels_of(labels) + message(4, varint(weight))))
    scope = message(1, _text(1, "profcore") + _text(2, VERSION))
    pairs = (message(1, _text(1, k) + message(2, _text(1, v))) for k, v in resource.items())
    profiles = message(1, b"".join(pairs)) + message(2, scope + message(2, b"".join(pieces)))
    return message(1, profiles) + message(2, dictionary.encode())


def rejection(answer: bytes) -> str | None:
    """The server's reason, if it has taken the request but not its profile."""
    partial = dict(fields(answer)).get(1)
    found = dict(fields(partial)) if isinstance(partial, bytes) else {}
    why = found.get(2, b"")
    return (
        (why.decode(errors="replace") if isinstance(why, bytes) else "") if found.get(1) else None
    )
