"""The stacks that the formats of other tools share, so that all show the same."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property

from attrs import evolve

from profcore.model.series import Series
from profcore.model.tables import ROOT, Tables, TablesBuilder
from profcore.model.values import Frame, FrameKind, Process, State
from profcore.views.functions import Function
from profcore.views.plumbing import fold_stacks
from profcore.views.text import printable
from profcore.views.units import heading

MAX_DEPTH = 2_000
"""For formats that spell out each stack. They grow fast with depth, and speedscope overflows."""
NO_SAMPLES = "[no samples]"

STATE_NOTES = {State.WAITING: "[waiting]", State.GIL: "[waiting for the GIL]"}


def by_address(frames: Sequence[Frame], path: Iterable[int]) -> Iterator[tuple[int, ...]]:
    """Groups a path, leaf first, so that each frame follows those that are inlined in it."""
    inlined: tuple[int, ...] = ()
    for index in path:
        frame = frames[index]
        if inlined and frames[inlined[0]].library != frame.library:  # Their holder is left out.
            yield inlined
            inlined = ()
        if frame.inlined:
            inlined += (index,)
        else:
            yield *inlined, index
            inlined = ()
    if inlined:
        yield inlined


class Stacks:
    """A new prefix tree in which a stack that was not running ends in a note of its state."""

    def __init__(self, tables: Tables, *, plumbing: bool, max_depth: int = MAX_DEPTH) -> None:
        self.tables = tables = tables.counted()
        self.samples = tables.samples
        self._plumbing, self._max_depth = plumbing, max_depth
        self.frames = frames = list(tables.frames)
        self._function_of = cache(lambda index: Function.of(frames[index]))
        self._builder = builder = TablesBuilder()
        self.node_parent, self.node_frame = builder.node_parent, builder.node_frame
        self.tree = Tables(frames, builder.node_parent, builder.node_frame)
        self.totals = tables.samples.totals()
        """The weight of each pair of context and original stack."""
        leaves = {stack for _, stack in self.totals}
        new = self._copy(leaves) if plumbing else fold_stacks(tables, leaves, builder)
        nodes = {leaf: new[leaf] for leaf in leaves}
        notes = {state: self._note(name) for state, name in STATE_NOTES.items()}
        by_state: dict[State, dict[int, int]] = {State.RUNNING: nodes} | {s: {} for s in notes}
        self._leaves: dict[int, dict[int, int]] = {}
        for context, stack in self.totals:
            state = tables.contexts[context].state
            self._leaves[context] = known = by_state[state]
            if stack not in known:
                known[stack] = builder.node(nodes[stack], notes[state])
        self.title = heading(tables) if leaves else NO_SAMPLES

    def of_series(self, series: Series) -> Stacks:
        return Stacks(self.tables.only(series), plumbing=self._plumbing)

    def rows_by_thread(self) -> dict[tuple[Process, int], array[int]]:
        """The rows of the samples of each process and tid."""
        contexts = self.tables.contexts
        threads: dict[tuple[Process, int], array[int]] = defaultdict(lambda: array("i"))
        rows_of = {i: threads[contexts[i].process, contexts[i].tid] for i in self._leaves}
        for row, index in enumerate(self.samples.context):
            rows_of[index].append(row)
        return threads

    def leaves(self, rows: Iterable[int]) -> list[int]:
        contexts, stacks = self.samples.context, self.samples.stack
        return [self._leaves[contexts[row]][stacks[row]] for row in rows]

    def leaf(self, context: int, stack: int) -> int:
        """The new node of a sample."""
        return self._leaves[context][stack]

    def thread_name(self, rows: Sequence[int]) -> str:
        """The last name that the thread had."""
        return printable(self.tables.contexts[self.samples.context[rows[-1]]].thread_name)

    def sample_counts(self) -> dict[tuple[int, int], int]:
        return evolve(self.samples, weight=array("b", [1]) * len(self.samples)).totals()

    def by_node(self, values: Mapping[tuple[int, int], int]) -> list[int]:
        """Sums values that are given by context and original stack, for each new node."""
        sums = [0] * len(self.node_parent)
        for pair, value in values.items():
            sums[self.leaf(*pair)] += value
        return sums

    def function(self, node: int) -> Function:
        return self._function_of(self.node_frame[node])

    def path(self, node: int) -> list[int]:
        """Indexes into `frames`, root first. Past the limit, a note replaces the middle."""
        path = self._climb(node, self._max_depth + 1)
        if len(path) <= self._max_depth:
            return path
        half, (depth, top) = self._max_depth // 2, self._depths[node]
        note = self._note(f"[{depth - self._max_depth + 1:,} frames left out]")
        return [*self._climb(top, half), note, *path[1 - half :]]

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
            depths.append((depth + 1, node if depth < self._max_depth // 2 else top))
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
