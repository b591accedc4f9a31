"""A request of Pyroscope's `push.v1`: one series, with one pprof profile."""

from __future__ import annotations

import re
import uuid
from collections.abc import Mapping
from functools import cache

from profcore.formats.pprof import Encoder
from profcore.formats.protobuf import message, number, varint
from profcore.model.context import Pairs
from profcore.reader.push.batches import Batch
from profcore.views.stacks import by_address

CONTENT_TYPE = "application/proto"
_NAMES = {"cpu": "process_cpu", "wall": "wall"}
_SERIES_LABELS = 30 - 16 - 1
"""The server's limit, less a sample's labels and its route."""


def _label_name(name: str) -> str:
    """As Prometheus has them, and with dots. Two leading underscores are the server's own."""
    name = re.sub(r"[^A-Za-z0-9_.]", "_", name)
    return name if re.match(r"[A-Za-z]|_[^_]", name) else f"label_{name}"


def encode(batch: Batch, resource: Mapping[str, str]) -> bytes:
    """`resource` has `service.name` first, and then the others by their worth."""
    series = {
        "__name__": _NAMES.get(batch.kind, "memory"),
        "service_name": resource["service.name"],
    }
    if batch.unit == "bytes":  # Or else the server takes them for totals since the start.
        series["__delta__"] = "false"
    taken = {"service_name"}
    for name, value in list(resource.items())[1:]:
        # The server turns a dot into an underscore, and refuses a name that it then has twice.
        plain = (name := _label_name(name)).replace(".", "_")
        if value and plain not in taken and len(series) < _SERIES_LABELS:
            series[name] = value
            taken.add(plain)
    encoder = Encoder()

    @cache
    def labels_of(pairs: Pairs) -> bytes:
        labels: dict[str, str] = {}
        for name, value in pairs:
            name = _label_name(name).replace(".", "_")
            while name in taken or name in labels:
                name = f"label_{name}"
            labels[name] = value
        return encoder.labels(labels)

    location_of = encoder.locator(batch.frames)
    kind = encoder.value_type(batch.kind, batch.unit)
    period_kind = encoder.value_type("space", "bytes") if batch.unit == "bytes" else kind
    pieces = [message(1, kind), message(11, period_kind), number(12, batch.period)]
    pieces += number(9, batch.start_ns), number(10, batch.duration_ns)
    for path, labels, weight in batch.rows:
        stack = message(1, b"".join(map(location_of, by_address(batch.frames, path))))
        pieces.append(message(2, stack + message(2, varint(weight)) + labels_of(labels)))
    pieces += encoder.code(batch.build_ids)
    pieces += encoder.string_table()
    sample = message(1, b"".join(pieces)) + message(2, str(uuid.uuid4()).encode())
    pairs = (message(1, n.encode()) + message(2, v.encode()) for n, v in series.items())
    return message(1, b"".join(message(1, pair) for pair in pairs) + message(2, sample))


def rejection(answer: bytes) -> str | None:
    """Its answer has no fields."""
    return None
