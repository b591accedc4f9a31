"""The text report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import chain

from attrs import evolve

from profcore.errors import ConfigError
from profcore.formats.report import memory
from profcore.formats.report.groups import Groups, group_namer, idle_line
from profcore.formats.report.style import STATES, Style, check_limit
from profcore.formats.report.tree import Calls
from profcore.model.context import Context
from profcore.model.recount import recounted
from profcore.model.series import TASK_TIME, Unit
from profcore.model.tables import Tables, TablesBuilder
from profcore.model.values import State
from profcore.views.idle import idle_threads, thread_of
from profcore.views.plumbing import fold_stacks
from profcore.views.quality import Quality, file_faults, quality_of
from profcore.views.sums import Sums, regrouped, sums_of
from profcore.views.text import plural, printable, wrapped
from profcore.views.units import measure

_MESSAGES_FOR_EACH_CODE = 3


def report(
    tables: Tables,
    *,
    group_by: str | None = None,
    min_percent: float = 1.0,
    limit: int = 10,
    plumbing: bool = False,
    color: bool = False,
) -> str:
    """`Profile.report` describes the arguments."""
    check_limit(limit)
    if not isinstance(min_percent, int | float) or not 0 <= min_percent <= 100:
        raise ConfigError(f"min_percent must be a number from 0 to 100, not {min_percent!r}")
    namer = None if group_by is None else group_namer(group_by, tables)
    if tables.mode == "mixed":
        tables = recounted(tables.counted())
    sums = sums_of(tables, namer)
    style = Style(color, sums.total, tables.samples.unit)
    quality = quality_of(tables, sums)
    lines = [style.paint(", ".join([_title(tables, sums, style), *file_faults(tables)]), "bold")]
    lines += (*memory.head(tables), *memory.line_tables(tables, color, limit))
    if style.total:
        shown, sums = (tables, sums) if plumbing else _folded(tables, sums)
        title = f"Call tree by {printable(group_by)}" if group_by else "Call tree"
        lines += _body(shown, sums, style, title, namer, min_percent, limit, whole=plumbing)
    for series in tables.series[1:]:
        if series.name == TASK_TIME and tables.mode == "wall":
            lines += _awaits(tables.only(series), color, min_percent, whole=plumbing)
    lines += _footer(quality, style)
    if events := [series.name for series in tables.series[1:] if series.is_event]:
        lines.append(f"  Other events: {printable(', '.join(events))}")
    return "\n".join(lines)


def hottest(tables: Tables, limit: int, *, color: bool) -> Iterator[str]:
    """The report's tables of functions alone. There are samples."""
    tables, sums = _folded(tables, sums_of(tables))
    style = Style(color, sums.total, tables.samples.unit)
    yield from Calls(tables, {None: sums.by_stack}, style, style.total).hottest_functions(limit)


def _folded(tables: Tables, sums: Sums) -> tuple[Tables, Sums]:
    """Tables whose stacks fit the new sums, not their own samples, which are left as they are."""
    builder = TablesBuilder()
    nodes = fold_stacks(tables, chain.from_iterable(sums.by_stack.values()), builder)
    folded = evolve(tables, node_parent=builder.node_parent, node_frame=builder.node_frame)
    del builder  # Its index is larger than all the rest.
    by_stack = {index: regrouped(part, nodes.__getitem__) for index, part in sums.by_stack.items()}
    return folded, sums._replace(by_stack=by_stack)


def _title(tables: Tables, sums: Sums, style: Style) -> str:
    names = list(dict.fromkeys(window.name for window in tables.windows))
    calls = sum(window.calls for window in tables.windows)
    subject = printable(names[0], 80) if len(names) == 1 and names[0] else "profcore"
    if calls > 1:
        subject += f" ({plural(calls, 'window')})"
    elapsed = f" in {tables.duration_ns / 1e9:,.3f} s" if tables.windows else ""
    if not sums.by_context:
        return f"{subject}: no samples{elapsed}"
    what = "of " * (style.unit is Unit.SECONDS) + measure(tables)
    threads = {thread_of(tables.contexts[index]) for index in sums.by_context}
    where = plural(len(threads), "thread")
    if (processes := len({process for process, _ in threads})) > 1:
        where += f" of {processes:,} processes"
    return f"{subject}: {style.scale.text(style.total)} {what}{elapsed}, on {where}"


def _body(
    tables: Tables,
    sums: Sums,
    style: Style,
    title: str,
    namer: Callable[[Context], str] | None,
    min_percent: float,
    limit: int,
    *,
    whole: bool,
) -> Iterator[str]:
    by_context = sums.by_context
    if idle := {} if whole else idle_threads(tables, *sums):
        busy = {i: w for i, w in by_context.items() if thread_of(tables.contexts[i]) not in idle}
        if busy_total := sum(busy.values()):
            yield style.paint(idle_line(tables, idle, style.total - busy_total), "dim")
            by_context, style = busy, evolve(style, total=busy_total)
    groups: dict[str | None, dict[int, Mapping[int, int]]] = defaultdict(dict)
    for index, weights in sums.by_stack.items():
        if index in by_context:
            groups[namer(tables.contexts[index]) if namer else None][index] = weights
    states = {tables.contexts[index].state for index in by_context}
    if states != {State.RUNNING}:
        style = evolve(style, states=tuple(s for s in STATES if s in states))
    calls = Calls(tables, groups, style, style.total * min_percent / 100)
    yield from style.heading(title, states=True)
    yield from calls.tree_lines(whole=whole)
    yield from calls.hottest_functions(limit)
    yield from calls.hottest_lines(limit)
    yield from Groups(tables, by_context, style, limit).lines()


def _awaits(tables: Tables, color: bool, min_percent: float, *, whole: bool) -> Iterator[str]:
    sums = sums_of(tables)
    if not whole:
        tables, sums = _folded(tables, sums)
    states = {tables.contexts[index].state for index in sums.by_context}
    style = Style(color, sums.total, states=tuple(s for s in STATES if s in states))
    if style.total:
        yield from style.heading("What tasks awaited, apart from the time of threads", states=True)
        calls = Calls(tables, {None: sums.by_stack}, style, style.total * min_percent / 100)
        yield from calls.tree_lines(whole=whole)


def _footer(quality: Quality, style: Style) -> Iterator[str]:
    yield from style.heading("Quality")
    yield f"  {', '.join(quality.figures())}"
    for problem in quality.problems:
        extent = [f"{problem.stage} stage", f"count {problem.count:,}"]
        if problem.weight_ns is not None:
            extent.append(f"{problem.weight_ns / 1e9:,.3f} s")
        if problem.processes > 1:
            extent.append(plural(problem.processes, "process"))
        if problem.libraries:
            first, more = problem.libraries[0].rpartition("/")[2], len(problem.libraries) - 1
            extent.append(printable(first, 60) + f" and {more:,} more" * (more > 0))
        yield f"  {style.paint(printable(problem.code, 40), 'yellow')} ({', '.join(extent)})"
        for message in problem.messages[:_MESSAGES_FOR_EACH_CODE]:
            yield from wrapped(message, 4)
        if (others := len(problem.messages) - _MESSAGES_FOR_EACH_CODE) > 0:
            yield f"    [{others:,} more like these]"
    for hint in quality.hints:
        yield from wrapped(hint, 2)
