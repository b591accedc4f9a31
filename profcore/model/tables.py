"""The compact form of a profile, which analysis builds and the views and formats read."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import compress

from attrs import Factory, evolve, frozen

from profcore.model.context import Context
from profcore.model.series import Series
from profcore.model.spans import union
from profcore.model.values import Diagnostic, Frame, Library, Process, RssTrack, State, Window

ROOT = -1
"""The parent of a stack's outermost node."""


@frozen(eq=False)
class Tables:
    """A whole profile. Stacks form a prefix tree in which a parent comes before its children.

    `frames` may hold equal entries, and any table may hold entries that no sample uses.
    """

    frames: Sequence[Frame] = ()
    node_parent: array[int] = Factory(lambda: array("i"))
    node_frame: array[int] = Factory(lambda: array("i"))
    contexts: Sequence[Context] = ()
    series: tuple[Series, ...] = Factory(lambda: (Series(),))
    """All that was measured. They share the stacks and contexts."""
    processes: tuple[Process, ...] = ()
    libraries: tuple[Library, ...] = ()
    windows: tuple[Window, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    rss: tuple[RssTrack, ...] = ()
    rate: int | None = None
    """The samples a second that were asked for."""
    sources: Mapping[str, Mapping[int, str]] = Factory(dict)
    """Source text by file and line, as the recording process compiled it."""
    private_sources: frozenset[str] = frozenset()
    """Those of the files that other users could not read."""

    @property
    def samples(self) -> Series:
        """The first series, which totals, reports and exports are of."""
        return self.series[0]

    def find(self, name: str) -> Series | None:
        return next((series for series in self.series if series.name == name), None)

    def only(self, series: Series) -> Tables:
        return evolve(self, series=(series,))

    def map_series(self, change: Callable[[Series], Series]) -> Tables:
        return evolve(self, series=tuple(map(change, self.series)))

    def map_processes(self, change: Callable[[Process], Process]) -> Tables:
        """Replaces each process, wherever it stands."""
        return evolve(
            self,
            processes=tuple(map(change, self.processes)),
            contexts=[evolve(c, process=change(c.process)) for c in self.contexts],
            windows=tuple(evolve(w, process=change(w.process)) for w in self.windows),
            rss=tuple(evolve(track, process=change(track.process)) for track in self.rss),
            diagnostics=tuple(
                evolve(d, process=d.process and change(d.process)) for d in self.diagnostics
            ),
        )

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

    @property
    def peak_rss(self) -> int | None:
        return max((max(track.size) for track in self.rss), default=None)

    def counted(self) -> Tables:
        """The profile that totals are taken from: with windows of both modes, running time."""
        if self.mode != "mixed":
            return self
        first, *others = self.series
        running = {i for i in set(first.context) if self.contexts[i].state is State.RUNNING}
        return evolve(self, series=(first.of_contexts(running), *others))

    def leaves(self) -> set[int]:
        return set().union(*(series.stack for series in self.series))

    def nodes_under(self, leaves: Iterable[int]) -> array[int]:
        """Every node of the stacks that end at `leaves`, once, with parents first."""
        parents, found = self.node_parent, array("i")
        seen = bytearray(len(parents) + 1)
        seen[ROOT] = True
        for node in leaves:
            while not seen[node]:
                seen[node] = True
                found.append(node)
                node = parents[node]
        if len(found) > len(parents) // 8:
            return array("i", compress(range(len(parents)), seen))
        return array("i", sorted(found))

    def nodes_covering(self, leaves: Collection[int]) -> Sequence[int]:
        """As `nodes_under`, or all nodes where to pick those out would take longer."""
        count = len(self.node_parent)
        return range(count) if len(leaves) > count // 16 else self.nodes_under(leaves)

    def per_node(self, value: int) -> array[int]:
        """A place for each node, and the last for ROOT."""
        return array("i", [value]) * (len(self.node_parent) + 1)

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
        """Adds a frame that stays apart from its equals."""
        self.frames.append(frame)
        return len(self.frames) - 1

    def node(self, parent: int, frame_index: int) -> int:
        # A dict tells keys apart by their low bits first, and few nodes share a parent.
        key = (frame_index << 32) + parent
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
