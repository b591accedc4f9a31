"""Copies only those frames, stacks and contexts that samples use."""

from __future__ import annotations

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain

from attrs import evolve

from profcore.model.context import Context
from profcore.model.series import Series
from profcore.model.tables import ROOT, Tables, TablesBuilder
from profcore.model.values import Frame

_DEF = re.compile(r"\s*(?:async\s+)?def\s+(\w+)")
_DECORATOR_LINES = 100


def sampled_frames(tables: Tables) -> set[int]:
    return {tables.node_frame[node] for node in tables.nodes_under(tables.leaves())}


def lines_of(frame: Frame, texts: Mapping[int, str]) -> Iterator[int]:
    """The numbers of the lines that a profile keeps for a frame: its own, and its `def` line."""
    if frame.line:
        yield frame.line
    name = frame.name.rpartition(".")[2]
    if frame.first_line and name.isidentifier():  # A decorator's line may come first.
        for number in range(frame.first_line, frame.first_line + _DECORATOR_LINES):
            if (found := _DEF.match(texts.get(number, ""))) and found[1] == name:
                yield number
                return


def spare_lines(tables: Tables) -> dict[str, set[int]]:
    """Those that no frame needs: profcore 0.1.0 also stored the neighbours of sampled lines."""
    spare = {file: set(texts) for file, texts in tables.sources.items()}
    for frame in tables.frames:
        if frame.file and frame.file in spare:
            spare[frame.file].difference_update(lines_of(frame, tables.sources[frame.file]))
    return spare


def _with_sources_of(frames: Iterable[Frame], tables: Tables) -> Tables:
    """Without the lines that only the other frames of `tables` need."""
    spare = spare_lines(tables)
    kept: dict[str, set[int]] = {}
    for frame in frames:
        if frame.file and frame.file in spare:
            lines = lines_of(frame, tables.sources[frame.file])
            kept.setdefault(frame.file, spare[frame.file]).update(lines)
    sources = {
        file: {number: text for number, text in lines.items() if number in kept[file]}
        for file, lines in tables.sources.items()
        if file in kept
    }
    return evolve(tables, sources=sources, private_sources=tables.private_sources & set(sources))


class Copier:
    """Gives a builder what samples need. The tables of each call must extend those of the last."""

    def __init__(
        self, builder: TablesBuilder, convert: Callable[[Context], Context] = lambda c: c
    ) -> None:
        self._builder, self._convert = builder, convert
        self._frames: dict[int, int] = {}
        self._nodes = {ROOT: ROOT}
        self._contexts: dict[int, int] = {}

    def copy(self, tables: Tables) -> tuple[Series, ...]:
        """The series of `tables` with indexes into the builder."""
        builder, frames, nodes, contexts = self._builder, self._frames, self._nodes, self._contexts
        new = set()
        for node in tables.leaves():
            while node not in nodes and node not in new:
                new.add(node)
                node = tables.node_parent[node]
        for node in sorted(new):
            index = tables.node_frame[node]
            if index not in frames:
                frames[index] = builder.frame(tables.frames[index])
            nodes[node] = builder.node(nodes[tables.node_parent[node]], frames[index])
        for index in sorted(set(chain.from_iterable(s.context for s in tables.series))):
            if index not in contexts:
                contexts[index] = builder.context(self._convert(tables.contexts[index]))
        return tuple(
            evolve(
                series,
                stack=array("i", map(nodes.__getitem__, series.stack)),
                context=array("i", map(contexts.__getitem__, series.context)),
            )
            for series in tables.series
        )


def copy_series(
    tables: Tables, builder: TablesBuilder, convert: Callable[[Context], Context] = lambda c: c
) -> tuple[Series, ...]:
    """The series of `tables` with indexes into `builder`, which gains what they need."""
    return Copier(builder, convert).copy(tables)


def trimmed(tables: Tables) -> Tables:
    """The same profile, with no table entry that is unused or equal to another."""
    builder = TablesBuilder()
    series = copy_series(tables, builder)
    return evolve(
        _with_sources_of(builder.frames, tables),
        frames=builder.frames,
        node_parent=builder.node_parent,
        node_frame=builder.node_frame,
        contexts=builder.contexts,
        series=series,
    )
