"""The stacks that the formats of other tools share, so that all show the same."""

from __future__ import annotations

from functools import cached_property

from profcore.export.plumbing import fold_stacks
from profcore.model import Frame, FrameKind, State
from profcore.tables import ROOT, Tables, TablesBuilder

MAX_DEPTH = 10_000
"""For formats that spell out each stack, whose size would grow with the square of the depth."""
NO_SAMPLES = "[no samples]"

_STATE_NOTES = {State.WAITING: "[waiting]", State.GIL: "[waiting for the GIL]"}


class Stacks:
    """A new prefix tree in which a stack that was not running ends in a note of its state."""

    def __init__(self, tables: Tables, *, plumbing: bool) -> None:
        self.tables = tables = tables.counted()
        self.frames = list(tables.frames)
        self._builder = builder = TablesBuilder()
        self.node_parent, self.node_frame = builder.node_parent, builder.node_frame
        self.totals = tables.samples.totals()
        """The weight of each pair of context and original stack."""
        leaves = {stack for _, stack in self.totals}
        nodes = self._copy(leaves) if plumbing else fold_stacks(tables, leaves, builder)
        notes = {state: self._note(name) for state, name in _STATE_NOTES.items()}
        self.leaf: dict[tuple[int, int], int] = {}
        """The new node of each such pair."""
        for pair in self.totals:
            node, note = nodes[pair[1]], notes.get(tables.contexts[pair[0]].state)
            self.leaf[pair] = node if note is None else builder.node(node, note)
        self._cut_note = self._note("[stack truncated]")

    def path(self, node: int) -> list[int]:
        """Indexes into `frames`, root first. Past MAX_DEPTH, a note replaces the middle."""
        if not self.is_cut(node):
            return self._climb(node, MAX_DEPTH)
        half = MAX_DEPTH // 2
        top = self._climb(self._depths[node][1], half)
        return [*top, self._cut_note, *self._climb(node, half - 1)]

    def is_cut(self, node: int) -> bool:
        return len(self.node_parent) > MAX_DEPTH and self._depths[node][0] > MAX_DEPTH

    def _climb(self, node: int, count: int) -> list[int]:
        parents, frames, path = self.node_parent, self.node_frame, []
        for _ in range(count):
            if node == ROOT:
                break
            path.append(frames[node])
            node = parents[node]
        path.reverse()
        return path

    @cached_property
    def _depths(self) -> list[tuple[int, int]]:
        """For each node, its depth, and where the upper part of its stack ends if it is cut."""
        depths: list[tuple[int, int]] = []
        for node, parent in enumerate(self.node_parent):
            depth, top = (0, ROOT) if parent == ROOT else depths[parent]
            depths.append((depth + 1, node if depth < MAX_DEPTH // 2 else top))
        return depths

    def _copy(self, leaves: set[int]) -> dict[int, int]:
        tables, nodes = self.tables, {ROOT: ROOT}
        for node in tables.nodes_under(leaves):
            parent = nodes[tables.node_parent[node]]
            nodes[node] = self._builder.node(parent, tables.node_frame[node])
        return nodes

    def _note(self, name: str) -> int:
        self.frames.append(Frame(FrameKind.NOTE, name))
        return len(self.frames) - 1
