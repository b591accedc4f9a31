"""The rows of the report's call tree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple

from profcore.model.tables import ROOT, Tables
from profcore.model.values import FrameKind, State
from profcore.views.calltree import CallTree, passing_by_frame, sum_upwards
from profcore.views.functions import Function
from profcore.views.outline import Outline
from profcore.views.own import OwnCode
from profcore.views.plumbing import is_detail
from profcore.views.sums import joined, regrouped
from profcore.views.text import plural

STATES = (State.RUNNING, State.WAITING, State.GIL)
DETAIL_FACTOR = 5
"""To be in the tree, the insides of a runtime or library must weigh this much more than others."""
_OWN_FACTOR = 4
"""Where room is short, a function of the user's counts this much more than a library's."""
_LONGEST_CHAIN = 12

Weights = Mapping[int, Mapping[int, int]]
"""By context, then by stack."""
Group = tuple[tuple[str, ...], Weights]
"""With the headings that it stands under."""


class TreeRow(NamedTuple):
    depth: int
    function: Function
    weights: tuple[int, ...]
    """In the order of STATES."""
    is_recursive: bool = False
    is_indirect: bool = False
    """Whether frames are left out between the row above it and this one."""
    rank: float = inf
    """Where room is short, the lowest go first. No row's is above its parent's."""


def _note(text: str) -> Function:
    return Function(FrameKind.NOTE, text)


class Calls:
    def __init__(
        self,
        tables: Tables,
        groups: Sequence[Group],
        smallest: float,
        outline: Outline | None,
        own: OwnCode,
    ) -> None:
        """With an `outline`, the stacks are its own. It leaves out what is below `smallest`."""
        self._smallest, self._is_outline = smallest, outline is not None
        self._tree = tree = CallTree()
        by_stack = joined(part for _, weights in groups for part in weights.values())
        passing = passing_by_frame(tables, by_stack)
        numbers: dict[Function, int] = defaultdict(lambda: len(numbers))
        number_of = {index: numbers[Function.of(tables.frames[index])] for index in passing}
        ends = _ends(tables, by_stack, _small_frames(passing, number_of, smallest))
        self._indirect: set[int] = set()
        self._details: set[int] = set()
        self._libraries: set[int] = set()
        details = {index for index in passing if is_detail(tables.frames[index])}
        placed = []
        for headings, weights in groups:
            cut = {context: regrouped(part, ends.__getitem__) for context, part in weights.items()}
            nodes = {ROOT: ROOT}
            for heading in headings:
                nodes[ROOT] = tree.call(nodes[ROOT], numbers[_note(heading)])
            for node in tables.nodes_under(s for part in cut.values() for s in part if part[s]):
                index, count = tables.node_frame[node], len(tree.parent)
                new = nodes[node] = tree.call(nodes[tables.node_parent[node]], number_of[index])
                if not outline:
                    continue
                if node in outline.indirect:
                    self._indirect.add(new)
                is_root = tables.node_parent[node] == ROOT
                if node not in outline.spots and (is_root or index not in details):
                    self._details.discard(new)
                elif new == count:
                    self._details.add(new)
                if tables.frames[index] not in own:
                    self._libraries.add(new)
            placed += [(nodes, context, part) for context, part in cut.items()]
        self._functions = list(numbers)
        columns = {state: [0] * len(tree.parent) for state in STATES}
        for nodes, context, part in placed:
            column = columns[tables.contexts[context].state]
            for stack in filter(part.get, part):
                column[nodes[stack]] += part[stack]
        self._by_state = [sum_upwards(tree.parent, columns[state]) for state in STATES]
        self._totals = [sum(parts) for parts in zip(*self._by_state, strict=True)]

    def _ranks(self) -> dict[int, float]:
        """Of the nodes that are shown. A small detail stays where it leads to one that is."""
        ranks: dict[int, float] = {}
        for node in reversed(range(len(self._totals))):
            total = self._totals[node]
            worth = total / DETAIL_FACTOR if node in self._details else total
            if node in ranks or (total and worth >= self._smallest):
                worth *= 1 if node in self._libraries else _OWN_FACTOR
                rank = ranks[node] = max(ranks.get(node, 0), worth)
                parent = self._tree.parent[node]
                ranks[parent] = max(ranks.get(parent, 0), rank)
        ranks.pop(ROOT, None)
        return ranks

    def rows(self) -> Iterator[TreeRow]:
        ranks, totals, tree = self._ranks(), self._totals, self._tree
        children: dict[int, list[int]] = defaultdict(list)
        for node in sorted(ranks, key=lambda node: (-totals[node], node)):
            children[tree.parent[node]].append(node)
        pending = [(node, 0) for node in reversed(children[ROOT])]
        while pending:
            node, depth = pending.pop()
            function, is_indirect = self._functions[tree.function[node]], node in self._indirect
            is_indirect &= depth > 0
            yield TreeRow(
                depth,
                function,
                self._weights([node]),
                node in tree.recursive,
                is_indirect,
                ranks[node],
            )
            if len(chain := self._long_chain(node, children)) > 1:
                note = _note(f"[{len(chain):,} frames]")
                yield TreeRow(depth + 1, note, self._weights(chain[:1]), rank=ranks[chain[0]])
                node, depth = chain[-1], depth + 1
            pending += ((child, depth + 1) for child in reversed(children[node]))
        roots = [node for node, parent in enumerate(tree.parent) if parent == ROOT]
        small = [node for node in roots if totals[node] and node not in ranks]
        if sum(self._weights(small)) > sum(self._weights(roots)) / 1000:
            yield TreeRow(0, _note(f"[{plural(len(small), 'smaller tree')}]"), self._weights(small))

    def _weights(self, nodes: Collection[int]) -> tuple[int, ...]:
        return tuple(sum(column[node] for node in nodes) for column in self._by_state)

    def _long_chain(self, node: int, children: Mapping[int, list[int]]) -> list[int]:
        """The calls below `node` that only pass its time on, but for the last few."""
        chain, least = [node], max(self._smallest * DETAIL_FACTOR, 1)
        while self._is_outline and len(below := children[chain[-1]]) == 1:
            if self._totals[node] - self._totals[below[0]] >= least:
                break
            chain.append(below[0])
        return chain[1 : -1 - _LONGEST_CHAIN]


def _small_frames(
    passing: Mapping[int, int], number_of: Mapping[int, int], least: float
) -> set[int]:
    most = regrouped(passing, number_of.__getitem__)
    return {index for index, number in number_of.items() if most[number] < least}


def _ends(tables: Tables, stacks: Collection[int], small: set[int]) -> Sequence[int]:
    """Where each stack can stop: nothing below a function that is too small will be shown."""
    parents, indexes = tables.node_parent, tables.node_frame
    ends = tables.per_node(ROOT)
    is_cut = bytearray(len(ends))
    for node in tables.nodes_covering(stacks):
        if is_cut[parents[node]]:
            ends[node], is_cut[node] = ends[parents[node]], True
        else:
            ends[node], is_cut[node] = node, indexes[node] in small
    return ends
