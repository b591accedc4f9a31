"""The functions and lines that have the most weight."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeVar

from profcore.model.tables import ROOT, Tables
from profcore.model.values import Frame, FrameKind
from profcore.views.calltree import outermost, own_by_frame, sum_upwards, totals_of
from profcore.views.functions import Function
from profcore.views.own import OwnCode

_K = TypeVar("_K", bound=Hashable)
_LEAST_SHARE = 0.005
_LEAST_NOT_HANDED_ON = 0.25
_LEAST_OF_A_CALL = 0.2


class Hotspot(NamedTuple):
    """A function or a line. `own` counts as in `Profile.self_total`."""

    name: str
    file: str | None
    line: int | None
    kind: FrameKind
    own: float
    total: float


def hotspots(
    tables: Tables, by_stack: Mapping[int, int], key_of: Callable[[Frame], _K]
) -> list[tuple[_K, int, int]]:
    """Each key with its own and its total weight, the hottest first."""
    keys = [key_of(frame) for frame in tables.frames]
    own: Counter[_K] = Counter()
    for index, weight in own_by_frame(tables, by_stack).items():
        own[keys[index]] += weight
    parents, indexes = tables.node_parent, tables.node_frame
    below = sum_upwards(parents, [by_stack.get(node, 0) for node in range(len(parents))])
    totals: Counter[_K] = Counter()
    for node, key in outermost(parents, lambda node: keys[indexes[node]]):
        totals[key] += below[node]
    rows = [(key, own[key], total) for key, total in totals.items() if total]
    return sorted(rows, key=lambda row: (-row[1], -row[2]))


class Line(NamedTuple):
    file: str
    number: int


class Hottest:
    """The first few by their own weight. It is much quicker than `hotspots`."""

    def __init__(self, tables: Tables, by_stack: Mapping[int, int], limit: int) -> None:
        python: Counter[Function] = Counter()
        native: Counter[Function] = Counter()
        lines: Counter[tuple[Line, Function]] = Counter()
        for index, weight in own_by_frame(tables, by_stack).items():
            frame = tables.frames[index]
            if frame.kind is not FrameKind.NOTE:
                (python if frame.kind is FrameKind.PYTHON else native)[Function.of(frame)] += weight
            if frame.kind is FrameKind.PYTHON and frame.file and frame.line:
                lines[Line(frame.file, frame.line), Function.of(frame)] += weight
        least = sum(by_stack.values()) * _LEAST_SHARE

        def top(weights: Counter[_K]) -> list[tuple[_K, int]]:
            return [item for item in weights.most_common(limit) if item[1] >= least]

        self.python, self.native, self.lines = top(python), top(native), top(lines)
        listed = {function for function, _ in self.python + self.native}
        names = {function.name for function in listed}
        keys = {
            index: function
            for index, frame in enumerate(tables.frames)
            if frame.name in names and (function := Function.of(frame)) in listed
        }
        self.totals = totals_of(tables, by_stack, keys)


class OwnLine(NamedTuple):
    line: Line
    function: Function
    total: int
    call: Function | None
    """The library function, called from it, that has the most of that."""
    in_call: int


def own_lines(
    outline: Tables,
    by_stack: Mapping[int, int],
    for_gil: Mapping[int, int],
    own: OwnCode,
    limit: int,
) -> list[OwnLine]:
    """By total, but for those that only hand their time on to other lines of the user's.

    `for_gil` is the part of each stack's weight that waited for the GIL, and so was in no call.
    """
    frames, parents, indexes = outline.frames, outline.node_parent, outline.node_frame
    line_of = {
        index: Line(frame.file, frame.line)
        for index, frame in enumerate(frames)
        if frame.file and frame.line and frame in own
    }
    # Such a function says more than the library's through which it is called.
    without_line = {i for i, frame in enumerate(frames) if not frame.line and frame in own}
    # For each node, the frame of its innermost own line, and that of the call from there.
    lines, calls = outline.per_node(ROOT), outline.per_node(ROOT)
    for node in outline.nodes_covering(by_stack):
        if indexes[node] in line_of:
            lines[node] = indexes[node]
        else:
            lines[node], call = lines[parents[node]], calls[parents[node]]
            is_better = indexes[node] in without_line and call not in without_line
            calls[node] = indexes[node] if call == ROOT or is_better else call
    by_call: dict[tuple[int, int], int] = defaultdict(int)
    for stack, weight in by_stack.items():
        by_call[lines[stack], calls[stack]] += weight
    for stack, weight in for_gil.items():
        by_call[lines[stack], calls[stack]] -= weight
        by_call[lines[stack], ROOT] += weight
    parts: dict[Line, Counter[Function | None]] = defaultdict(Counter)
    functions: dict[Line, Function] = {}
    for (index, call), weight in sorted(by_call.items(), reverse=True):
        if index != ROOT:
            parts[line_of[index]][None if call == ROOT else Function.of(frames[call])] += weight
            functions[line_of[index]] = Function.of(frames[index])  # The outermost comes last.
    whole = sum(by_stack.values())
    kept = {line for line, part in parts.items() if part.total() >= whole * _LEAST_SHARE}
    totals = totals_of(outline, by_stack, {i: line for i, line in line_of.items() if line in kept})
    found = []
    for line in sorted(kept, key=lambda line: (-parts[line].total(), line)):
        here = parts[line].total()
        if here >= totals[line] * _LEAST_NOT_HANDED_ON:
            found.append(OwnLine(line, functions[line], totals[line], *_main_call(parts[line])))
    return sorted(found[:limit], key=lambda row: -row.total)


def _main_call(weights: Counter[Function | None]) -> tuple[Function | None, int]:
    """A function says more than a note, such as that of its worker threads."""
    least = weights.total() * _LEAST_OF_A_CALL
    calls = [(call, weight) for call, weight in weights.most_common() if call and weight >= least]
    return min(calls, key=lambda item: item[0].kind is FrameKind.NOTE) if calls else (None, 0)
