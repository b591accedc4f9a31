"""Fits the diagnostics that stacks show to a part of a profile's samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator

from attrs import evolve

from profcore.model.tables import ROOT, Tables
from profcore.model.values import Diagnostic, Frame, FrameKind

_CODES_OF_NOTES = {
    "[unwind failed]": "unwind-failed",
    "[stack truncated]": "stack-truncated",
    "[unknown stack]": "sp-outside-stack",
    "[kernel frames unknown]": "frames-unknown",
    "[native frames unknown]": "frames-unknown",
    "[short calls]": "frames-unknown",
}
RECOUNTED_CODES = frozenset(_CODES_OF_NOTES.values())
"""Of the gaps in stacks, the others need a span, or a filter cannot tell whose they are."""
_Gap = tuple[str, Hashable]
"""A code, and the library of a frame without a name."""


def _gap_of(frame: Frame) -> _Gap | None:
    if frame.kind is FrameKind.NATIVE and not frame.named:
        return "no-symbols", frame.library
    code = _CODES_OF_NOTES.get(frame.name) if frame.kind is FrameKind.NOTE else None
    return (code, None) if code else None


def _gap_behind(diagnostic: Diagnostic) -> _Gap:
    return diagnostic.code, diagnostic.library if diagnostic.code == "no-symbols" else None


def _sums(tables: Tables) -> tuple[Counter[_Gap], Counter[_Gap]]:
    """Weights and counts. Of a stack's nameless libraries, the innermost has its time."""
    by_stack: Counter[int] = Counter()
    for stack, weight in zip(tables.samples.stack, tables.samples.weight, strict=True):
        by_stack[stack] += weight
    samples_by_stack = Counter(tables.samples.stack)
    weights: Counter[_Gap] = Counter()
    counts: Counter[_Gap] = Counter()
    gaps: dict[int, dict[str, _Gap]] = {ROOT: {}}
    for node in tables.nodes_under(by_stack):
        gaps[node] = gaps[tables.node_parent[node]]
        if gap := _gap_of(tables.frames[tables.node_frame[node]]):
            gaps[node] = gaps[node] | {gap[0]: gap}
        for each in gaps[node].values():
            weights[each] += by_stack[node]
            counts[each] += samples_by_stack[node]
    return weights, counts


def recounted(tables: Tables) -> Tables:
    """A gap that no stack has any more is dropped, and none claims more time than is left."""
    shown = set(map(_gap_of, tables.frames)) if tables.diagnostics else set()
    claimed: Counter[_Gap] = Counter()
    for diagnostic in tables.diagnostics:
        claimed[_gap_behind(diagnostic)] += diagnostic.weight_ns or 0
    if shown.isdisjoint(claimed):
        return tables
    weights, counts = _sums(tables)
    if tables.samples.is_event:  # Its weights say nothing of the time that a diagnostic claims.
        weights = Counter({gap: claimed[gap] for gap in weights})

    def fit(diagnostic: Diagnostic) -> Iterator[Diagnostic]:
        gap = _gap_behind(diagnostic)
        if gap not in shown or (gap in weights and weights[gap] >= claimed[gap]):
            yield diagnostic
        elif gap in weights:
            count = max(counts[gap] * (diagnostic.weight_ns or 0) // claimed[gap], 1)
            weight_ns = (diagnostic.weight_ns or 0) * weights[gap] // claimed[gap]
            yield evolve(diagnostic, count=count, weight_ns=weight_ns or None)

    return evolve(tables, diagnostics=tuple(new for old in tables.diagnostics for new in fit(old)))
