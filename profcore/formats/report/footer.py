"""The report's last part: how far the profile can be trusted."""

from __future__ import annotations

from collections.abc import Iterator

from profcore.formats.report.content import Content
from profcore.formats.report.style import Style
from profcore.views.quality import Problem
from profcore.views.text import import_path, plural, printable, wrapped

_MESSAGES_FOR_EACH_CODE = 3


def footer(content: Content, style: Style) -> Iterator[str]:
    quality, is_brief = content.quality, content.options.is_brief
    yield from style.heading("Quality")
    yield from wrapped(", ".join(quality.figures()), 2, style.width)
    for problem in quality.problems:
        code = printable(problem.code, 40)
        first, *rest = wrapped(f"{code} ({', '.join(_extent(problem))})", 2, style.width)
        yield from (first.replace(code, style.paint(code, "yellow"), 1), *rest)
        shown = problem.messages[: 1 if is_brief else _MESSAGES_FOR_EACH_CODE]
        messages = list(map(_with_short_paths, shown) if is_brief else shown)
        if others := len(problem.messages) - len(messages):
            messages[-1] += f" [{others:,} more like this]"
        for message in messages:
            yield from wrapped(message, 4, style.width)
    for hint in quality.hints:
        yield from wrapped(hint, 2, style.width)
    if events := [series.name for series in content.tables.series[1:] if series.is_event]:
        yield from wrapped(f"Other events: {', '.join(events)}", 2, style.width)


def _with_short_paths(message: str) -> str:
    words = message.split(" ")
    return " ".join((word.startswith("/") and import_path(word)) or word for word in words)


def _extent(problem: Problem) -> Iterator[str]:
    yield from (f"{problem.stage} stage", f"count {problem.count:,}")
    if problem.weight_ns is not None:
        yield f"{problem.weight_ns / 1e9:,.3f} s"
    if problem.processes > 1:
        yield plural(problem.processes, "process")
    if problem.libraries:
        first, more = problem.libraries[0].rpartition("/")[2], len(problem.libraries) - 1
        yield printable(first, 60) + f" and {more:,} more" * (more > 0)
