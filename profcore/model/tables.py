"""The compact form of a profile, which analysis builds and storage and the exports read."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from attrs import Factory, define, evolve, frozen

from profcore.model.values import Diagnostic, Frame, Library, Process, State, Window

ROOT = -1
"""The parent of a stack's outermost node."""


def union(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """The same time as spans of start and end that are in order and do not touch."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


@frozen(cache_hash=True)
class Context:
    """All that a sample says besides its time, weight and stack. Many samples share one."""

    process: Process
    tid: int
    thread_name: str
    state: State = State.RUNNING
    complete: bool = True
    task: str | None = None
    """The name of an asyncio task, or the prefix of a Dask task."""
    task_scopes: tuple[int, ...] = ()
    """The `Window.task_scope` tokens that its task belongs to."""
    gil_holder: str | None = None
    """In the state `gil`: the code that held the GIL, as `function (thread name)`."""


@define
class Series:
    """Samples as columns, in order of time. A sample stands for the `weight` before its time."""

    time_ns: array[int] = Factory(lambda: array("q"))
    weight: array[int] = Factory(lambda: array("q"))
    stack: array[int] = Factory(lambda: array("i"))
    """The leaf node of each sample. No stack is empty."""
    context: array[int] = Factory(lambda: array("i"))

    def __len__(self) -> int:
        return len(self.time_ns)

    def append(self, time_ns: int, weight: int, stack: int, context: int) -> None:
        self.time_ns.append(time_ns)
        self.weight.append(weight)
        self.stack.append(stack)
        self.context.append(context)

    def take(self, rows: Sequence[int]) -> Series:
        columns = (self.time_ns, self.weight, self.stack, self.context)
        return Series(*(array(c.typecode, map(c.__getitem__, rows)) for c in columns))

    def in_time_order(self) -> Series:
        return self.take(sorted(range(len(self)), key=self.time_ns.__getitem__))

    def totals(self) -> dict[tuple[int, int], int]:
        """The summed weight of each pair of context and stack."""
        sums: dict[int, dict[int, int]] = {
            context: defaultdict(int) for context in set(self.context)
        }
        for context, stack, weight in zip(self.context, self.stack, self.weight, strict=True):
            sums[context][stack] += weight
        return {(c, stack): w for c, by_stack in sums.items() for stack, w in by_stack.items()}


@frozen
class Event:
    """The samples of one perf event. Its weights count `unit`s, not nanoseconds."""

    name: str
    unit: str
    series: Series


@frozen(eq=False)
class Tables:
    """A whole profile. Stacks form a prefix tree in which a parent comes before its children.

    `frames` may hold equal entries, and any table may hold entries that no sample uses.
    """

    frames: Sequence[Frame] = ()
    node_parent: array[int] = Factory(lambda: array("i"))
    node_frame: array[int] = Factory(lambda: array("i"))
    contexts: Sequence[Context] = ()
    samples: Series = Factory(Series)
    """The time of threads, in nanoseconds."""
    task_samples: Series = Factory(Series)
    """The wall time of asyncio tasks along their awaits, in nanoseconds."""
    events: tuple[Event, ...] = ()
    processes: tuple[Process, ...] = ()
    libraries: tuple[Library, ...] = ()
    windows: tuple[Window, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    rate: int | None = None
    """The samples a second that were asked for."""
    sources: Mapping[str, Mapping[int, str]] = Factory(dict)
    """Source text by file and line, as the recording process compiled it."""
    private_sources: frozenset[str] = frozenset()
    """Those of the files that other users could not read."""
    locate: Callable[[], Sequence[Frame]] | None = None
    """Gives `frames` again, with the files and lines of native code, which are slow to decode."""

    def located(self) -> Tables:
        """The same profile, with the files and lines of native frames."""
        return self if self.locate is None else evolve(self, frames=self.locate(), locate=None)

    @property
    def mode(self) -> str:
        """`cpu`, `wall` or, with windows of both, `mixed`."""
        modes = {window.mode for window in self.windows}
        return "mixed" if len(modes) > 1 else next(iter(modes), "cpu")

    @property
    def duration_ns(self) -> int:
        """The elapsed time during which a window was open."""
        spans = union((window.start_ns, window.end_ns) for window in self.windows)
        return sum(end - start for start, end in spans) + sum(w.folded_ns for w in self.windows)

    def counted(self) -> Tables:
        """The profile that totals are taken from: with windows of both modes, running time."""
        if self.mode != "mixed":
            return self
        used = self.samples.context
        running = {index for index in set(used) if self.contexts[index].state is State.RUNNING}
        rows = [row for row, index in enumerate(used) if index in running]
        return evolve(self, samples=self.samples.take(rows))

    def nodes_under(self, leaves: Iterable[int]) -> list[int]:
        """Every node of the stacks that end at `leaves`, once, with parents first."""
        seen = {ROOT}
        for node in leaves:
            while node not in seen:
                seen.add(node)
                node = self.node_parent[node]
        return sorted(seen)[1:]

    def frame_indexes(self, node: int) -> list[int]:
        """The stack that ends at `node`, root first."""
        indexes = []
        while node != ROOT:
            indexes.append(self.node_frame[node])
            node = self.node_parent[node]
        indexes.reverse()
        return indexes


class TablesBuilder:
    """Interns frames, stacks and contexts."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.node_parent = array("i")
        self.node_frame = array("i")
        self.contexts: list[Context] = []
        self._frame_indexes: dict[Frame, int] = {}
        self._nodes: dict[int, int] = {}
        self._context_indexes: dict[Context, int] = {}

    def frame(self, frame: Frame) -> int:
        index = self._frame_indexes.get(frame)
        if index is None:
            index = self._frame_indexes[frame] = self.distinct_frame(frame)
        return index

    def distinct_frame(self, frame: Frame) -> int:
        """Adds a frame that stays apart from its equals, because `locate` will tell them apart."""
        self.frames.append(frame)
        return len(self.frames) - 1

    def node(self, parent: int, frame_index: int) -> int:
        key = parent << 32 | frame_index
        node = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = len(self.node_frame)
            self.node_parent.append(parent)
            self.node_frame.append(frame_index)
        return node

    def stack(self, frames: Iterable[Frame], parent: int = ROOT) -> int:
        """The leaf node of `frames`, which are given root first, under `parent`."""
        for frame in frames:
            parent = self.node(parent, self.frame(frame))
        return parent

    def context(self, context: Context) -> int:
        index = self._context_indexes.get(context)
        if index is None:
            index = self._context_indexes[context] = len(self.contexts)
            self.contexts.append(context)
        return index

    def tables(self) -> Tables:
        """Tables with what was interned and no samples yet: add the rest with `attrs.evolve`."""
        return Tables(self.frames, self.node_parent, self.node_frame, self.contexts)
