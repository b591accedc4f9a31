"""Leaves out of a comparison the samples that pass through some functions."""

from __future__ import annotations

from fnmatch import fnmatchcase
from functools import cache

from profcore.model.tables import Tables
from profcore.model.values import Frame, FrameKind
from profcore.views.names import without_lists
from profcore.views.own import is_within, path_of


def _is_named(frame: Frame, pattern: str) -> bool:
    """By its function, as a report may print that, or by its package or file."""
    if pattern.startswith("[") and pattern.endswith("]"):
        return frame.name == pattern
    names = {
        frame.name,
        without_lists(frame.name) if frame.kind is FrameKind.NATIVE else frame.name,
    }
    literal = pattern.replace("[", "[[]")
    if any(fnmatchcase(name, start + literal) for name in names for start in ("", "*.", "*::")):
        return True
    return bool((path := path_of(frame)) and is_within(path, pattern))


def without(tables: Tables, pattern: str) -> tuple[Tables, int]:
    """The other samples, and the weight of those with a frame that matches."""
    series, is_marked = (
        tables.samples,
        cache(lambda index: _is_named(tables.frames[index], pattern)),
    )
    if not any(map(is_marked, range(len(tables.frames)))):
        return tables, 0
    marked = tables.per_node(0)
    for node in tables.nodes_under(set(series.stack)):
        marked[node] = marked[tables.node_parent[node]] or is_marked(tables.node_frame[node])
    kept = series.take([row for row, stack in enumerate(series.stack) if not marked[stack]])
    return tables.only(kept), sum(series.weight) - sum(kept.weight)
