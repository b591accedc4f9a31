"""A profile as rows and columns, for other programs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from profcore.model.tables import Tables
from profcore.model.values import Frame, FrameKind
from profcore.model.workers import split_stack
from profcore.views.functions import Function
from profcore.views.hotspots import Hotspot, hotspots
from profcore.views.plumbing import folded
from profcore.views.sums import regrouped
from profcore.views.text import printable

_WHOLE = 10**6
_NUMBERS = ("pid", "tid")
_STACK_COLUMNS = ("function", "file", "line", "leaf", "stack", "caller")


def _line_of(frame: Frame) -> Function:
    return Function(frame.kind, frame.name, frame.file, frame.line if frame.file else None)


def rows(
    tables: Tables, by_stack: Mapping[int, int], *, by_line: bool, plumbing: bool
) -> list[Hotspot]:
    amount = tables.samples.unit.amount
    if not plumbing:
        tables, nodes = folded(tables, by_stack)
        by_stack = regrouped(by_stack, nodes.__getitem__)
    return [
        Hotspot(key.name, key.path, key.line, key.kind, amount(own), amount(total))
        for key, own, total in hotspots(tables, by_stack, _line_of if by_line else Function.of)
        if key.line or not by_line
    ]


def as_columns(tables: Tables) -> dict[str, list[Any]]:
    """Arrow, which both pandas and polars use, takes no text with undecodable bytes."""
    series, text = tables.samples, cache(lambda value: value and printable(value, _WHOLE))
    labels = {index: tables.contexts[index].labels for index in set(series.context)}
    names = dict.fromkeys(("host", *_NUMBERS, "thread", "state", "task"))
    names |= dict.fromkeys(sorted({name for each in labels.values() for name in each}))
    columns: dict[str, list[Any]] = {
        "time_ns": series.time_ns.tolist(),
        "weight": list(map(series.unit.amount, series.weight)),
    }

    def of_stack(node: int) -> tuple[Any, ...]:
        caller, own = split_stack(tuple(map(tables.frames.__getitem__, tables.frame_indexes(node))))
        python = [frame for frame in caller + own if frame.kind is FrameKind.PYTHON]
        place = (
            (text(python[-1].name), text(python[-1].file), python[-1].line)
            if python
            else (None,) * 3
        )
        stacks = ([text(frame.name) for frame in frames] for frames in (own, caller))
        return *place, text(own[-1].name), *stacks

    by_stack = {node: of_stack(node) for node in set(series.stack)}
    for position, name in enumerate(_STACK_COLUMNS):
        columns[name] = [by_stack[node][position] for node in series.stack]
    for name in names:
        convert = int if name in _NUMBERS else text
        values = {
            index: convert(each[name]) if name in each else None for index, each in labels.items()
        }
        columns[text(name) + "_label" * (name in columns)] = list(
            map(values.__getitem__, series.context)
        )
    return columns
