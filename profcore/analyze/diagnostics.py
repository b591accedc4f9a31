"""Adds up the losses of one profile into its diagnostics."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence

from attrs import define

from profcore.analyze.causes import Cause
from profcore.model.values import Diagnostic, Process
from profcore.symbols import LibraryFile

_LATEST_NS = (1 << 63) - 1


@define
class Extent:
    count: int = 0
    weight_ns: int = 0
    span: tuple[int, int] | None = None


class Diagnostics:
    def __init__(self, window_starts_ns: Iterable[int] = (), epoch_ns: int = 0) -> None:
        """Times are those of the monotonic clock, to which `epoch_ns` adds the time of day."""
        self._starts_ns = sorted(window_starts_ns)
        self._epoch_ns = epoch_ns
        self._extents: dict[tuple[Cause, Process | None, str | None, int], Extent] = {}
        self.unnamed: dict[LibraryFile | None, Extent] = defaultdict(Extent)
        """The libraries of frames without a name. None stands for generated code."""

    def add(
        self,
        cause: Cause,
        process: Process | None = None,
        library: str | None = None,
        *,
        count: int = 1,
        weight_ns: int = 0,
        span: tuple[int, int] | None = None,
    ) -> None:
        """Losses with a `span` are kept apart by window, so a filter can tell whose they are."""
        window = max(bisect_left(self._starts_ns, span[0]), 1) if span else 0
        extent = self._extents.setdefault((cause, process, library, window), Extent(span=span))
        extent.count += count
        extent.weight_ns += weight_ns
        if span and extent.span:
            extent.span = min(span[0], extent.span[0]), max(span[1], extent.span[1])

    def add_unnamed(self, files: Sequence[LibraryFile | None], count: int, weight_ns: int) -> None:
        """Samples count once, for the last of `files`: the library that is nearest to the leaf."""
        for file in files:
            extent = self.unnamed[file]
        if files:
            extent.count += count
            extent.weight_ns += weight_ns

    def _time_of_day(self, time_ns: int) -> int:
        return min(max(time_ns + self._epoch_ns, 0), _LATEST_NS)

    def finish(self) -> tuple[Diagnostic, ...]:
        return tuple(
            Diagnostic(
                cause.code,
                cause.stage,
                max(extent.count, 1),
                cause.message_for(library),
                process,
                library,
                extent.weight_ns or None,
                *map(self._time_of_day, extent.span or ()),
            )
            for (cause, process, library, _), extent in self._extents.items()
        )
