"""Makes the chunks of one profile, a span of time after the other, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from profcore.analyze.run import Progress, Run
from profcore.analyze.stacks import Namer
from profcore.formats.profcore.chunks import ChunkWriter
from profcore.model.tables import Tables, TablesBuilder
from profcore.spool.file import Spool, SpooledWindow

_SAMPLES_AT_ONCE = 20_000
_FINE_CUT = 1000
_NAMES_KEPT = 30 << 20

Chosen = Sequence[tuple[Spool, SpooledWindow]]


class Part(NamedTuple):
    tables: Tables
    until_ns: int
    accounts: Sequence[Sequence[int]]
    chunk: Callable[[dict[str, object] | None], bytes]
    """Takes a note. Call it once, before the next part is made."""


def cuts(spools: Collection[Spool], since_ns: int, until_ns: int, samples: int) -> list[int]:
    """Times that divide the span into parts of about that many samples, of all spools together."""
    fine = sorted(cut for spool in spools for cut in spool.cuts(since_ns, until_ns, _FINE_CUT))
    step = max(samples // _FINE_CUT, 1)
    return sorted({cut for cut in fine[step - 1 :: step] if since_ns < cut < until_ns})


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
        self._done: set[tuple[str, int]] = set()
        """The windows that have ended in an earlier part."""

    def make(
        self, top: str, windows: Chosen, until_ns: int, late: Collection[str]
    ) -> Iterator[Part]:
        """After a failure, begin anew from the last part that was kept."""
        spools = self._run.subtree(top)
        # perf's samples are matched with all of a process's at once.
        has_perf = any(spool.metadata.get("perf-span") for spool in spools)
        inner = [] if has_perf else cuts(spools, self.until_ns, until_ns, _SAMPLES_AT_ONCE)
        self._done &= {(spool.name, w.serial) for spool, w in windows}
        for end_ns in (*inner, max(until_ns, self.until_ns)):
            chosen = [
                (spool, w)
                for spool, w in windows
                if w.start_ns < end_ns or 0 < w.end_ns <= end_ns
                if (spool.name, w.serial) not in self._done
            ]
            if chosen:
                yield self._part(chosen, end_ns, late if end_ns >= until_ns else ())
            self._done |= {(s.name, w.serial) for s, w in chosen if 0 < w.end_ns <= end_ns}
            self.until_ns = end_ns

    def _part(self, chosen: Chosen, until_ns: int, late: Collection[str]) -> Part:
        progress = self._progress
        if progress.namer.size() > _NAMES_KEPT:
            progress.namer, self._writer = (
                Namer(TablesBuilder(), self._run.symbolizer),
                ChunkWriter(),
            )
        span = self.until_ns, until_ns
        tables = self._run.tables(chosen, span, progress, late, is_whole_run=self._is_whole_run)
        reach_ns = until_ns + chosen[0][0].page.epoch_ns

        def chunk(note: dict[str, object] | None) -> bytes:
            return self._writer.chunk(tables, note, progress.namer.code.unproved, until_ns=reach_ns)

        return Part(tables, until_ns, progress.accounts.state(), chunk)
