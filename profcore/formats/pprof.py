"""The format of pprof: profile.proto, before its gzip. The numbers are those of its fields."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from operator import itemgetter

from profcore.model.context import Context
from profcore.model.series import Series, Unit
from profcore.model.values import Frame, FrameKind
from profcore.views.functions import Function
from profcore.views.stacks import Stacks
from profcore.views.text import printable

_UNITS = {Unit.SECONDS: "nanoseconds", Unit.BYTES: "bytes", Unit.COUNT: "count"}


def render(stacks: Stacks) -> Iterator[bytes]:
    """A sample has a value for each type: a count of samples, the first series, and each event."""
    tables, encoder = stacks.tables, _Encoder()
    events = [series for series in tables.series[1:] if series.is_event]

    def type_name(series: Series) -> str:
        return series.name if series.is_event else "wall" if tables.mode == "wall" else "cpu"

    types = [encoder.value_type(type_name(s), _UNITS[s.unit]) for s in (stacks.samples, *events)]
    yield from (_message(1, each) for each in (encoder.value_type("samples", "count"), *types))
    for index, each in enumerate([stacks, *map(stacks.of_series, events)]):
        yield from _samples(each, encoder, index, len(events) - index)
    yield from encoder.code({library.path: library.build_id for library in tables.libraries})
    yield _number(9, min((window.start_ns for window in tables.windows), default=0))
    yield _number(10, tables.duration_ns)
    if not stacks.samples.is_event:
        yield _message(11, types[0]) + _number(12, 10**9 // tables.rate if tables.rate else 0)
    yield encoder.text(14, type_name(stacks.samples))
    yield encoder.text(13, f"profcore: {stacks.title}")
    for text in encoder.strings:
        yield _message(6, printable(text).encode())


def _samples(stacks: Stacks, encoder: _Encoder, before: int, after: int) -> Iterator[bytes]:
    """`before` and `after` count the other series, whose values are 0 here."""
    location_of = cache(lambda index: _varint(encoder.locations[stacks.frames[index]]))
    labels_of = cache(lambda index: encoder.labels(stacks.tables.contexts[index]))

    @lru_cache(1)
    def locations_of(node: int) -> bytes:
        return _message(1, b"".join(map(location_of, reversed(stacks.path(node)))))

    counts, padding = stacks.sample_counts(), bytes(after)
    for pair in sorted(counts, key=itemgetter(1)):
        head = bytes(before + 1) if before else _varint(counts[pair])
        values = _message(2, head + _varint(stacks.totals[pair]) + padding)
        yield _message(2, locations_of(stacks.leaf(*pair)) + values + labels_of(pair[0]))


class _Encoder:
    def __init__(self) -> None:
        self.strings: dict[str, int] = defaultdict(lambda: len(self.strings), {"": 0})
        self.locations: dict[Frame, int] = defaultdict(lambda: len(self.locations) + 1)

    def text(self, field: int, text: str | None) -> bytes:
        return _number(field, self.strings[text or ""])

    def value_type(self, name: str, unit: str) -> bytes:
        return self.text(1, name) + self.text(2, unit)

    def labels(self, context: Context) -> bytes:
        return b"".join(
            _message(3, self.text(1, key) + self.text(2, value))
            for key, value in context.labels.items()
            if value
        )

    def code(self, build_ids: dict[str, str | None]) -> Iterator[bytes]:
        """The locations that were used, with their functions and libraries."""
        functions: dict[tuple[Function, str | None], int] = defaultdict(lambda: len(functions) + 1)
        mappings: dict[str, int] = defaultdict(lambda: len(mappings) + 1)
        for frame, number in self.locations.items():
            line = _number(1, functions[Function.of(frame), frame.file]) + _number(2, frame.line)
            mapping = mappings[frame.library or f"[{frame.kind}]"]
            yield _message(4, _number(1, number) + _number(2, mapping) + _message(4, line))
        for (function, file), number in functions.items():
            # No system name: pprof would take the name for C++, and strip `<module>` from it.
            file = file or (function.path if function.kind is FrameKind.NATIVE else None)
            names = self.text(2, function.name) + self.text(4, file)
            yield _message(5, _number(1, number) + names + _number(5, function.line))
        # Saying that functions, files and lines are known keeps pprof from opening the libraries.
        resolved = _number(7, 1) + _number(8, 1) + _number(9, 1)
        for path, number in mappings.items():
            names = self.text(5, path) + self.text(6, build_ids.get(path))
            yield _message(3, _number(1, number) + names + resolved)


def _varint(value: int) -> bytes:
    value &= 2**64 - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _number(field: int, value: int | None) -> bytes:
    return b"%c%b" % (field << 3, _varint(value)) if value else b""


def _message(field: int, body: bytes) -> bytes:
    return b"%c%b%b" % (field << 3 | 2, _varint(len(body)), body)
