"""All that a report says, before it becomes text or JSON."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain

from attrs import evolve

from profcore.formats.report.groups import (
    Groups,
    Table,
    child_namer,
    group_namer,
    idle_line,
)
from profcore.formats.report.options import Options
from profcore.formats.report.tree import STATES, Calls, Group, TreeRow
from profcore.model.context import Context
from profcore.model.heap import EVENTS
from profcore.model.recount import recounted
from profcore.model.select import select_windows
from profcore.model.series import TASK_TIME
from profcore.model.tables import Tables
from profcore.model.values import State
from profcore.model.workers import SPINNING
from profcore.views.calltree import totals_of
from profcore.views.hotspots import Hottest, OwnLine, own_lines
from profcore.views.idle import idle_threads, thread_of
from profcore.views.outline import Outline
from profcore.views.own import OwnCode
from profcore.views.plumbing import folded
from profcore.views.quality import quality_of
from profcore.views.sums import Sums, joined, regrouped, sums_of
from profcore.views.text import printable
from profcore.views.units import Scale


class Content:
    """`total` is the weight that shares are of, which leaves out idle threads."""

    def __init__(self, tables: Tables, options: Options) -> None:
        if tables.mode == "mixed":
            tables = recounted(tables.counted())
        self.tables, self.options = tables, options
        self._headings = _headings(tables, options.group_by)
        sums = sums_of(tables, self._headings)
        self.quality, self.whole = quality_of(tables, sums), sums.total
        self.threads = {thread_of(tables.contexts[index]) for index in sums.by_context}
        self._shown, self._nodes = tables, None
        if not options.plumbing:
            self._shown, self._nodes = folded(tables, chain.from_iterable(sums.by_stack.values()))
        self.idle: str | None = None
        self._sums = self._without_idle(self._moved(sums))
        self.total = self._sums.total
        states = {tables.contexts[index].state for index in self._sums.by_context}
        self.states = tuple(s for s in STATES if s in states) if states != {State.RUNNING} else ()
        self._by_stack = joined(self._sums.by_stack.values())
        self.own = OwnCode(tables, options.own, options.not_own)
        self.program = self.own.program(self._shown, self._by_stack)
        """The installed package that counts as the user's, as nothing else does."""
        if self.program:
            self.own = self.own.including(self.program)

    def source(self, file: str | None, number: int | None) -> str:
        """The text of a line, fit to print. Empty if the profile lacks it."""
        return printable(self.tables.sources.get(file or "", {}).get(number or 0, "").strip())

    def _moved(self, sums: Sums) -> Sums:
        if (nodes := self._nodes) is None:
            return sums
        by_stack = {i: regrouped(part, nodes.__getitem__) for i, part in sums.by_stack.items()}
        return sums._replace(by_stack=by_stack)

    def _without_idle(self, sums: Sums) -> Sums:
        tables = self._shown
        idle = {} if self.options.plumbing else idle_threads(tables, *sums)
        busy = {
            i: w for i, w in sums.by_context.items() if thread_of(tables.contexts[i]) not in idle
        }
        if not idle or not sum(busy.values()):
            return sums
        self.idle = idle_line(tables, idle, sums.total - sum(busy.values()))
        return Sums(busy, {index: part for index, part in sums.by_stack.items() if index in busy})

    @cached_property
    def _outline(self) -> Outline:
        return Outline(self._shown, self._by_stack.keys(), self.own)

    @cached_property
    def own_lines(self) -> list[OwnLine]:
        if self.tables.samples.name in EVENTS:  # Memory has tables of its own.
            return []
        contexts, sums = self.tables.contexts, self._sums.by_stack
        for_gil = joined(part for i, part in sums.items() if contexts[i].state is State.GIL)
        every, gil = (
            regrouped(w, self._outline.leaves.__getitem__) for w in (self._by_stack, for_gil)
        )
        return own_lines(self._outline.tables, every, gil, self.own, self.options.limit)

    @cached_property
    def tree(self) -> list[TreeRow]:
        groups = (
            self._by_window() if self.options.group_by == "window" else self._grouped(self._sums)
        )
        smallest = self.total * self.options.percent / 100
        if not self.options.folds_libraries:
            return list(Calls(self._shown, list(groups), smallest, None, self.own).rows())
        outline = self._outline
        leaf = outline.leaves.__getitem__
        moved = [
            (headings, {index: regrouped(part, leaf) for index, part in weights.items()})
            for headings, weights in groups
        ]
        return list(Calls(outline.tables, moved, smallest, outline, self.own).rows())

    def _grouped(self, sums: Sums, *above: str) -> Iterator[Group]:
        groups: dict[tuple[str, ...], dict[int, Mapping[int, int]]] = defaultdict(dict)
        for index, weights in sums.by_stack.items():
            if index in self._sums.by_context:
                groups[*above, *self._headings(self.tables.contexts[index])][index] = weights
        yield from groups.items()

    def _by_window(self) -> Iterator[Group]:
        """A sample stands under each name of a window that covers it."""
        windows = defaultdict(list)
        for window in self.tables.windows:
            windows[window.name or "[no name]"].append(window)
        bare = evolve(self.tables.only(self.tables.samples), rss=(), diagnostics=())
        for name, its_windows in windows.items():
            by_stack: dict[int, dict[int, int]] = defaultdict(dict)
            for (index, stack), weight in (
                select_windows(bare, its_windows).samples.totals().items()
            ):
                if weight:
                    by_stack[index][stack] = weight
            yield from self._grouped(self._moved(Sums({}, by_stack)), name)

    @cached_property
    def hottest(self) -> Hottest:
        return Hottest(self._shown, self._by_stack, self.options.limit)

    @cached_property
    def spinning(self) -> int:
        frames = self._shown.frames
        keys = {index: 0 for index, frame in enumerate(frames) if frame.name == SPINNING.name}
        return totals_of(self._shown, self._by_stack, keys)[0] if keys else 0

    @cached_property
    def groups(self) -> Sequence[Table]:
        scale = Scale.of(self.tables.samples.unit, self.total)
        least = self.total * self.options.percent / 100 * self.options.is_brief
        groups = Groups(self.tables, self._sums.by_context, scale, self.options.limit, least)
        return list(groups.tables())

    @cached_property
    def awaits(self) -> Content | None:
        """The time of asyncio tasks, if that is beside the time of threads."""
        tasks = next((s for s in self.tables.series[1:] if s.name == TASK_TIME), None)
        if not tasks or self.tables.mode != "wall":
            return None
        return Content(self.tables.only(tasks), evolve(self.options, group_by=None))


def _headings(tables: Tables, group_by: str | None) -> Callable[[Context], tuple[str, ...]]:
    """Those above a context's stacks. If no label groups them, a child's are its process."""
    if group_by not in (None, "window"):
        name = group_namer(group_by or "", tables)
        return lambda context: (name(context),)
    child = child_namer(tables)
    return lambda context: tuple(filter(None, [child(context.process)]))
