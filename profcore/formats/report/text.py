"""The report as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from attrs import evolve

from profcore.formats.report import memory
from profcore.formats.report.captions import Captions
from profcore.formats.report.content import Content
from profcore.formats.report.footer import footer
from profcore.formats.report.style import Style
from profcore.formats.report.tree import DETAIL_FACTOR, TreeRow
from profcore.model.series import Unit
from profcore.model.values import FrameKind
from profcore.views.functions import Function
from profcore.views.hotspots import Hottest
from profcore.views.quality import file_faults
from profcore.views.text import columns, plural, printable, wrapped
from profcore.views.units import Scale, measure

_SCREEN = 66
_FEWEST_TREE_ROWS = 16
_BRIEF_ROWS = 3
_LEAST_FOR_A_CAPTION = 30
_MOST_LEVELS = 20
_LEAST_SPINNING = 0.02


def lines(content: Content, style: Style) -> Iterator[str]:
    """`style` has the colour and the width."""
    tables, options = content.tables, content.options
    style = evolve(style, total=content.total, unit=tables.samples.unit, states=content.states)
    above = [*_head(content, style), *memory.line_tables(content, style)]
    below = list(footer(content, style))
    if content.total:
        parts = [content, *filter(None, [content.awaits])]
        captions = _captions(content, [row for part in parts for row in part.tree], style)
        above += _own_lines(content, style, captions)
        tasks = _awaits(content.awaits, style, captions) if content.awaits else ()
        below[:0] = *_hottest(content, style, captions), *_groups(content, style), *tasks
        room = max(_SCREEN - len(above) - len(below) - 3, _FEWEST_TREE_ROWS)
        title = f"Call tree by {printable(options.group_by)}" if options.group_by else "Call tree"
        above += _tree(title, content.tree, room if options.is_brief else None, style, captions)
    return map(style.fitted, above + below)


def _captions(content: Content, rows: Sequence[TreeRow], style: Style) -> Captions:
    hottest = content.hottest
    functions = [row.function for row in rows]
    functions += (row.call for row in content.own_lines if row.call)
    functions += (
        function for function, _ in _top(hottest.python, content) + _top(hottest.native, content)
    )
    functions += (function for (_, function), _ in hottest.lines)
    return Captions(functions, style, (row.line.file for row in content.own_lines))


def title_of(content: Content) -> str:
    tables = content.tables
    names = list(dict.fromkeys(window.name for window in tables.windows))
    calls = sum(window.calls for window in tables.windows)
    subject = printable(names[0], 80) if len(names) == 1 and names[0] else "profcore"
    if calls > 1:
        subject += f" ({plural(calls, 'window')})"
    elapsed = f" in {tables.duration_ns / 1e9:,.3f} s" if tables.windows else ""
    if not content.threads:
        return ", ".join([f"{subject}: no samples{elapsed}", *file_faults(tables)])
    unit = tables.samples.unit
    what = "of " * (unit is Unit.SECONDS) + measure(tables)
    where = plural(len(content.threads), "thread")
    if (processes := len({process for process, _ in content.threads})) > 1:
        where += f" of {processes:,} processes"
    amount = Scale.of(unit, content.whole).text(content.whole)
    return ", ".join([f"{subject}: {amount} {what}{elapsed}, on {where}", *file_faults(tables)])


def remarks(content: Content, style: Style) -> Iterator[str]:
    if content.idle:
        yield content.idle
    if content.spinning > content.total * _LEAST_SPINNING:
        yield (
            f"Spinning: {style.scale.text(content.spinning)} "
            f"({content.spinning / content.total:.0%}), in which pools' threads only waited. "
            "Fewer threads would waste less."
        )
    if content.program:
        yield f"All code is installed, so {content.program} counts as yours. --own changes that."
    for name in content.own.unmatched():
        yield f"No sampled file is in {name!r}: name a package, a file or a folder."


def _head(content: Content, style: Style) -> Iterator[str]:
    yield from (style.paint(line, "bold") for line in wrapped(title_of(content), 0, style.width))
    for text in memory.head(content.tables):
        yield from wrapped(text, 0, style.width)
    for text in remarks(content, style):
        yield from (style.paint(line, "dim") for line in wrapped(text, 0, style.width))


def _padded(cells: Iterable[str]) -> list[str]:
    cells = list(cells)
    width = max(map(columns, cells))
    return [cell + " " * (width - columns(cell)) for cell in cells]


def _own_lines(content: Content, style: Style, captions: Captions) -> Iterator[str]:
    if not (rows := content.own_lines):
        return
    room = style.room_after(style.amount(style.total))
    places = _padded(["line", *(captions.line(row.line, room * 3 // 10) for row in rows)])
    calls = [
        f"{style.number(row.in_call)} {captions.call(row.call, room * 7 // 20)}" if row.call else ""
        for row in rows
    ]
    calls = (
        [f"{call}  " for call in _padded(["in the call", *calls])]
        if any(calls)
        else [""] * len(places)
    )
    texts = [
        content.source(row.line.file, row.line.number) or f"in {printable(row.function.name)}"
        for row in rows
    ]
    *title, figures = style.heading("Your lines", "total")
    yield from title
    yield figures + style.paint(f"  {places[0]}  {calls[0]}".rstrip(), "dim")
    for row, place, call, text in zip(rows, places[1:], calls[1:], texts, strict=True):
        yield f"{style.amount(row.total)}  {place}  {style.paint(call, 'cyan')}{text}"


def _tree(
    title: str, rows: Sequence[TreeRow], most: int | None, style: Style, captions: Captions
) -> Iterator[str]:
    blank, title, *names = style.heading(title, states=True)
    hints = ["… stands for frames that --libraries shows"] * any(row.is_indirect for row in rows)
    if most and len(rows) > most:
        hints = [
            f"{most} rows of the {len(rows):,} that --min-percent 1 shows",
            *(["… needs --libraries"] if hints else []),
        ]
        order = sorted(range(len(rows)), key=lambda i: (-rows[i].rank, rows[i].depth))
        rows = [rows[index] for index in sorted(order[:most])]
    yield from (
        blank,
        title + style.paint(f"  ({'; '.join(hints)})" if hints else "", "dim"),
        *names,
    )
    room = style.room_after(style.by_state([style.total, 0, 0])) - 2
    deepest = max(min((room - _LEAST_FOR_A_CAPTION) // 3, _MOST_LEVELS), 3)
    indents = [""]
    for row, is_last in zip(rows, _are_last(rows), strict=True):
        indent = indents[row.depth]
        branch, rail = ("", "") if not row.depth else ("└─ ", "   ") if is_last else ("├─ ", "│  ")
        below = indent + rail
        indents[row.depth + 1 :] = [
            f"{row.depth}» ".rjust(6) if len(below) >= 3 * deepest else below
        ]
        branch = indent + branch + "… " * row.is_indirect
        start = f"{style.by_state(row.weights)}  {style.paint(branch, 'dim')}"
        end = style.paint("  [recursive]", "dim") * row.is_recursive
        yield start + captions.function(row.function, style.room_after(start + end)) + end


def _are_last(rows: Sequence[TreeRow]) -> list[bool]:
    """Of their parents' children."""
    are_last, later = [], [-1]
    for row in reversed(rows):
        while later[-1] > row.depth:
            later.pop()
        are_last.append(later[-1] != row.depth)
        later.append(row.depth)
    return are_last[::-1]


def _awaits(tasks: Content, style: Style, captions: Captions) -> Iterator[str]:
    if tasks.total:
        style = evolve(style, total=tasks.total, states=tasks.states)
        title = "What tasks awaited, apart from the time of threads"
        yield from _tree(
            title,
            tasks.tree,
            _FEWEST_TREE_ROWS if tasks.options.is_brief else None,
            style,
            captions,
        )


def _top(functions: list[tuple[Function, int]], content: Content) -> list[tuple[Function, int]]:
    if not content.options.is_brief:
        return functions
    least = content.total * DETAIL_FACTOR / 100
    return [item for item in functions[:_BRIEF_ROWS] if item[1] >= least]


def function_table(
    kind: FrameKind,
    top: list[tuple[Function, int]],
    hottest: Hottest,
    style: Style,
    captions: Captions,
) -> Iterator[str]:
    if top:
        title = f"Hottest {'Python' if kind is FrameKind.PYTHON else 'native'} functions"
        yield from style.heading(title, "self", "total")
    for function, weight in top:
        start = f"{style.amount(weight)}  {style.amount(hottest.totals[function])}  "
        yield start + captions.function(function, style.room_after(start))


def _hottest(content: Content, style: Style, captions: Captions) -> Iterator[str]:
    hottest = content.hottest
    for kind, top in (FrameKind.PYTHON, hottest.python), (FrameKind.NATIVE, hottest.native):
        yield from function_table(kind, _top(top, content), hottest, style, captions)
    if content.options.is_brief or not hottest.lines:
        return
    yield from style.heading("Hottest lines")
    room = style.room_after(style.amount(style.total)) * 3 // 10
    places = _padded(captions.line(line, room) for (line, _), _ in hottest.lines)
    names = _padded(captions.name(function, room) for (_, function), _ in hottest.lines)
    for ((line, _), weight), place, name in zip(hottest.lines, places, names, strict=True):
        place = style.paint(place, "dim")
        text = content.source(line.file, line.number)
        yield f"{style.amount(weight)}  {place}  {name}  {text}".rstrip()


def _groups(content: Content, style: Style) -> Iterator[str]:
    for title, rows, has_states in content.groups:
        yield from style.heading(title, states=has_states)
        for weights, name, remark in rows:
            figures = style.by_state(weights) if has_states else style.amount(sum(weights))
            yield f"{figures}  {name}  {style.paint(remark, 'dim')}".rstrip()
