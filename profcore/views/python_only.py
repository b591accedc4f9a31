"""Counts native time as its Python caller's."""

from __future__ import annotations

from array import array

from attrs import evolve

from profcore.model.tables import ROOT, Tables, TablesBuilder
from profcore.model.values import Frame, FrameKind

_NO_PYTHON = Frame(FrameKind.NOTE, "[no Python code]")
_OF_NATIVE_CODE = ("[unwind failed]", "[unknown stack]", "[native frames ", "[kernel frames ")


def _stays(frame: Frame) -> bool:
    is_note = frame.kind is FrameKind.NOTE
    return not frame.name.startswith(_OF_NATIVE_CODE) if is_note else frame.kind is FrameKind.PYTHON


def without_native(tables: Tables) -> Tables:
    """The table keeps the native frames, by which `recounted` knows their diagnostics."""
    frames, builder = [*tables.frames, _NO_PYTHON], TablesBuilder()
    stays, nodes = list(map(_stays, frames)), tables.per_node(ROOT)
    leaves = tables.leaves()
    for node in tables.nodes_under(leaves):
        above, index = nodes[tables.node_parent[node]], tables.node_frame[node]
        nodes[node] = builder.node(above, index) if stays[index] else above
    for leaf in leaves:
        if nodes[leaf] == ROOT:
            nodes[leaf] = builder.node(ROOT, len(frames) - 1)
    tables = tables.map_series(
        lambda s: evolve(s, stack=array("i", map(nodes.__getitem__, s.stack)))
    )
    return evolve(
        tables,
        frames=frames,
        node_parent=builder.node_parent,
        node_frame=builder.node_frame,
    )
