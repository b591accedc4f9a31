"""A dump as text, in which threads and tasks at one place share a stack, or as JSON."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from attrs import asdict, evolve

from profcore.analyze.dump import TaskPlace, ThreadPlace
from profcore.formats.report.style import Style
from profcore.model.tables import ROOT, Tables, TablesBuilder
from profcore.model.values import FrameKind, State
from profcore.spool.page import Page
from profcore.views.functions import Function
from profcore.views.plumbing import fold_stacks
from profcore.views.text import plural, printable

_LISTED = 5
"""Of the threads or tasks at one place, the text names the few that have been there longest."""
_Place = TypeVar("_Place", ThreadPlace, TaskPlace)


class Dumped(NamedTuple):
    page: Page
    answered: bool
    threads: list[ThreadPlace]
    tasks: list[TaskPlace]


def as_json(dumped: Iterable[Dumped], tables: Tables) -> str:
    frames = list(map(asdict, tables.frames))

    def plain(place: ThreadPlace | TaskPlace) -> dict[str, Any]:
        return place._asdict() | {"stack": [frames[i] for i in tables.frame_indexes(place.stack)]}

    processes = [
        {
            "pid": page.pid,
            "parent_pid": page.parent_pid,
            "command": page.command,
            "answered": answered,
        }
        | {"threads": list(map(plain, threads)), "tasks": list(map(plain, tasks))}
        for page, answered, threads, tasks in dumped
    ]
    return json.dumps({"processes": processes})


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes = int(seconds // 60)
    return f"{minutes} min" if minutes < 120 else f"{minutes // 60} h {minutes % 60} min"


def _labels(place: ThreadPlace | TaskPlace) -> list[str]:
    return [f"{name}={value}" for name, value in place.labels.items()]


def _describe_thread(thread: ThreadPlace) -> str:
    facts = ["waiting for the GIL" if thread.state is State.GIL else thread.state.value]
    if thread.idle_seconds >= 0.5:
        facts[0] += f" for {_duration(thread.idle_seconds)}"
    if thread.here_seconds >= thread.idle_seconds + 1.5:  # Less may be chance.
        facts.append(f"seen at this line for {_duration(thread.here_seconds)}")
    facts += ["holds the GIL"] * thread.holds_gil + [f"in task {thread.task}"] * bool(thread.task)
    return f"Thread {thread.name} (tid {thread.tid}): {', '.join(facts + _labels(thread))}"


def _describe_task(task: TaskPlace) -> str:
    facts = [f"waiting for {_duration(task.waiting_seconds)}"]
    facts += [f"awaited by {task.awaited_by}"] * bool(task.awaited_by)
    return f"Task {task.name} (tid {task.tid}): {', '.join(facts + _labels(task))}"


class _Text:
    def __init__(self, tables: Tables, leaves: set[int], style: Style, *, plumbing: bool) -> None:
        self._style, self._tables = style, tables
        self._nodes = {leaf: leaf for leaf in leaves | {ROOT}}
        if not plumbing:
            folded = fold_stacks(tables, leaves - {ROOT}, builder := TablesBuilder())
            self._nodes |= {leaf: folded[leaf] for leaf in leaves - {ROOT}}
            self._tables = evolve(
                tables, node_parent=builder.node_parent, node_frame=builder.node_frame
            )

    def _stack(self, node: int) -> tuple[str, ...]:
        lines = []
        for frame in map(
            self._tables.frames.__getitem__, self._tables.frame_indexes(self._nodes[node])
        ):
            function = Function.of(frame)
            if frame.kind is FrameKind.PYTHON:
                function = function._replace(line=frame.line)
            lines.append(f"      {self._style.function(function)}")
        return tuple(lines)

    def groups(self, places: Sequence[_Place], headings: Sequence[str], noun: str) -> Iterator[str]:
        stacks = {node: self._stack(node) for node in {place.stack for place in places}}
        alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for place, heading in zip(places, headings, strict=True):
            alike[stacks[place.stack]].append(heading)
        for stack, own in alike.items():
            yield ""
            for heading in own[:_LISTED]:
                yield f"  {self._style.paint(printable(heading), 'bold')}"
            if more := len(own[_LISTED:]):
                yield f"  and {plural(more, f'more {noun}')} here, which --json lists"
            yield from stack


def as_lines(
    dumped: Sequence[Dumped], tables: Tables, *, plumbing: bool, color: bool
) -> Iterator[str]:
    style = Style(color)
    leaves = {place.stack for each in dumped for place in (*each.threads, *each.tasks)}  # type: ignore[attr-defined]
    text = _Text(tables, leaves, style, plumbing=plumbing)
    for page, answered, threads, tasks in dumped:
        counts = plural(len(threads), "thread") + f", {plural(len(tasks), 'waiting task')}" * bool(
            tasks
        )
        yield style.paint(f"Process {page.pid}  {printable(page.command, 200)}", "bold")
        yield f"  {counts}" if answered else "  It does not answer: it may be stopped."
        threads = sorted(
            threads, key=lambda t: (not t.holds_gil, t.tid != page.pid, -t.here_seconds // 1)
        )
        yield from text.groups(threads, list(map(_describe_thread, threads)), "thread")
        tasks = sorted(tasks, key=lambda task: -task.waiting_seconds)
        yield from text.groups(tasks, list(map(_describe_task, tasks)), "task")
        yield ""
    yield style.paint(
        "The innermost call is last. A thread's time is the least that it can be.", "dim"
    )
