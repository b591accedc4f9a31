"""The report as data, for JSON. docs/reference.md has the schema."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from attrs import asdict

from profcore.formats.report import memory
from profcore.formats.report.content import Content
from profcore.formats.report.style import Style
from profcore.formats.report.text import remarks, title_of
from profcore.formats.report.tree import STATES
from profcore.views.functions import Function
from profcore.views.hotspots import Line
from profcore.views.memory import Amount, own_lines
from profcore.views.units import measure

SCHEMA = 1

Data = dict[str, Any]


def function_data(function: Function) -> Data:
    return {
        "name": function.name,
        "file": function.path,
        "line": function.line,
        "kind": function.kind,
    }


def as_data(content: Content) -> Data:
    tables, hottest = content.tables, content.hottest
    amount = tables.samples.unit.amount

    def at(line: Line, function: Function) -> Data:
        source = tables.sources.get(line.file, {}).get(line.number)
        place = {"file": line.file, "line": line.number, "source": source and source.strip()}
        return function_data(function) | place

    def by_state(weights: Sequence[int]) -> Data:
        return {
            "total": amount(sum(weights)),
            **dict(zip(STATES, map(amount, weights), strict=True)),
        }

    def tree(part: Content | None) -> list[Data]:
        return [
            {"depth": row.depth, **function_data(row.function), **by_state(row.weights)}
            | {"recursive": row.is_recursive, "indirect": row.is_indirect}
            for row in (part.tree if part else ())
        ]

    return {
        "schema": SCHEMA,
        "title": title_of(content),
        "remarks": list(remarks(content, Style(False, content.total, tables.samples.unit))),
        "measure": measure(tables),
        "unit": tables.samples.unit,
        "total": amount(content.whole),
        "idle": amount(content.whole - content.total),
        "spinning": amount(content.spinning),
        "duration_seconds": tables.duration_ns / 1e9,
        "peak_rss": tables.peak_rss,
        "own_lines": [
            at(row.line, row.function)
            | {"total": amount(row.total)}
            | {"call": row.call and function_data(row.call) | {"total": amount(row.in_call)}}
            for row in content.own_lines
        ],
        "tree": tree(content),
        "awaits": tree(content.awaits),
        "functions": [
            function_data(function)
            | {"own": amount(own), "total": amount(hottest.totals[function])}
            for function, own in hottest.python + hottest.native
        ],
        "lines": [at(*place) | {"own": amount(own)} for place, own in hottest.lines],
        "groups": {
            title: [
                {"name": f"{name}  {remark}".rstrip(), **by_state(w)} for w, name, remark in rows
            ]
            for title, rows, _ in content.groups
        },
        "memory": _memory(content),
        "quality": asdict(content.quality),
    }


def _memory(content: Content) -> Data:
    return {
        name: Amount.of(series)._asdict()
        | {
            "lines": [
                function_data(Function.of(frame)) | {"line": frame.line} | size._asdict()
                for frame, size in own_lines(content.tables, series, content.own)[
                    : content.options.limit
                ]
            ]
        }
        for name, series in memory.events_of(content.tables).items()
    }
