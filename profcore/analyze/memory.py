"""The samples of memory of one process after another, and what their hooks have missed."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from operator import attrgetter

from profcore.analyze import causes
from profcore.analyze.coverage import Coverage
from profcore.analyze.diagnostics import Diagnostics
from profcore.analyze.samples import ProcessSamples
from profcore.analyze.stacks import Namer, note
from profcore.model.context import Context
from profcore.model.heap import RESIDENT, new_heap
from profcore.model.rss import tracks_of, within
from profcore.model.series import FREES, Series, Unit
from profcore.model.spans import Span, holds, overlaps
from profcore.model.tables import ROOT
from profcore.model.values import Process, RssTrack
from profcore.spool import layout
from profcore.spool.file import Spool
from profcore.spool.records import Labels, RawBlock

_FLEETING_NS = 1_000_000_000
_CROWD = 8
_TIME = attrgetter("time_ns")
_CAUSES = {
    layout.BLOCKS_LOST: causes.BLOCKS_LOST,
    layout.FREES_LOST: causes.FREES_LOST,
    layout.FREES_UNSEEN: causes.FREES_UNSEEN,
    layout.HOOK_REMOVED: causes.HOOK_REMOVED,
    layout.PYTHON_UNHOOKED: causes.PYTHON_UNHOOKED,
    layout.LIBRARY_UNHOOKED: causes.LIBRARY_UNHOOKED,
}


class Memory:
    def __init__(self, namer: Namer) -> None:
        self._builder = namer.builder
        self._heap, self._frees = new_heap(), Series(FREES)
        self._resident = Series(RESIDENT, Unit.BYTES)
        self.series = self._resident, self._heap, self._frees

    def add(self, samples: ProcessSamples, diagnostics: Diagnostics) -> None:
        """Those of the same part of the same process."""
        spool, spans = samples.spool, samples.coverage.memory_spans
        if not spans:
            return
        epoch_ns, extent = spool.page.epoch_ns, samples.coverage.extent()
        freed = {
            first_ns: time_ns
            for time_ns, first_ns in spool.frees(extent[0], extent[1] + _FLEETING_NS)
        }
        blocks = list(spool.blocks(*extent))
        lone = _lone(blocks, freed)

        @cache
        def context_of(serial: int, tid: int, whole: bool, task: int, labels: Labels | None) -> int:
            return samples.context_of_block(serial, tid, whole, task, labels)

        columns = self._heap.columns
        for block in blocks:
            time_ns, first_ns, weight, size, task, node, serial, tid, kind, thinning = block
            leaf, traits = samples.stacks[node] if holds(spans, time_ns) else (ROOT, None)
            if not traits or leaf == ROOT or traits.is_own:
                continue
            context = context_of(serial, tid, not traits.gaps, task, traits.labels)
            for cause, library in traits.gaps:
                diagnostics.add(cause, samples.process, library)
            if traits.lacks_line:
                diagnostics.add(causes.JIT_LINE, samples.process)
            if kind == layout.TOUCHED:
                self._resident.append(time_ns + epoch_ns, weight, leaf, context)
                continue
            lifetime = max(freed[first_ns] - time_ns, 1) if first_ns in freed else 0
            held = weight if time_ns in lone else weight << thinning
            fresh = weight << thinning if kind == layout.NEW else 0
            row = time_ns + epoch_ns, held, leaf, context, size, time_ns - first_ns, lifetime, fresh
            for column, value in zip(columns, row, strict=True):
                column.append(value)
        self._add_late_frees(samples, freed)

    def _add_late_frees(self, samples: ProcessSamples, freed: dict[int, int]) -> None:
        """Of blocks that an earlier part may have."""
        spans, epoch_ns = samples.coverage.memory_spans, samples.spool.page.epoch_ns
        late = [
            (time_ns + epoch_ns, time_ns - first_ns)
            for first_ns, time_ns in freed.items()
            if first_ns <= spans[0][0] and holds(spans, time_ns)
        ]
        for time_ns, age in late:
            context = self._builder.context(Context(samples.process, samples.process.pid, ""))
            self._frees.append(time_ns, age, self._builder.stack([note("freed")]), context)


def _lone(blocks: Iterable[RawBlock], freed: Mapping[int, int]) -> set[int]:
    """The times of the thinned samples that soon went, and met few others of their stack.

    The blocks that such a one stands for followed one another, so its full weight would be a peak
    that never was.
    """
    lives: dict[int, list[Span]] = defaultdict(list)
    for time_ns, first_ns, _, _, _, node, _, _, _, thinning in blocks:
        if thinning and first_ns in freed and freed[first_ns] - time_ns < _FLEETING_NS:
            lives[node].append((time_ns, freed[first_ns]))
    lone = set()
    for own in lives.values():
        starts, ends = map(sorted, zip(*own, strict=True))
        for start_ns, end_ns in own:
            if bisect_left(starts, end_ns) - bisect_left(ends, start_ns) < _CROWD:
                lone.add(start_ns)
    return lone


def find_losses(
    spool: Spool, process: Process, coverage: Coverage, diagnostics: Diagnostics
) -> None:
    if not (spans := coverage.memory_spans):
        return
    told = set()
    for notice in spool.heap_notices[bisect_left(spool.heap_notices, spans[0][0], key=_TIME) :]:
        cause, key = _CAUSES.get(notice.kind), (notice.kind, notice.library)
        if cause and overlaps(spans, *notice[:2]) and (notice.value or key not in told):
            told.add(key)
            span = max(notice.since_ns, spans[0][0]), min(notice.time_ns, spans[-1][1])
            if not notice.value:  # It holds from then on.
                span = span[0], spans[-1][1]
            diagnostics.add(cause, process, notice.library, count=notice.value or 1, span=span)
    gaps = [*spool.damaged_spans(), *(e[:2] for e in spool.evictions), *spool.deleted_spans()]
    for span in gaps:
        if overlaps(spans, *span):
            diagnostics.add(causes.FREES_GONE, process, span=span)


def rss_of(spool: Spool, process: Process, coverage: Coverage) -> tuple[RssTrack, ...]:
    """A reading is written only when the size has changed."""
    first = max(bisect_right(spool.rss, coverage.spans[0][0], key=_TIME) - 1, 0)
    readings = spool.rss[first : bisect_right(spool.rss, coverage.spans[-1][1], key=_TIME)]
    if not readings:
        return ()
    last_ns = (
        coverage.spans[-1][1] if spool.alive and not spool.page.ending else spool.page.written_ns
    )
    times = [*map(_TIME, readings), max(last_ns, readings[-1].time_ns)]
    sizes = [reading.value for reading in (*readings, readings[-1])]
    epoch_ns = spool.page.epoch_ns
    return tracks_of(process, ((t + epoch_ns, s) for t, s in within(times, sizes, coverage.spans)))
