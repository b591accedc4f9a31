"""From a spool directory to the tables of chosen windows, across the tree of processes."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from attrs import evolve

from profcore.analyze import causes, losses
from profcore.analyze.causes import Cause
from profcore.analyze.children import Accounts
from profcore.analyze.coverage import Coverage
from profcore.analyze.diagnostics import Diagnostics
from profcore.analyze.libraries import Libraries
from profcore.analyze.perf.files import PerfFiles
from profcore.analyze.perf.importer import import_files
from profcore.analyze.perf.merge import PerfMerge
from profcore.analyze.perf.unwinding import Unwinder
from profcore.analyze.samples import ProcessSamples
from profcore.analyze.source_text import Sources
from profcore.analyze.stacks import Namer
from profcore.errors import FormatError
from profcore.model.recount import recounted
from profcore.model.select import select_windows
from profcore.model.series import TASK_TIME, Series
from profcore.model.spans import Span
from profcore.model.tables import Tables, TablesBuilder
from profcore.model.values import Library, Process, Stage, Window, joined_libraries
from profcore.spool import layout
from profcore.spool.directory import SpoolDirectory
from profcore.spool.file import Spool, SpooledWindow
from profcore.spool.page import HAS_WINDOWS
from profcore.symbols import Symbolizer

Chosen = Sequence[tuple[Spool, SpooledWindow]]

_LAST_SLICE_NS = 100_000_000
_SAMPLES_AT_ONCE = 100_000
"""A raw sample takes twenty times the memory of a finished one."""


class Progress:
    """What the parts of one profile hand on, when it is made a span of time after the other."""

    def __init__(self, symbolizer: Symbolizer, accounts: Iterable[Sequence[int]] = ()) -> None:
        self.namer = Namer(TablesBuilder(), symbolizer)
        self.accounts = Accounts(accounts)


class Run:
    """Reads each spool once, and each library once, however many profiles are made of them."""

    def __init__(
        self,
        directory: SpoolDirectory,
        *,
        sources: Sources | None = None,
        make_unwinder: Callable[[], Unwinder] | None = None,
        new_id: Callable[[], int] | None = None,
    ) -> None:
        """`new_id` numbers the processes that only perf sees."""
        self.directory = directory
        self.perf_files = PerfFiles(directory, make_unwinder)
        self.spools: dict[str, Spool] = {}
        self.symbolizer = Symbolizer()
        self.libraries = Libraries(directory, self.symbolizer)
        self._sources = sources
        self._children: dict[str, list[Spool]] = defaultdict(list)
        self._ids: dict[str, int] = defaultdict(new_id or self._unused_id)

    def discover(self) -> None:
        names = [name for name in self.directory.names() if name not in self.spools]
        pages = [(page, name) for name in names if (page := self.directory.page(name))]
        for page, name in sorted(pages, key=lambda pair: pair[0].started_ns):
            spool = self.spools[name] = Spool(self.directory, name, page)
            self._ids[name] = page.process_id
            # A parent starts before its child, so no damage can make a cycle.
            has_parent = page.parent in self.spools and page.parent != name
            self._children[page.parent if has_parent else ""].append(spool)

    def forget(self, spool: Spool) -> bool:
        """False while it has descendants, whose ancestry it is part of."""
        if self._children.get(spool.name) or spool not in self._children.get(spool.page.parent, ()):
            return False
        self._children[spool.page.parent].remove(spool)
        self._children.pop(spool.name, None)
        del self.spools[spool.name], self._ids[spool.name]
        return True

    def _unused_id(self) -> int:
        return max(self._ids.values(), default=-1) + 1

    def subtree(self, top: str, follow: Callable[[Spool], bool] | None = None) -> list[Spool]:
        """`top` and its descendants, parents first. The empty name stands for all spools."""
        found = [self.spools[top]] if top else list(self._children[""])
        for spool in found:
            found += filter(follow, self._children.get(spool.name, ()))
        return found

    def update(self, top: str) -> None:
        for spool in self.subtree(top):
            spool.update()

    def windows(self, spools: Iterable[Spool]) -> list[tuple[Spool, SpooledWindow]]:
        """One that is still open has the end 0. An heir's begins when it took over, if it did."""
        found = []
        for spool in spools:
            page = spool.page
            for w in spool.windows.values():
                if w.flags & layout.PART:
                    continue
                if not w.end_ns and (page.ending or not spool.alive):
                    w = w._replace(end_ns=max(w.start_ns, page.written_ns))
                if w.flags & layout.INHERITED:
                    inherited_ns = page.inherited_ns or self._orphaned_ns(spool, w)
                    if not inherited_ns or 0 < w.end_ns <= inherited_ns:
                        continue
                    w = w._replace(start_ns=max(w.start_ns, inherited_ns))
                found.append((spool, w))
        return sorted(found, key=lambda pair: pair[1].start_ns)

    def _orphaned_ns(self, heir: Spool, window: SpooledWindow) -> int:
        """When the window's owner was killed, or 0. An heir may end before it has noticed."""
        spool = heir
        for _ in self.spools:
            if spool.page.parent not in self.spools:
                break
            spool = self.spools[spool.page.parent]
            if not (spool.alive or spool.page.ending) and any(
                not (w.end_ns or w.flags & layout.INHERITED) and w.group == window.group
                for w in spool.windows.values()
            ):
                return spool.page.written_ns
        return 0

    def _coverages(self, chosen: Chosen, since_ns: int) -> dict[str, Coverage]:
        """For each process that a window reached while it lived, and those that link them."""
        own: dict[str, list[SpooledWindow]] = defaultdict(list)
        for spool, window in chosen:
            start_ns = max(window.start_ns, since_ns)
            own[spool.name].append(
                window._replace(start_ns=start_ns, end_ns=max(window.end_ns, start_ns))
            )
        handed_down: dict[str, tuple[list[SpooledWindow], Coverage]] = {}
        coverages = {}
        for spool in self.subtree(""):
            inherited, coverage = handed_down.get(spool.page.parent) or ([], Coverage([]))
            handed_down[spool.name] = inherited, coverage
            if spool.name in own:
                inherited_by_children = inherited + [
                    w for w in own[spool.name] if w.flags & layout.CHILDREN
                ]
                handed_down[spool.name] = inherited_by_children, Coverage(inherited_by_children)
                coverage = Coverage(inherited + own[spool.name])
            if coverage.spans:
                coverages[spool.name] = coverage
        needed = set(own)
        for name in reversed(coverages):
            spool = self.spools[name]
            last_ns = max(spool.page.written_ns, spool.page.write_failed_ns) + _LAST_SLICE_NS
            lifetime = spool.page.started_ns, 1 << 62 if spool.alive else last_ns
            if name in needed or coverages[name].overlaps(*lifetime):
                needed |= {name, spool.page.parent}
        return {name: coverage for name, coverage in coverages.items() if name in needed}

    def _process(self, name: str, included: Collection[str]) -> Process:
        page = self.spools[name].page
        parent_id = self._ids[page.parent] if page.parent in included else None
        return Process(
            self._ids[name], page.pid, page.parent_pid, page.host, page.command, parent_id
        )

    def tables(
        self,
        chosen: Chosen,
        span: Span,
        progress: Progress,
        late: Collection[str] = (),
        *,
        is_whole_run: bool = False,
    ) -> Tables:
        """The part of the windows that lies in `span`. A window that goes on ends with that.

        `late` names the spools of processes that did not hand in their latest samples.
        """
        since_ns, until_ns = span
        has_ended = [0 < w.end_ns <= until_ns for _, w in chosen]
        chosen = [(s, w._replace(end_ns=min(w.end_ns or until_ns, until_ns))) for s, w in chosen]
        coverages = self._coverages(chosen, since_ns)
        processes = {name: self._process(name, coverages) for name in coverages}
        self.libraries.hold(self.spools[name] for name in coverages)
        namer = progress.namer
        epoch_ns = chosen[0][0].page.epoch_ns if chosen else 0
        diagnostics = Diagnostics((window.start_ns for _, window in chosen), epoch_ns)
        series, task_series = Series(), Series(TASK_TIME)
        perf = PerfMerge(
            self.perf_files,
            self.spools,
            chosen,
            processes,
            self._ids.__getitem__,
            namer,
            diagnostics,
        )
        for name, coverage in coverages.items():
            spool, process = self.spools[name], processes[name]
            try:
                # perf's samples are matched with all of a process's at once.
                cuts = [] if perf.owners else spool.cuts(*coverage.extent(), _SAMPLES_AT_ONCE)
                for part in coverage.parts(cuts):
                    samples, first_row = ProcessSamples(spool, process, part, namer), len(series)
                    samples.add_to(series, diagnostics)
                    perf.add_process(samples, range(first_row, len(series)))
                    samples.add_tasks_to(task_series)
                losses.find_deleted(spool, process, coverage, diagnostics)
                losses.find_in_process(spool, process, coverage, diagnostics, name in late)
                losses.find_missing_records(
                    spool, process, [span] if is_whole_run else coverage.spans, diagnostics
                )
            except MemoryError:
                raise
            except Exception as error:
                for each in (series, task_series):
                    del each.time_ns[len(each.context) :], each.weight[len(each.context) :]
                diagnostics.add(causes.failed_analysis(self.directory.top, error), process)
        for spool in self.spools.values() if is_whole_run else ():
            if spool.name not in coverages and _may_have_lost_windows(spool):
                losses.find_missing_records(spool, None, [span], diagnostics)
        import_files(perf, series)
        self._explain_names(namer, diagnostics)

        windows = [_window(w, processes[s.name], s.page.epoch_ns) for s, w in chosen]
        libraries = _libraries(self.spools[name] for name in coverages)
        tables = evolve(
            namer.builder.tables(),
            series=tuple(map(Series.in_time_order, (series, task_series, *perf.counters.values()))),
            processes=(*processes.values(), *perf.external.values()),
            libraries=joined_libraries((*libraries, *perf.libraries)),
            windows=tuple(windows),
            rate=max((w.rate for _, w in chosen), default=0) or None,
            locate=namer.native.locate,
        )
        if is_narrowed := any(window.tid or window.task_scope for window in windows):
            tables = select_windows(tables, windows)
        child_cpu = [
            (window, w.child_cpu_ns - perf.own_cpu_ns(s, w) if ended else None)
            for window, (s, w), ended in zip(windows, chosen, has_ended, strict=True)
        ]
        spools = {process.id: self.spools[name] for name, process in processes.items()}
        progress.accounts.settle(tables, child_cpu, spools, since_ns, diagnostics)
        for spool, w in chosen:
            if w.flags & layout.OPTIONS_IGNORED and w.start_ns >= since_ns:
                cause = causes.OPTIONS_IGNORED.saying(rate=w.rate)
                diagnostics.add(cause, processes[spool.name], span=(w.start_ns + 1, w.end_ns))
        if self._sources and windows and all(w.flags & layout.SOURCE for _, w in chosen):
            tables = self._sources.add_to(tables, namer.code)
        tables = evolve(tables, diagnostics=diagnostics.finish())
        return recounted(tables) if is_narrowed else tables

    def _explain_names(self, namer: Namer, diagnostics: Diagnostics) -> None:
        if extent := diagnostics.unnamed.get(None):
            diagnostics.add(causes.GENERATED_CODE, count=extent.count, weight_ns=extent.weight_ns)
        for file in namer.native.by_library:
            extent = diagnostics.unnamed.get(file)
            for problem in self.symbolizer.library(file).problems:
                cause = Cause(problem.code, Stage.SYMBOLS, problem.message)
                if extent:
                    diagnostics.add(
                        cause, None, file.path, count=extent.count, weight_ns=extent.weight_ns
                    )
                elif problem.code == "debug-file-mismatch":
                    diagnostics.add(cause, None, file.path)


def _may_have_lost_windows(spool: Spool) -> bool:
    return bool((spool.damaged or spool.evictions) and spool.page.role & HAS_WINDOWS)


def _whole_life(spool: Spool) -> SpooledWindow:
    """Stands in for windows whose records are lost. Only samples in a window have stacks."""
    page = spool.page
    return SpooledWindow(0, page.started_ns, 0, layout.CHILDREN, page.rate, 0, 0, 0, 1, 0, 0, None)


def _window(window: SpooledWindow, process: Process, epoch_ns: int) -> Window:
    return Window(
        window.name,
        process,
        "wall" if window.flags & layout.WALL else "cpu",
        window.start_ns + epoch_ns,
        window.end_ns + epoch_ns,
        children=bool(window.flags & layout.CHILDREN),
        tid=window.tid or None,
        task_scope=window.task_scope or None,
        calls=window.calls,
        folded_ns=window.folded_ns,
    )


def _libraries(spools: Iterable[Spool]) -> Iterator[Library]:
    for spool in spools:
        identified = {path for path, build_id in spool.listed if build_id}
        for path, build_id in spool.listed:
            if build_id or path not in identified:
                yield Library(path, build_id, (spool.page.pid,))


def read_directory(path: str | os.PathLike[str]) -> Tables:
    """All windows in the spool directory that a crashed run left."""
    run = Run(SpoolDirectory.within(os.path.abspath(path)))
    run.discover()
    if not run.spools:
        raise FormatError(
            f"{os.fsdecode(path)} is a directory with no spool of this version of profcore in it: "
            "give a .profcore file, or the profcore-PID-* directory that a crashed run left"
        )
    run.update("")
    for spool in run.spools.values():
        if not spool.windows and _may_have_lost_windows(spool):
            spool.windows[0] = _whole_life(spool)
    until_ns = max(max(s.page.written_ns, s.page.started_ns) for s in run.spools.values())
    chosen = run.windows(run.subtree(""))
    until_ns = max([until_ns, *(max(w.start_ns, w.end_ns) for _, w in chosen)])
    return run.tables(chosen, (0, until_ns), Progress(run.symbolizer), is_whole_run=True)
