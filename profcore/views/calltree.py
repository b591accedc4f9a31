"""A tree of calls between functions, with recursion folded."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

from profcore.model.tables import ROOT, Tables
from profcore.model.values import FrameKind

_K = TypeVar("_K", bound=Hashable)
_LONGEST_CYCLE = 12
_NONE = -1


class CallTree:
    """Functions are numbers. A cycle of calls that repeats at once is kept only once.

    So every edge is a call that happened, and a path holds every function of its stacks.
    """

    def __init__(self) -> None:
        self.parent: list[int] = []
        self.function: list[int] = []
        self.recursive: set[int] = set()
        self._calls: dict[tuple[int, int], int] = {}
        self._recent: dict[int, tuple[int, ...]] = {ROOT: ()}

    def call(self, caller: int, function: int) -> int:
        """The node that a call of `function` from the node `caller` leads to."""
        node = self._calls.get((caller, function))
        if node is None:
            node = self._calls[caller, function] = self._new_call(caller, function)
        return node

    def _new_call(self, caller: int, function: int) -> int:
        recent = (function, *self._recent[caller])
        if recent.count(function) > 1:
            for length in range(1, len(recent) // 2 + 1):
                if recent[length] == function and recent[:length] == recent[length : 2 * length]:
                    return self._close_cycle(caller, length)
        self._recent[len(self.parent)] = recent[: 2 * _LONGEST_CYCLE - 1]
        self.parent.append(caller)
        self.function.append(function)
        return len(self.parent) - 1

    def _close_cycle(self, node: int, length: int) -> int:
        for _ in range(length - 1):
            node = self.parent[node]
        self.recursive.add(node)
        return node


def own_by_frame(tables: Tables, by_stack: Mapping[int, int]) -> dict[int, int]:
    """Charges each stack to its innermost Python frame and, if that is not its leaf, to both."""
    parents, indexes, frames = tables.node_parent, tables.node_frame, tables.frames
    python = FrameKind.PYTHON
    own: dict[int, int] = defaultdict(int)
    known = {ROOT: _NONE}
    for stack, weight in by_stack.items():
        own[indexes[stack]] += weight
        if frames[indexes[stack]].kind is python:
            continue
        node, climbed = parents[stack], []
        while node not in known and frames[indexes[node]].kind is not python:
            climbed.append(node)
            node = parents[node]
        innermost = known[node] if node in known else indexes[node]
        for node in climbed:
            known[node] = innermost
        own[innermost] += weight
    own.pop(_NONE, None)
    return own


def passing_by_frame(tables: Tables, by_stack: Mapping[int, int]) -> dict[int, int]:
    """Charges each stack to each of its frames, as often as it has that frame."""
    parents, indexes = tables.node_parent, tables.node_frame
    nodes = tables.nodes_covering(by_stack)
    is_dense = len(nodes) == len(parents)
    below: list[int] | dict[int, int] = [0] * (len(parents) + 1) if is_dense else defaultdict(int)
    for stack, weight in by_stack.items():
        below[stack] = weight
    passing: dict[int, int] = defaultdict(int)
    for node in reversed(nodes):
        if weight := below[node]:
            below[parents[node]] += weight
            passing[indexes[node]] += weight
    return passing


def totals_of(tables: Tables, by_stack: Mapping[int, int], keys: Mapping[int, _K]) -> Counter[_K]:
    """The weight of the stacks that have each key, which `keys` gives to a few frames."""
    bit_of = {key: 1 << number for number, key in enumerate(set(keys.values()))}
    bits = {index: bit_of[key] for index, key in keys.items()}
    parents, indexes = tables.node_parent, tables.node_frame
    numbers: dict[int, int] = {0: 0}
    sets, set_at = [0], tables.per_node(0)
    for node in tables.nodes_covering(by_stack):
        number = set_at[parents[node]]
        if indexes[node] in bits:
            found = sets[number] | bits[indexes[node]]
            if (number := numbers.setdefault(found, len(sets))) == len(sets):
                sets.append(found)
        set_at[node] = number
    weights = [0] * len(sets)
    for stack, weight in by_stack.items():
        weights[set_at[stack]] += weight
    return Counter(
        {
            key: sum(weight for found, weight in zip(sets, weights, strict=True) if found & bit)
            for key, bit in bit_of.items()
        }
    )


def sum_upwards(parents: Sequence[int], own: Sequence[int]) -> list[int]:
    """For each node, its own weight and that of all below it."""
    totals = list(own)
    for node in reversed(range(len(parents))):
        if parents[node] != ROOT:
            totals[parents[node]] += totals[node]
    return totals


def outermost(parents: Sequence[int], key_of: Callable[[int], _K]) -> Iterator[tuple[int, _K]]:
    """The nodes whose key no ancestor has. Summing these counts a sample once for each key."""
    children = defaultdict(list)
    for node, parent in enumerate(parents):
        children[parent].append(node)
    on_path: Counter[_K] = Counter()
    leaving: list[_K] = []
    pending: list[int | None] = [*children[ROOT]]
    while pending:
        top = pending.pop()
        if top is None:
            on_path[leaving.pop()] -= 1
            continue
        key = key_of(top)
        if not on_path.get(key):
            yield top, key
        if below := children.get(top):
            on_path[key] += 1
            leaving.append(key)
            pending += [None, *below]
