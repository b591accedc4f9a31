"""The format of pprof: profile.proto, before its gzip. The numbers are those of its fields."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from operator import itemgetter

from profcore.formats.protobuf import message, number, varint
from profcore.model.heap import ALLOCATED, LIVE
from profcore.model.series import Series, Unit
from profcore.model.values import Frame, FrameKind
from profcore.views.functions import Function
from profcore.views.stacks import Stacks, by_address
from profcore.views.text import printable

HEAP_TYPES = {ALLOCATED: "alloc_space", LIVE: "inuse_space"}
_UNITS = {Unit.SECONDS: "nanoseconds", Unit.BYTES: "bytes", Unit.COUNT: "count"}


def render(stacks: Stacks) -> Iterator[bytes]:
    """A sample has a value for each type: a count of samples, the first series, and each event."""
    tables, encoder = stacks.tables, Encoder()
    events = [series for series in tables.series[1:] if series.is_event]

    def type_name(series: Series) -> str:
        if not series.is_event:
            return "wall" if tables.mode == "wall" else "cpu"
        return HEAP_TYPES.get(series.name, series.name) if series.extra else series.name

    types = [encoder.value_type(type_name(s), _UNITS[s.unit]) for s in (stacks.samples, *events)]
    yield from (message(1, each) for each in (encoder.value_type("samples", "count"), *types))
    for index, each in enumerate([stacks, *map(stacks.of_series, events)]):
        yield from _samples(each, encoder, index, len(events) - index)
    yield from encoder.code({library.path: library.build_id for library in tables.libraries})
    yield number(9, min((window.start_ns for window in tables.windows), default=0))
    yield number(10, tables.duration_ns)
    if not stacks.samples.is_event:
        yield message(11, types[0]) + number(12, 10**9 // tables.rate if tables.rate else 0)
    yield encoder.text(14, type_name(stacks.samples))
    yield encoder.text(13, f"profcore: {stacks.title}")
    yield from encoder.string_table()


def _samples(stacks: Stacks, encoder: Encoder, before: int, after: int) -> Iterator[bytes]:
    """`before` and `after` count the other series, whose values are 0 here."""
    location_of = encoder.locator(stacks.frames)
    labels_of = cache(lambda index: encoder.labels(stacks.tables.contexts[index].labels))

    @lru_cache(1)
    def locations_of(node: int) -> bytes:
        groups = by_address(stacks.frames, reversed(stacks.path(node)))
        return message(1, b"".join(map(location_of, groups)))

    counts, padding = stacks.sample_counts(), bytes(after)
    for pair in sorted(counts, key=itemgetter(1)):
        head = bytes(before + 1) if before else varint(counts[pair])
        values = message(2, head + varint(stacks.totals[pair]) + padding)
        yield message(2, locations_of(stacks.leaf(*pair)) + values + labels_of(pair[0]))


class Encoder:
    def __init__(self) -> None:
        self.strings: dict[str, int] = defaultdict(lambda: len(self.strings), {"": 0})
        self._locations: dict[tuple[Frame, ...], int] = defaultdict(
            lambda: len(self._locations) + 1
        )

    def locator(self, frames: Sequence[Frame]) -> Callable[[tuple[int, ...]], bytes]:
        """Gives the id of the location of each group that `by_address` makes."""
        return cache(lambda group: varint(self._locations[tuple(frames[i] for i in group)]))

    def text(self, field: int, text: str | None) -> bytes:
        return number(field, self.strings[text or ""])

    def value_type(self, name: str, unit: str) -> bytes:
        return self.text(1, name) + self.text(2, unit)

    def labels(self, labels: Mapping[str, str]) -> bytes:
        return b"".join(
            message(3, self.text(1, key) + self.text(2, value))
            for key, value in labels.items()
            if value
        )

    def string_table(self) -> Iterator[bytes]:
        """It comes last."""
        return (message(6, printable(text).encode()) for text in self.strings)

    def code(self, build_ids: Mapping[str, str | None]) -> Iterator[bytes]:
        """The locations that were used, with their functions and libraries."""
        functions: dict[tuple[Function, str | None], int] = defaultdict(lambda: len(functions) + 1)
        mappings: dict[str, int] = defaultdict(lambda: len(mappings) + 1)
        for frames, id in self._locations.items():
            lines = b"".join(
                message(4, number(1, functions[Function.of(f), f.file]) + number(2, f.line))
                for f in frames
            )
            mapping = mappings[frames[0].library or f"[{frames[0].kind}]"]
            yield message(4, number(1, id) + number(2, mapping) + lines)
        for (function, file), id in functions.items():
            # No system name: pprof would take the name for C++, and strip `<module>` from it.
            file = file or (function.path if function.kind is FrameKind.NATIVE else None)
            names = self.text(2, function.name) + self.text(4, file)
            yield message(5, number(1, id) + names + number(5, function.line))
        # Saying that all is known, also what is inlined, keeps pprof from opening the libraries.
        resolved = number(7, 1) + number(8, 1) + number(9, 1) + number(10, 1)
        for path, id in mappings.items():
            names = self.text(5, path) + self.text(6, build_ids.get(path))
            yield message(3, number(1, id) + names + resolved)
