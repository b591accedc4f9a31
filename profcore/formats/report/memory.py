"""What the report says of memory."""

from __future__ import annotations

from collections.abc import Iterator

from profcore.formats.report.content import Content
from profcore.formats.report.style import Style
from profcore.model.heap import ALLOCATED, EVENTS, LIVE, PEAK, RESIDENT
from profcore.model.series import Series, Unit
from profcore.model.tables import Tables
from profcore.model.values import Frame, FrameKind
from profcore.views.functions import Function
from profcore.views.memory import Amount, own_lines, peak_rss_text, unexplained_growth
from profcore.views.text import printable, short_path

_TITLES = {
    PEAK: "At the heap's peak",
    LIVE: "Still live",
    ALLOCATED: "Allocated",
    RESIDENT: "Where RSS grew",
}
_SMALLEST_SHARE = 0.005


def events_of(tables: Tables) -> dict[str, Series]:
    return {s.name: s for s in tables.series if s.name in EVENTS and s.unit is Unit.BYTES}


def head(tables: Tables) -> Iterator[str]:
    """The lines below the title."""
    if peak := peak_rss_text(tables):
        yield f"Peak RSS: {peak}"
    events = events_of(tables)
    words = {PEAK: "at its peak", LIVE: "still live", ALLOCATED: "allocated in all"}
    if parts := [f"{Amount.of(events[name])} {words[name]}" for name in words if name in events]:
        yield f"Heap: {', '.join(parts)}"
    if hint := unexplained_growth(tables):
        yield hint


def line_tables(content: Content, style: Style) -> Iterator[str]:
    tables = content.tables
    events = events_of(tables)
    names = [PEAK, LIVE, *[RESIDENT] * bool(unexplained_growth(tables))]
    for name in [tables.samples.name] if tables.samples.is_event else names:
        if events.get(name):
            yield from style.heading(f"{_TITLES[name]}, by your own line")
            yield from _rows(content, events[name], style)


def place_of(frame: Frame) -> str:
    if frame.kind is FrameKind.PYTHON and frame.file and frame.line:
        return f"{printable(short_path(frame.file), 50)}:{frame.line}"
    return Function.of(frame).place


def _rows(content: Content, series: Series, style: Style) -> Iterator[str]:
    tables, limit = content.tables, content.options.limit
    lines, total = own_lines(tables, series, content.own), sum(series.weight)
    top = [line for line in lines[:limit] if line[1].size >= total * _SMALLEST_SHARE]
    cells = [
        (place_of(frame), printable(frame.name, 40), content.source(frame.file, frame.line))
        for frame, _ in top
    ]
    size_width = max((len(str(amount)) for _, amount in top), default=0)
    # A library's long names must not push the user's own text off the screen.
    aligned = [cell for cell in cells if cell[2]] or cells
    place_width, name_width = (max((len(cell[i]) for cell in aligned), default=0) for i in (0, 1))
    for (_, amount), (place, name, text) in zip(top, cells, strict=True):
        figures = f"  {amount!s:>{size_width}} {amount.size / total:6.1%}"
        padded = place.ljust(place_width), name.ljust(name_width)
        if style.room_after("  ".join([figures, *padded, text])) >= 0:
            place, name = padded
        yield f"{figures}  {style.paint(place, 'dim')}  {name}  {text}".rstrip()
    if rest := lines[len(top) :]:
        size = str(Amount(sum(amount.size for _, amount in rest), 0))
        yield style.paint(f"  {size:>{size_width}} in {len(rest):,} more", "dim")
