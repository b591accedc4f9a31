"""From a recorder's spool directory to profiles and files. Analysis is imported at first need."""

from __future__ import annotations

import os
import time
from _thread import RLock
from _weakref import ref

from profcore.errors import ProfcoreError, reason
from profcore.record.clock import monotonic_ns
from profcore.record.stderr import say
from profcore.spool import layout, page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from profcore.analyze.perf.unwinding import Unwinder
    from profcore.analyze.run import Run
    from profcore.model.tables import Tables
    from profcore.profiles import Profile
    from profcore.record.run_file import RunFile
    from profcore.spool.directory import SpoolDirectory
    from profcore.spool.file import Spool, SpooledWindow

    Choice = Callable[[Run], list[tuple[Spool, SpooledWindow]]]
    Output = tuple[bytes | int, str]
    """A packed window or a decorated function's group, and the path to save it to."""

_FLUSH_TIMEOUT_NS = 800_000_000
_FLUSH_POLL_SECONDS = 0.002


def _make_unwinder() -> Unwinder:
    from profcore.record.perf.unwinder import NativeUnwinder

    return NativeUnwinder()


def _make_run(directory: SpoolDirectory) -> Run:
    from profcore.analyze.run import Run
    from profcore.analyze.source_text import Sources
    from profcore.record.native import gil

    return Run(directory, sources=Sources(gil.code_digest), make_unwinder=_make_unwinder)


class Results:
    def __init__(
        self,
        directory: SpoolDirectory,
        own: str,
        first_program: str,
        flush: Callable[[int], None],
        keep_spool: Callable[[], bool],
    ) -> None:
        """`own` and `first_program` are names of spools, as `OwnSpool` gives them."""
        self.directory = directory
        self.own = own
        self.first_program = first_program
        self._flush = flush
        self.keep_spool = keep_spool
        self._run: Run | None = None
        self._locks: dict[int, RLock] = {}
        self._unread: set[ref[Callable[[], Tables]]] = set()
        self._detached = False
        self.amend_run: Callable[[Tables], Tables] | None = None
        """Adds to the run's profile what was recorded outside this tree of processes."""
        self.stopped_ns = 0
        """When the recorder stopped, and asked its descendants for all that they have."""

    def profile(self, packed_window: bytes) -> Profile:
        """The profile of one of this process's windows. The work is done when it is first read."""
        from profcore.profiles import Profile

        def build() -> Tables:
            from profcore.spool.file import parse_window

            window = parse_window(packed_window)
            own = self.own
            return self._tables(own, window.end_ns, lambda run: [(run.spools[own], window)])

        self._unread.add(ref(build, self._unread.discard))
        return Profile._deferred(build)

    def profile_of_calls(self, group: int) -> Profile:
        own = self.own
        return self._read(
            own, lambda run: [(s, w) for s, w in run.windows([run.spools[own]]) if w.group == group]
        )

    def profile_of_run(self, until_ns: int | None = None) -> Profile:
        """All windows that the gate opened here and in descendants, unless those saved them."""
        first = self.first_program

        def choose(run: Run) -> list[tuple[Spool, SpooledWindow]]:
            spools = run.subtree(first, lambda spool: not spool.page.role & page.HAS_SAVED)
            return [(s, w) for s, w in run.windows(spools) if w.flags & layout.FOR_RUN]

        profile = self._read(first, choose, until_ns, is_whole_run=True)
        return profile._of(self.amend_run(profile._tables)) if self.amend_run else profile

    def _read(
        self, top: str, choose: Choice, until_ns: int | None = None, *, is_whole_run: bool = False
    ) -> Profile:
        from profcore.profiles import Profile

        return Profile._of(self._tables(top, until_ns, choose, is_whole_run=is_whole_run))

    def _lock(self) -> RLock:
        # One for each process: a forked child may inherit its parent's while it is held.
        return self._locks.setdefault(os.getpid(), RLock())

    def _tables(
        self, top: str, until_ns: int | None, choose: Choice, *, is_whole_run: bool = False
    ) -> Tables:
        from profcore.analyze import causes
        from profcore.analyze.run import failure

        if until_ns is not None:
            self._flush(until_ns)
        with self._lock():
            run, self._run = self._run, None  # One that failed may be left half updated.
            try:
                run = run or _make_run(self.directory)
                run.discover()
                late = self._await_descendants(run, top, until_ns)
                run.update(top)
                tables = run.tables(choose(run), late, is_whole_run=is_whole_run)
                self._run = run
            except Exception as error:
                run = error.__traceback__ = None  # Memory may be what is short.
                tables = failure(self.directory, error)
        if any(d.code == causes.ANALYSIS_FAILED for d in tables.diagnostics):
            self.keep_spool()
        return tables

    def _await_descendants(self, run: Run, top: str, until_ns: int | None) -> list[str]:
        if self._detached:
            return []
        living = [spool.name for spool in run.subtree(top) if spool.alive]
        return self._await_flush(living, until_ns or self.stopped_ns)

    def _await_flush(self, names: list[str], until_ns: int) -> list[str]:
        """Waits until those spools hold all up to `until_ns`. Returns the ones that do not."""
        deadline_ns = monotonic_ns() + _FLUSH_TIMEOUT_NS
        while True:
            names = [name for name in names if self._is_behind(name, until_ns)]
            if not names or monotonic_ns() > deadline_ns:
                return names
            time.sleep(_FLUSH_POLL_SECONDS)

    def _is_behind(self, name: str, until_ns: int) -> bool:
        now = self.directory.page(name)
        behind = now is not None and now.recording and now.flushed_ns < until_ns
        return behind and self.directory.is_collecting(name)

    def is_all_on_disk(self) -> bool:
        return not self.amend_run

    def has_unread(self) -> bool:
        return bool(self._unread)

    def detach(self, *, is_first_process: bool) -> None:
        """Takes what unread profiles need into memory, before the directory goes."""
        with self._lock():
            if is_first_process:
                self._await_flush(self.directory.names(), self.stopped_ns)
            try:
                self.directory.detach()
                self._detached = True
            except MemoryError:
                self.give_up("a profile that nobody has read yet does not fit into memory")

    def give_up(self, what: str) -> str:
        """Says that something was not saved, and where its samples stay. Returns those words."""
        where = f"The samples stay in {self.directory.path}, which profcore.load() reads."
        say(message := f"{what}. {where if self.keep_spool() else 'No spool holds the samples.'}")
        return message

    def check(self, profile: Profile) -> None:
        """Raises for a profile that analysis left empty, which must not pass for a saved one."""
        from profcore.analyze import causes

        failures = [d.message for d in profile.diagnostics if d.code == causes.ANALYSIS_FAILED]
        if failures and not profile.samples:
            raise ProfcoreError(failures[0].partition(". ")[0])
        if failures:
            self.give_up("a part of the profile is missing, as its analysis failed")

    def save(self, profile: Profile, path: str) -> Profile:
        """Returns the profile, with a diagnostic if it could not be saved."""
        try:
            self.check(profile)
            profile.save(path)
            return profile
        except Exception as error:
            message = self.give_up(f"{path} could not be written ({reason(error)})")

        def with_diagnostic() -> Tables:
            from attrs import evolve

            from profcore.model.values import Diagnostic, Stage

            failed = Diagnostic("write-failed", Stage.CAPTURE, 1, message)
            return evolve(profile._tables, diagnostics=(*profile.diagnostics, failed))

        return profile._deferred(with_diagnostic)

    def save_run(self, run_file: RunFile, profile: Profile | None = None) -> bool:
        try:
            profile = profile or self.profile_of_run()
            self.check(profile)
            say(f"saved {run_file.save(profile)}")
        except Exception as error:
            self.give_up(f"the profile could not be saved ({reason(error)})")
            return False
        return True

    def save_all(self, outputs: list[Output], run_file: RunFile | None) -> bool:
        """Whether the run's file was written."""
        for source, path in outputs:
            if isinstance(source, int):
                self.save(self.profile_of_calls(source), path)
            else:
                self.save(self.profile(source), path)
        return run_file is not None and self.save_run(run_file)
