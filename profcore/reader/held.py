"""The blocks that one interval hands on to the next, so that each file tells all that is live."""

from __future__ import annotations

from attrs import evolve

from profcore.analyze import causes
from profcore.analyze.causes import Cause
from profcore.model.heap import heap_of, held_at, with_frees_applied
from profcore.model.series import HEAP, SeriesJoiner
from profcore.model.sources import SourceJoiner
from profcore.model.tables import Tables, TablesBuilder
from profcore.model.times import end_of
from profcore.model.trim import copy_series, trimmed
from profcore.model.values import Diagnostic

_LASTING = {
    cause.message: cause for cause in (causes.FREES_LOST, causes.FREES_GONE, causes.HOOK_REMOVED)
}


class Held:
    def __init__(self, *, is_late: bool) -> None:
        """`is_late`: another reader has delivered intervals."""
        self._blocks: Tables | None = None
        self._faults: set[Cause] = {causes.HELD_FORGOTTEN} if is_late else set()
        """They spoil what is live from then on."""

    def lose_interval(self) -> None:
        self._faults.add(causes.FREES_GONE)

    def add_to(self, part: Tables) -> Tables:
        """Give it one part after the other."""
        if heap_of(part) is None:
            self._blocks, self._faults = None, set()
            return part
        faults = [Diagnostic(c.code, c.stage, 1, c.message) for c in sorted(self._faults)]
        self._faults.update(_LASTING[d.message] for d in part.diagnostics if d.message in _LASTING)
        if self._blocks:
            part = with_frees_applied(_joined(part, self._blocks))
        self._blocks = trimmed(part.only(held_at(part, end_of(part) - 1)))
        return evolve(part, diagnostics=(*part.diagnostics, *faults))


def _joined(part: Tables, blocks: Tables) -> Tables:
    builder, heap, sources = TablesBuilder(), SeriesJoiner(), SourceJoiner()
    ids = {process.id for process in part.processes}
    living = {index for index, context in enumerate(blocks.contexts) if context.process.id in ids}
    series = copy_series(part, builder)
    heap.add(*copy_series(blocks.only(blocks.samples.of_contexts(living)), builder))
    heap.add(next(each for each in series if each.name == HEAP))
    for tables in (blocks, part):
        for file, texts in tables.sources.items():
            sources.add(file, texts.items(), private=file in tables.private_sources)
    return evolve(
        sources.onto(part),
        frames=builder.frames,
        node_parent=builder.node_parent,
        node_frame=builder.node_frame,
        contexts=builder.contexts,
        series=tuple(heap.finish() if each.name == HEAP else each for each in series),
    )
