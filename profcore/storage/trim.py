"""Copies only those frames, stacks and contexts that samples use."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from itertools import chain

from attrs import evolve

from profcore.tables import ROOT, Context, Series, Tables, TablesBuilder


def all_series(tables: Tables) -> list[Series]:
    return [tables.samples, tables.task_samples, *(event.series for event in tables.events)]


def copy_series(
    tables: Tables, builder: TablesBuilder, convert: Callable[[Context], Context] = lambda c: c
) -> list[Series]:
    """`all_series(tables)` with indexes into `builder`, which gains what they need."""
    everything = all_series(tables)
    frames: dict[int, int] = {}
    nodes = {ROOT: ROOT}
    for node in tables.nodes_under(set(chain.from_iterable(s.stack for s in everything))):
        index = tables.node_frame[node]
        if index not in frames:
            frames[index] = builder.frame(tables.frames[index])
        nodes[node] = builder.node(nodes[tables.node_parent[node]], frames[index])
    contexts = {
        index: builder.context(convert(tables.contexts[index]))
        for index in sorted(set(chain.from_iterable(s.context for s in everything)))
    }
    return [
        evolve(
            series,
            stack=array("i", map(nodes.__getitem__, series.stack)),
            context=array("i", map(contexts.__getitem__, series.context)),
        )
        for series in everything
    ]


def trimmed(tables: Tables) -> Tables:
    """The same profile, located, with no table entry that is unused or equal to another."""
    tables = tables.located()
    builder = TablesBuilder()
    samples, task_samples, *events = copy_series(tables, builder)
    files = {frame.file for frame in builder.frames}
    return evolve(
        tables,
        frames=builder.frames,
        node_parent=builder.node_parent,
        node_frame=builder.node_frame,
        contexts=builder.contexts,
        samples=samples,
        task_samples=task_samples,
        events=tuple(evolve(e, series=s) for e, s in zip(tables.events, events, strict=True)),
        sources={file: lines for file, lines in tables.sources.items() if file in files},
    )
