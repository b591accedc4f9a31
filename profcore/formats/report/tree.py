"""The call tree of the report, and the tables of the hottest code."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile

from profcore.formats.report.style import NAME_WIDTH, STATES, Style
from profcore.model.tables import ROOT, Tables
from profcore.model.values import FrameKind
from profcore.views.calltree import CallTree, own_by_frame, passing_by_frame, sum_upwards, totals_of
from profcore.views.functions import Function
from profcore.views.plumbing import is_detail
from profcore.views.sums import joined, regrouped
from profcore.views.text import is_installed, plural, printable, short_path

_MAX_INDENT = 20
_LONGEST_CHAIN = 12
_DETAIL_FACTOR = 5
"""To be in the tree, the insides of a runtime or library must weigh this much more than others."""

Weights = Mapping[int, Mapping[int, int]]
"""By context, then by stack."""


class Calls:
    """The calls of each group of samples. A group's name, unless it is None, heads its tree."""

    def __init__(
        self, tables: Tables, groups: Mapping[str | None, Weights], style: Style, smallest: float
    ) -> None:
        """The tree leaves out what weighs less than `smallest`."""
        self.tables, self.style, self.smallest = tables, style, smallest
        self.by_stack = joined(part for group in groups.values() for part in group.values())
        self.passing = passing_by_frame(tables, self.by_stack)
        self.function_of = {index: Function.of(tables.frames[index]) for index in self.passing}
        self.tree = tree = CallTree()
        numbers: dict[Function, int] = defaultdict(lambda: len(numbers))
        number_of = {index: numbers[function] for index, function in self.function_of.items()}
        ends, placed = self._ends(number_of), []
        for name, weights in groups.items():
            cut = {context: regrouped(part, ends.__getitem__) for context, part in weights.items()}
            nodes = {ROOT: ROOT}
            if name is not None:
                nodes[ROOT] = tree.call(ROOT, numbers[Function(FrameKind.NOTE, name)])
            for node in tables.nodes_under(s for part in cut.values() for s in part if part[s]):
                caller = nodes[tables.node_parent[node]]
                nodes[node] = tree.call(caller, number_of[tables.node_frame[node]])
            placed += [(nodes, context, part) for context, part in cut.items()]
        self.functions = list(numbers)
        self.details = {n for index, n in number_of.items() if is_detail(tables.frames[index])}
        own = {state: [0] * len(tree.parent) for state in STATES}
        for nodes, context, part in placed:
            column = own[tables.contexts[context].state]
            for stack in filter(part.get, part):
                column[nodes[stack]] += part[stack]
        self.by_state = [sum_upwards(tree.parent, own[state]) for state in STATES]
        self.totals = [sum(parts) for parts in zip(*self.by_state, strict=True)]

    def _ends(self, number_of: Mapping[int, int]) -> Sequence[int]:
        """Where each stack can stop: nothing below a function that is too small will be shown."""
        most = regrouped(self.passing, number_of.__getitem__)
        small = {index for index, number in number_of.items() if most[number] < self.smallest}
        parents, indexes = self.tables.node_parent, self.tables.node_frame
        ends = self.tables.per_node(ROOT)
        is_cut = bytearray(len(ends))
        for node in self.tables.nodes_covering(self.by_stack):
            if is_cut[parents[node]]:
                ends[node], is_cut[node] = ends[parents[node]], True
            else:
                ends[node], is_cut[node] = node, indexes[node] in small
        return ends

    def tree_lines(self, *, whole: bool) -> Iterator[str]:
        """Unless `whole`, it leaves out dull chains."""
        smallest = self.smallest
        children: dict[int, list[int]] = defaultdict(list)
        roots = [node for node, parent in enumerate(self.tree.parent) if parent == ROOT]
        for node, total in enumerate(self.totals):
            if total and total >= smallest:
                children[self.tree.parent[node]].append(node)
        smallest_detail = smallest * _DETAIL_FACTOR
        if not whole:
            self._drop_details(children, smallest_detail)
        for nodes in children.values():
            nodes.sort(key=self.totals.__getitem__, reverse=True)
        pending = [(node, "", "", 0) for node in reversed(children[ROOT])]
        while pending:
            node, branch, indent, depth = pending.pop()
            yield self._row(node, branch, self._caption(node))
            if not whole and len(chain := self._dull_chain(node, children, smallest_detail)) > 1:
                yield self._row(chain[0], f"{indent}└─ ", self._chain_caption(chain))
                node, indent, depth = chain[-1], f"{indent}   ", depth + 1
            if len(indent) >= 3 * _MAX_INDENT:
                indent = f"{depth}» ".rjust(6)
            below = children[node]
            for child in reversed(below):
                branch, rail = ("└─ ", "   ") if child == below[-1] else ("├─ ", "│  ")
                pending.append((child, indent + branch, indent + rail, depth + 1))
        small = [node for node in roots if 0 < self.totals[node] < smallest]
        if sum(self.totals[node] for node in small) > self.style.total / 1000:
            weights = [sum(column[node] for node in small) for column in self.by_state]
            note = self.style.paint(f"[{plural(len(small), 'smaller tree')}]", "dim")
            yield f"{self.style.by_state(weights)}  {note}"

    def _drop_details(self, children: dict[int, list[int]], smallest: float) -> None:
        """A small detail stays only where it leads to other code that is shown."""
        for parent in sorted(children.keys() - {ROOT}, reverse=True):
            children[parent] = [
                node
                for node in children[parent]
                if self.totals[node] >= smallest or children.get(node) or not self._is_detail(node)
            ]

    def _is_detail(self, node: int) -> bool:
        inside = self._in_library(node) and self._in_library(self.tree.parent[node])
        return inside or self.tree.function[node] in self.details

    def _dull_chain(self, node: int, children: dict[int, list[int]], smallest: float) -> list[int]:
        """The calls below `node` that only pass its time on: within libraries, or very many."""
        chain = [node]
        while len(below := children[chain[-1]]) == 1:
            if self.totals[node] - self.totals[below[0]] >= max(smallest, 1):
                break
            chain.append(below[0])
        middle = chain[1:-1]
        own = list(takewhile(lambda below: not self._in_library(below), middle))
        if len(own) > _LONGEST_CHAIN:
            return own[:-_LONGEST_CHAIN]
        return list(takewhile(self._in_library, middle)) if self._in_library(node) else []

    def _function(self, node: int) -> Function:
        return self.functions[self.tree.function[node]]

    def _in_library(self, node: int) -> bool:
        function = self._function(node)
        if function.kind is FrameKind.PYTHON:
            return is_installed(function.path or "")
        return function.kind is FrameKind.KERNEL or not function.named

    def _caption(self, node: int) -> str:
        caption = self.style.function(self._function(node))
        return caption + self.style.paint("  [recursive]", "dim") * (node in self.tree.recursive)

    def _chain_caption(self, chain: list[int]) -> str:
        functions = map(self._function, chain)
        paths = (short_path(f.path or "kernel").partition("/")[0] for f in functions)
        places = [printable(path.removesuffix(".py"), 40) for path in dict.fromkeys(paths)]
        listed = ", ".join(places[:3]) + ", …" * (len(places) > 3)
        return self.style.paint(f"[{len(chain):,} frames in {listed}]", "dim")

    def _row(self, node: int, branch: str, caption: str) -> str:
        figures = self.style.by_state([column[node] for column in self.by_state])
        return f"{figures}  {self.style.paint(branch, 'dim')}{caption}"

    @cached_property
    def _own(self) -> Mapping[int, int]:
        return own_by_frame(self.tables, self.by_stack)

    def hottest_functions(self, limit: int) -> Iterator[str]:
        tables, style = self.tables, self.style
        python: Counter[Function] = Counter()
        native: Counter[Function] = Counter()
        for index, weight in self._own.items():
            frame = tables.frames[index]
            if frame.kind is FrameKind.PYTHON:
                python[Function.of(frame)] += weight
            elif frame.kind is not FrameKind.NOTE:
                native[Function.of(frame)] += weight
        least = style.total / 200
        tops = {
            kind: [item for item in own.most_common(limit) if item[1] >= least]
            for kind, own in (("Python", python), ("native", native))
        }
        listed = {function for top in tops.values() for function, _ in top}
        keys = {index: f for index, f in self.function_of.items() if f in listed}
        totals = totals_of(tables, self.by_stack, keys)
        for kind, top in tops.items():
            if top:
                yield from style.heading(f"Hottest {kind} functions", "self", "total")
            for function, weight in top:
                figures = f"{style.amount(weight)}  {style.amount(totals[function])}"
                yield f"{figures}  {style.function(function)}"

    def hottest_lines(self, limit: int) -> Iterator[str]:
        style = self.style
        lines: Counter[tuple[str, int, str]] = Counter()
        for index, weight in self._own.items():
            frame = self.tables.frames[index]
            if frame.kind is FrameKind.PYTHON and frame.file and frame.line:
                lines[frame.file, frame.line, frame.name] += weight
        if not (top := [item for item in lines.most_common(limit) if item[1] >= style.total / 200]):
            return
        yield from style.heading("Hottest lines")
        places = [
            (f"{printable(short_path(file), 50)}:{line}", printable(name, 40))
            for (file, line, name), _ in top
        ]
        widths = [max(map(len, column)) for column in zip(*places, strict=True)]
        for ((file, line, _), weight), (place, name) in zip(top, places, strict=True):
            text = printable(self.tables.sources.get(file, {}).get(line, "").strip(), NAME_WIDTH)
            place = style.paint(place.ljust(widths[0]), "dim")
            yield f"{style.amount(weight)}  {place}  {name:{widths[1]}}  {text}".rstrip()
