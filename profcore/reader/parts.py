"""Makes the chunks of one profile, a span of time after the other, in bounded memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from profcore.analyze.cuts import cuts
from profcore.analyze.run import Chosen, Progress, Run
from profcore.formats.profcore.chunks import ChunkWriter
from profcore.model.tables import Tables

_SAMPLES_AT_ONCE = 8_000
_MOST_BYTES = 30 << 20
"""Beyond this, the next chunk stands alone, so that what the earlier ones had can be forgotten."""


class Part(NamedTuple):
    tables: Tables
    until_ns: int
    accounts: Sequence[Sequence[int]]
    unproved: Mapping[str, set[int]]
    """Source lines that have lost the text that an earlier part gave them."""
    chunk: Callable[[dict[str, object] | None], bytes]
    """Takes a note. Call it once, before the next part is made."""


class Parts:
    def __init__(
        self, run: Run, since_ns: int, accounts: Sequence[Sequence[int]] = (), *, is_whole_run: bool
    ) -> None:
        """`accounts` are those of the part that ends at `since_ns`."""
        self._run = run
        self.until_ns = since_ns
        self._is_whole_run = is_whole_run
        self._progress = Progress(run.symbolizer, accounts)
        self._writer = ChunkWriter()
        self.done: dict[str, set[int]] = defaultdict(set)
        """By spool, the serials of the windows that have ended in an earlier part."""

    def make(
        self, top: str, windows: Chosen, until_ns: int, late: Collection[str]
    ) -> Iterator[Part]:
        """None of `windows` is `done`. After a failure, begin anew from the last part kept."""
        spools = self._run.subtree(top)
        # perf's samples are matched with all of a process's at once.
        has_perf = self._run.has_perf(top)
        inner = [] if has_perf else cuts(spools, self.until_ns, until_ns, _SAMPLES_AT_ONCE)
        for name in self.done.keys() - self._run.spools.keys():
            del self.done[name]
        for name, serials in self.done.items():
            serials.intersection_update(self._run.spools[name].windows)
        for end_ns in (*inner, max(until_ns, self.until_ns)):
            chosen = [(s, w) for s, w in windows if w.start_ns < end_ns or 0 < w.end_ns <= end_ns]
            if chosen:
                yield self._part(chosen, end_ns, late if end_ns >= until_ns else ())
            for spool, w in chosen:
                if 0 < w.end_ns <= end_ns:
                    self.done[spool.name].add(w.serial)
            windows = [(s, w) for s, w in windows if not 0 < w.end_ns <= end_ns]
            self.until_ns = end_ns

    def _part(self, chosen: Chosen, until_ns: int, late: Collection[str]) -> Part:
        progress = self._progress
        if progress.size() > _MOST_BYTES:
            progress.forget()
            self._writer = ChunkWriter()
        span = self.until_ns, until_ns
        tables = self._run.tables(chosen, span, progress, late, is_whole_run=self._is_whole_run)
        reach_ns = until_ns + chosen[0][0].page.epoch_ns

        def chunk(note: dict[str, object] | None) -> bytes:
            return self._writer.chunk(tables, note, progress.namer.code.unproved, until_ns=reach_ns)

        return Part(
            tables, until_ns, progress.accounts.state(), progress.namer.code.unproved, chunk
        )
