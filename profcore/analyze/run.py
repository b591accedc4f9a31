"""From a spool directory to the tables of chosen windows, across the tree of processes."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import count

from attrs import evolve

from profcore.analyze import causes, losses, memory
from profcore.analyze.causes import Cause
from profcore.analyze.children import Accounts
from profcore.analyze.coverage import Coverage
from profcore.analyze.cuts import cuts
from profcore.analyze.diagnostics import Diagnostics
from profcore.analyze.libraries import Libraries
from profcore.analyze.native_text import with_native_text
from profcore.analyze.perf.files import PerfFiles
from profcore.analyze.perf.importer import import_files
from profcore.analyze.perf.merge import PerfMerge
from profcore.analyze.perf.unwinding import Unwinder
from profcore.analyze.samples import ProcessSamples
from profcore.analyze.source_text import Sources
from profcore.analyze.stacks import Namer
from profcore.analyze.workers.attach import Workers
from profcore.errors import FormatError
from profcore.model.columns import is_sorted
from profcore.model.heap import completed
from profcore.model.recount import recounted
from profcore.model.select import select_windows
from profcore.model.series import TASK_TIME, Series
from profcore.model.spans import Span
from profcore.model.tables import Tables, TablesBuilder
from profcore.model.values import Library, Process, RssTrack, Stage, Window, joined_libraries
from profcore.options import real
from profcore.spool import layout
from profcore.spool.directory import SpoolDirectory
from profcore.spool.file import Spool, SpooledWindow
from profcore.spool.page import HAS_WINDOWS
from profcore.symbols import Symbolizer

Chosen = Sequence[tuple[Spool, SpooledWindow]]

_LAST_SLICE_NS = 100_000_000
_SAMPLES_AT_ONCE = 100_000
"""A raw sample takes twenty times the memory of a finished one."""
_EXTERNAL_IDS_KEPT = 20_000


class Progress:
    """What the parts of one profile hand on, when it is made a span of time after the other."""

    def __init__(self, symbolizer: Symbolizer, accounts: Iterable[Sequence[int]] = ()) -> None:
        self._symbolizer = symbolizer
        self.accounts = Accounts(accounts)
        self.forget()

    def forget(self) -> None:
        """The next part's tables begin anew, and do not extend the last one's."""
        self.namer = Namer(TablesBuilder(), self._symbolizer)
        self._listed: dict[str, int] = {}
        """By spool, a hash of the libraries that an earlier part has."""

    def size(self) -> int:
        """About how many bytes `forget` would free."""
        return self.namer.size() + 2000 * len(self._listed)

    def new_libraries(self, spools: Iterable[Spool]) -> Iterator[Library]:
        pids: dict[frozenset[tuple[str, str | None]], list[int]] = defaultdict(list)
        for spool in spools:
            if self._listed.get(spool.name) != hash(listed := frozenset(spool.listed)):
                self._listed[spool.name] = hash(listed)
                pids[listed].append(spool.page.pid)
        for listed, its_pids in pids.items():
            identified = {path for path, build_id in listed if build_id}
            for path, build_id in listed:
                if build_id or path not in identified:
                    yield Library(path, build_id, tuple(its_pids))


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
        self.symbolizer = Symbolizer(may_fork=directory.keeps_open)
        self.libraries = Libraries(directory, self.symbolizer)
        self._sources = sources
        self._children: dict[str, list[Spool]] = defaultdict(list)
        self._read_ns: dict[str, int] = {}
        """When the samples were last read of each spool that has some in memory."""
        new_id = new_id or self._unused_ids().__next__
        self._external_id = lru_cache(_EXTERNAL_IDS_KEPT)(lambda program: new_id())

    def discover(self) -> None:
        names = [name for name in self.directory.names() if name not in self.spools]
        pages = [(page, name) for name in names if (page := self.directory.page(name))]
        for page, name in sorted(pages, key=lambda pair: pair[0].started_ns):
            spool = self.spools[name] = Spool(self.directory, name, page)
            # A parent starts before its child, so no damage can make a cycle.
            has_parent = page.parent in self.spools and page.parent != name
            self._children[page.parent if has_parent else ""].append(spool)

    def forget(self, spool: Spool) -> bool:
        """False while it has descendants, whose ancestry it is part of."""
        if self._children.get(spool.name) or spool not in self._children.get(spool.page.parent, ()):
            return False
        self._children[spool.page.parent].remove(spool)
        self._children.pop(spool.name, None)
        del self.spools[spool.name]
        return True

    def release(self, before_ns: int) -> None:
        """Frees the samples and definitions of the spools that were not read since then."""
        for name in [name for name, read_ns in self._read_ns.items() if read_ns < before_ns]:
            self._release(name)

    def _release(self, name: str) -> None:
        if self._read_ns.pop(name, None) and name in self.spools:
            self.spools[name].release()

    def _unused_ids(self) -> Iterator[int]:
        yield from count(max((s.page.process_id for s in self.spools.values()), default=-1) + 1)

    def subtree(self, top: str, follow: Callable[[Spool], bool] | None = None) -> list[Spool]:
        """`top` and its descendants, parents first. The empty name stands for all spools."""
        found = [self.spools[top]] if top else list(self._children[""])
        for spool in found:
            found += filter(follow, self._children.get(spool.name, ()))
        return found

    def has_perf(self, top: str) -> bool:
        return any(spool.metadata.get("perf-span") for spool in self.subtree(top))

    def update(self, top: str) -> None:
        for spool in self.subtree(top):
            spool.update()

    def windows(
        self, spools: Iterable[Spool], since_ns: int = 0, done: Mapping[str, Collection[int]] = {}
    ) -> list[tuple[Spool, SpooledWindow]]:
        """One that is still open has the end 0. An heir's begins when it took over, if it did.

        Without those that had ended by `since_ns`, and those whose serials `done` has.
        """
        found = []
        for spool in spools:
            page, left_out = spool.page, done.get(spool.name, ())
            for serial, w in spool.windows.items():
                if serial in left_out or 0 < w.end_ns <= since_ns or w.flags & layout.PART:
                    continue
                if not w.end_ns and (page.ending or not spool.alive):
                    w = w._replace(end_ns=max(w.start_ns, page.written_ns))
                if w.flags & layout.INHERITED:
                    inherited_ns = page.inherited_ns or self._orphaned_ns(spool, w)
                    if not inherited_ns or 0 < w.end_ns <= inherited_ns:
                        continue
                    w = w._replace(start_ns=max(w.start_ns, inherited_ns))
                if not 0 < w.end_ns <= since_ns:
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
            if window.start_ns < since_ns or window.end_ns < window.start_ns:
                start_ns = max(window.start_ns, since_ns)
                window = window._replace(start_ns=start_ns, end_ns=max(window.end_ns, start_ns))
            own[spool.name].append(window)
        handed_down: dict[str, tuple[list[SpooledWindow], Coverage]] = {}
        coverages = {}
        for spool in self.subtree(""):
            inherited, coverage = handed_down.get(spool.page.parent) or ([], Coverage([]))
            handed_down[spool.name] = inherited, coverage
            if spool.name in own:
                mine = own[spool.name]
                for_children = inherited + [w for w in mine if w.flags & layout.CHILDREN]
                coverage = Coverage(inherited + mine)
                is_same = len(for_children) == len(inherited) + len(mine)
                handed_down[spool.name] = (
                    for_children,
                    coverage if is_same else Coverage(for_children),
                )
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
        parent_id = self.spools[page.parent].page.process_id if page.parent in included else None
        return Process(
            page.process_id, page.pid, page.parent_pid, page.host, page.command, parent_id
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
        chosen = [
            (s, w if ended else w._replace(end_ns=until_ns))
            for (s, w), ended in zip(chosen, has_ended, strict=True)
        ]
        coverages = self._coverages(chosen, since_ns)
        processes = {name: self._process(name, coverages) for name in coverages}
        self.libraries.hold(self.spools[name] for name in coverages)
        namer = progress.namer
        epoch_ns = chosen[0][0].page.epoch_ns if chosen else 0
        diagnostics = Diagnostics((window.start_ns for _, window in chosen), epoch_ns)
        series, task_series = Series(), Series(TASK_TIME)
        blocks, rss = memory.Memory(namer), list[RssTrack]()
        workers = Workers(namer)
        of_memory = blocks.series if any(w.flags & layout.MEMORY for _, w in chosen) else ()
        perf = PerfMerge(
            self.perf_files,
            self.spools,
            chosen,
            processes,
            self._external_id,
            namer,
            diagnostics,
        )
        for name, coverage in coverages.items():
            spool, process = self.spools[name], processes[name]
            try:
                for part in self._parts(spool, coverage, has_perf=bool(perf.owners)):
                    samples, first_row = ProcessSamples(spool, process, part, namer), len(series)
                    samples.add_to(series, diagnostics)
                    perf.add_process(samples, range(first_row, len(series)))
                    samples.add_tasks_to(task_series)
                    workers.add(samples)
                    blocks.add(samples, diagnostics)
                rss += memory.rss_of(spool, process, coverage)
                memory.find_losses(spool, process, coverage, diagnostics)
                losses.find_deleted(spool, process, coverage, diagnostics)
                losses.find_in_process(spool, process, coverage, diagnostics, name in late)
                losses.find_missing_records(
                    spool, process, [span] if is_whole_run else coverage.spans, diagnostics
                )
            except MemoryError:
                raise
            except Exception as error:
                for each in (series, task_series, *of_memory):
                    for column in each.columns:
                        del column[len(each.columns[-1]) :]
                diagnostics.add(causes.failed_analysis(self.directory.top, error), process)
            if not (spool.alive or perf.owners) and spool.page.written_ns < until_ns:
                self._release(name)
                namer.keep_only(self._read_ns)
        for spool in self.spools.values() if is_whole_run else ():
            if spool.name not in coverages and _may_have_lost_windows(spool):
                losses.find_missing_records(spool, None, [span], diagnostics)
        import_files(perf, series)
        try:
            workers.attach(series)
        except MemoryError:
            raise
        except Exception as error:  # The rest of the workers' stacks stay their own.
            diagnostics.add(causes.failed_analysis(self.directory.top, error))
        namer.keep_only(self._read_ns)
        self._explain_names(namer, diagnostics)
        self.symbolizer.trim()

        windows = [_window(w, processes[s.name], s.page.epoch_ns) for s, w in chosen]
        libraries = progress.new_libraries(self.spools[name] for name in coverages)
        tables = evolve(
            namer.builder.tables(),
            series=tuple(
                each if is_sorted(each.time_ns) else each.in_time_order()
                for each in (series, task_series, *perf.counters.values(), *of_memory)
            ),
            processes=(*processes.values(), *perf.external.values()),
            libraries=joined_libraries((*libraries, *perf.libraries)),
            windows=tuple(windows),
            rss=tuple(rss),
            rate=max((w.rate for _, w in chosen), default=0) or None,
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
            tables = with_native_text(tables, namer.native, namer.code.unproved)
        tables = evolve(tables, diagnostics=diagnostics.finish())
        return recounted(tables) if is_narrowed else tables

    def _parts(self, spool: Spool, coverage: Coverage, *, has_perf: bool) -> Iterator[Coverage]:
        """In which to read its samples. perf's are matched with all of a process's at once."""
        start_ns, end_ns = coverage.extent()
        if has_perf or spool.has_samples_since(start_ns):
            self._read_ns[spool.name] = real.monotonic_ns()
            yield from coverage.parts(
                [] if has_perf else cuts([spool], start_ns, end_ns, _SAMPLES_AT_ONCE)
            )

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
        memory=bool(window.flags & layout.MEMORY),
    )


def read_directory(path: str | os.PathLike[str]) -> Tables:
    """All windows in the spool directory that a crashed run left."""
    run = Run(SpoolDirectory.within(os.path.abspath(path)))
    run.discover()
    if not run.spools:
        raise FormatError(
            f"{os.fsdecode(path)} is a directory with no interval's file, and no spool of this "
            "version of profcore: give a .profcore file, wait for the first interval's end, or "
            "give the profcore-PID-* directory that a crashed run left"
        )
    run.update("")
    for spool in run.spools.values():
        if not spool.windows and _may_have_lost_windows(spool):
            spool.windows[0] = _whole_life(spool)
    until_ns = max(max(s.page.written_ns, s.page.started_ns) for s in run.spools.values())
    chosen = run.windows(run.subtree(""))
    until_ns = max([until_ns, *(max(w.start_ns, w.end_ns) for _, w in chosen)])
    progress = Progress(run.symbolizer)
    progress.accounts.lacks_spools = any(
        spool.page.processes > len(run.spools) for spool in run.spools.values()
    )
    return completed(run.tables(chosen, (0, until_ns), progress, is_whole_run=True))
