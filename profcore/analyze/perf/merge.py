"""What perf's data files share while they are merged into one profile."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

from attrs import Factory, define

from profcore.analyze.diagnostics import Diagnostics
from profcore.analyze.perf import metadata
from profcore.analyze.perf.files import PerfFiles
from profcore.analyze.perf.python_threads import PythonThreads
from profcore.analyze.samples import ProcessSamples
from profcore.analyze.stacks import Namer
from profcore.model.series import Series
from profcore.model.spans import Span
from profcore.model.values import Library, Process
from profcore.spool.file import Spool, SpooledWindow


@define(eq=False, slots=False)
class PerfMerge:
    """Call `add_process` for each Python process, then `import_files`, which fills the rest."""

    files: PerfFiles
    spools: Mapping[str, Spool]
    windows: Sequence[tuple[Spool, SpooledWindow]]
    processes: Mapping[str, Process]
    """The Python processes of the profile, by the names of their spools."""
    new_id: Callable[[str], int]
    namer: Namer
    diagnostics: Diagnostics
    python: dict[Spool, tuple[PythonThreads, range]] = Factory(dict)
    counters: dict[str, Series] = Factory(dict)
    external: dict[int, Process] = Factory(dict)
    libraries: set[Library] = Factory(set)
    """Those of the external programs."""
    recorded: dict[tuple[int, str], list[tuple[Spool, list[Span]]]] = Factory(dict)
    """Whose perf recorded an event of a thread, and when, so that a second one is left out."""

    @cached_property
    def owners(self) -> list[Spool]:
        """The processes that ran perf."""
        return [spool for spool in self.spools.values() if spool.metadata.get("perf-span")]

    def add_process(self, samples: ProcessSamples, rows: range) -> None:
        if self.owners:
            threads = PythonThreads(samples, self.namer.builder, self.diagnostics)
            self.python[samples.spool] = threads, rows

    def ancestry(self, spool: Spool) -> Iterator[Spool]:
        for _ in self.spools:
            yield spool
            if spool.page.parent not in self.spools:
                return
            spool = self.spools[spool.page.parent]

    def own_cpu_ns(self, spool: Spool, window: SpooledWindow) -> int:
        """What the perfs among the window's descendants used themselves."""
        below = (owner for owner in self.owners if spool in self.ancestry(owner))
        return sum(metadata.perf_cpu_ns(owner, window.start_ns, window.end_ns) for owner in below)
