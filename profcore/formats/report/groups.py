"""The report's tables by process, thread and label, and of the GIL."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

from profcore.errors import ConfigError
from profcore.formats.report.tree import STATES
from profcore.model.context import GIL_HOLDER, SPAN_LABELS, Context, telling_labels
from profcore.model.tables import Tables
from profcore.model.values import FrameKind, Process, State
from profcore.options.config import BUILT_IN_LABELS
from profcore.views.functions import Function
from profcore.views.idle import Thread, thread_of
from profcore.views.text import plural, printable
from profcore.views.units import Scale

_NUMBER = re.compile(r"\d+")
_PLACES_NAMED = 3


def idle_line(tables: Tables, idle: dict[Thread, int], weight_ns: int) -> str:
    places: Counter[str] = Counter()
    for stack, count in Counter(idle.values()).items():
        frames = [tables.frames[index] for index in tables.frame_indexes(stack)]
        python = [frame for frame in frames if frame.kind is FrameKind.PYTHON]
        function = Function.of((python or frames)[-1])
        places[f"in {printable(function.name, 60)} {function.place}".rstrip()] += count
    where = ", ".join(
        f"{count:,} {place}" if len(places) > 1 else place
        for place, count in places.most_common(_PLACES_NAMED)
    )
    return (
        f"Left out: {plural(len(idle), 'thread')} idle throughout, {weight_ns / 1e9:,.3f} s, "
        f"{where}. Shares are of the rest."
    )


def process_name(process: Process, *, host: bool) -> str:
    where = process.worker or (process.host if host else "")
    if process.worker and process.worker[0].isdigit():
        where = f"worker {where},"
    return f"{where} pid {process.pid}  {printable(process.command, 70)}".lstrip()


def group_namer(group_by: str, tables: Tables) -> Callable[[Context], str]:
    """Gives the heading of a context's tree."""
    added = sorted({name for context in tables.contexts for name, _ in context.pairs})
    if group_by not in (
        known := list(dict.fromkeys(("process", *BUILT_IN_LABELS, "window", *added)))
    ):
        raise ConfigError(
            f"group_by must be one of {printable(', '.join(known))}, not {group_by!r}"
        )
    hosts = len({process.host for process in tables.processes}) > 1
    alike = Counter((p.host, p.pid, p.command) for p in tables.processes)

    def process(p: Process) -> str:
        repeated = alike[p.host, p.pid, p.command] > 1
        return process_name(p, host=hosts) + f"  (process {p.id})" * repeated

    def thread(c: Context) -> str:
        name = f"{printable(c.thread_name, 50)}, tid {c.tid}"
        return f"{name}, {process(c.process)}" if len(tables.processes) > 1 else name

    # Their names alone would not tell them apart.
    namers = {"process": lambda c: process(c.process), "thread": thread}
    return namers.get(group_by, lambda c: c.labels.get(group_by, f"[no {group_by}]"))


def child_namer(tables: Tables) -> Callable[[Process], str | None]:
    """Gives the heading of a child's tree, which identical workers share."""
    alike = defaultdict(list)
    for process in {tables.contexts[index].process for index in set(tables.samples.context)}:
        alike[_kind(process)].append(process)
    names = {}
    for processes in alike.values() if len(alike) > 1 else ():
        if processes[0].parent_id is not None:
            name = process_name(processes[0], host=False)
            if len(processes) > 1:
                name = f"{len(processes):,} processes  {_common([p.command for p in processes])}"
            names.update(dict.fromkeys(processes, name))
    return names.get


class GroupRow(NamedTuple):
    weights: tuple[int, ...]
    """In the order of STATES."""
    name: str
    remark: str = ""


class Table(NamedTuple):
    title: str
    rows: list[GroupRow]
    has_states: bool = True


_Group = list[tuple[Context, int]]


class Groups:
    def __init__(
        self, tables: Tables, weights: Mapping[int, int], scale: Scale, limit: int, least: float
    ) -> None:
        """`weights` are by context. Threads below `least` share a row."""
        self.weights = [(tables.contexts[index], weight) for index, weight in weights.items()]
        self.scale, self.limit, self.least = scale, limit, least
        self.many_processes = len({c.process.id for c, _ in self.weights}) > 1

    def tables(self) -> Iterator[Table]:
        if self.many_processes:
            yield self._processes()
        if len({thread_of(c) for c, _ in self.weights}) > len(self._split(lambda c: c.process.id)):
            yield self._threads()
        for name in telling_labels(context for context, _ in self.weights):
            if name not in (GIL_HOLDER, *SPAN_LABELS):
                yield self._by_label(name)
        if (holders := self._gil_holders()).rows:
            yield holders

    def _split(self, key: Callable[[Context], Hashable]) -> list[_Group]:
        groups = defaultdict(list)
        for context, weight in self.weights:
            groups[key(context)].append((context, weight))
        return list(groups.values())

    def _table(
        self,
        title: str,
        groups: list[_Group],
        caption: Callable[[_Group], tuple[str, str]],
        least: float = 0,
    ) -> Table:
        def weights(group: _Group) -> tuple[int, ...]:
            return tuple(sum(w for c, w in group if c.state is s) for s in STATES)

        groups.sort(key=lambda group: -sum(weight for _, weight in group))
        small = sum(sum(weights(group)) < least for group in groups)
        count = min(self.limit, len(groups) - small * (small > 1))
        rows = [GroupRow(weights(group), *caption(group)) for group in groups[:count]]
        if rest := groups[count:]:
            others = [item for group in rest for item in group]
            rows.append(GroupRow(weights(others), f"[{len(rest):,} more]"))
        return Table(title, rows)

    def _processes(self) -> Table:
        hosts = len({context.process.host for context, _ in self.weights}) > 1

        def caption(group: _Group) -> tuple[str, str]:
            each: Counter[Process] = Counter()
            for context, weight in group:
                each[context.process] += weight
            first = next(iter(each))
            if len(each) == 1:
                return printable(process_name(first, host=hosts)), ""
            low, high = map(self.scale.number, (min(each.values()), max(each.values())))
            where = f" on {printable(first.host, 40)}" * hosts
            command = _common([process.command for process in each])
            return f"{len(each):,} processes{where}, {low} to {high} each  {command}", ""

        return self._table("By process", self._split(lambda c: _kind(c.process)), caption)

    def _threads(self) -> Table:
        def caption(group: _Group) -> tuple[str, str]:
            threads = {thread_of(context) for context, _ in group}
            last = group[-1][0]
            if len(threads) > 1:
                return (
                    f"{_common([c.thread_name for c, _ in group])}  ({len(threads):,} threads)",
                    "",
                )
            where = f"pid {last.process.pid}, " * self.many_processes + f"tid {last.tid}"
            return printable(last.thread_name, 70), where

        kinds = Counter(map(_kind, {context.process for context, _ in self.weights}))
        in_pools = {thread_of(c) for c, _ in self.weights if c.caller_tid is not None}

        def key(context: Context) -> Hashable:
            kind = _kind(context.process)
            if thread_of(context) in in_pools:
                return kind, _NUMBER.sub("", context.thread_name), "pool"
            return (kind, context.thread_name) if kinds[kind] > 1 else thread_of(context)

        groups = self._split(key)
        if len(groups) > self.limit:
            groups = self._split(lambda context: _NUMBER.sub("", context.thread_name))
        return self._table("By thread", groups, caption, self.least)

    def _by_label(self, name: str) -> Table:
        def caption(group: _Group) -> tuple[str, str]:
            values = list({context.label(name) or "" for context, _ in group})
            count = f"  ({printable(plural(len(values), name))})" * (len(values) > 1)
            return _common(values) + count, ""

        groups = self._split(lambda context: context.label(name))
        if len(groups) > self.limit + 1 and name != "route":
            groups = self._split(lambda c: (value := c.label(name)) and _NUMBER.sub("#", value))
        groups = [group for group in groups if group[0][0].label(name) is not None]
        return self._table(f"By {printable(name)}", groups, caption)

    def _gil_holders(self) -> Table:
        waits: Counter[tuple[str, str | None]] = Counter()
        for context, weight in self.weights:
            if context.state is State.GIL:
                waits[context.thread_name, context.label(GIL_HOLDER)] += weight
        rows = []
        for (thread, holder), weight in waits.most_common(self.limit):
            cause = f"while {printable(holder, 90)} held it" if holder else "holder not seen"
            rows.append(GroupRow((0, 0, weight), f"{printable(thread, 50)}, {cause}"))
        return Table("Waiting for the GIL", rows, has_states=False)


def _kind(process: Process) -> Hashable:
    """What identical workers share."""
    command = _NUMBER.sub("", process.command)
    return process.host, process.parent_id, process.worker is None, command


def _common(names: list[str]) -> str:
    """Names that differ only in their numbers, with a `*` for each number that differs."""
    numbers = zip(*map(_NUMBER.findall, set(names)), strict=False)
    shared = (column[0] if len(set(column)) == 1 else "*" for column in numbers)
    return printable(_NUMBER.sub(lambda _: next(shared, "*"), names[0]), 70)
