"""The report."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve

from profcore.formats.report import text
from profcore.formats.report.captions import Captions
from profcore.formats.report.content import Content
from profcore.formats.report.options import Options
from profcore.formats.report.style import Style
from profcore.model.tables import Tables
from profcore.model.values import FrameKind
from profcore.views.hotspots import Hottest
from profcore.views.plumbing import folded
from profcore.views.sums import joined, regrouped, sums_of

__all__ = ["Options", "Style", "hottest", "report"]


def report(tables: Tables, options: Options, style: Style) -> str:
    return "\n".join(text.lines(Content(tables, options), style))


def hottest(tables: Tables, limit: int, style: Style) -> Iterator[str]:
    """The report's tables of functions alone. There are samples."""
    by_stack = joined(sums_of(tables).by_stack.values())
    tables, nodes = folded(tables, by_stack)
    found = Hottest(tables, regrouped(by_stack, nodes.__getitem__), limit)
    style = evolve(style, total=sum(by_stack.values()), unit=tables.samples.unit)
    captions = Captions(found.totals.keys(), style)
    for kind, top in (FrameKind.PYTHON, found.python), (FrameKind.NATIVE, found.native):
        yield from text.function_table(kind, top, found, style, captions)
