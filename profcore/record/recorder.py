"""The recorder of one process, which all of its windows share."""

import sys
from _thread import RLock, get_native_id

from profcore.native import gil, lib
from profcore.options import real
from profcore.options.config import SIGNALS, UNSET, Settings, read_gate, warn_once
from profcore.options.fakes import keep_loaded
from profcore.options.private_modules import private_module
from profcore.options.real import monotonic_ns
from profcore.record import child_cpu
from profcore.record.calls import Calls
from profcore.record.heirs import Inheritance, is_heritable
from profcore.record.host import tasks, threads
from profcore.record.mailbox import await_end
from profcore.record.own_spool import OwnSpool
from profcore.record.results import Claim, Results
from profcore.record.window import Window, new_key
from profcore.spool import layout, page
from profcore.spool.directory import ORDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profcore.profiles import Profile
    from profcore.record.decorator import Tally
    from profcore.record.perf.supervisor import Supervisor

_LINGERING_NS = lib.PC_LINGER_NS // 2
"""A window that opens this soon after another finds the timers still running."""
_IMPORT_FAILURES = (ImportError, OSError, MemoryError)
"""Of a program that has run out of descriptors or memory, or changed its user."""
_RSS_AFTER_NS = 10_000_000
"""A window that is this long reads the size of the resident set at its end."""
_CHANNELS = {
    (mode, memory, children): tuple(
        kind | descendants
        for kind in {0, lib.PC_CHANNEL_WALL * (mode == "wall"), lib.PC_CHANNEL_MEMORY * memory}
        for descendants in {0, lib.PC_CHANNEL_CHILDREN * children}
    )
    for mode in ("cpu", "wall")
    for memory in (False, True)
    for children in (False, True)
}


def _as_json(value: object) -> str:
    json = private_module("_json")
    options = None, repr, json.encode_basestring_ascii, None, ": ", ", ", False, False, True
    return "".join(json.make_encoder(*options)(value, 0))


class Recorder:
    def __init__(self, spool: OwnSpool) -> None:
        self.page = spool.map_pages()
        self.spool = spool
        self.results = Results(spool, self.page, self.flush)
        self.results.current = self._current_results
        self.lock = RLock()
        self.collecting = False
        self.ended = False
        self.is_worker = False
        """Whether C code forked the process, as a server's master does."""
        self.is_forked = False
        self._abandoned = False
        self._successor: Recorder | None = None
        self.open_windows: dict[int, OpenWindow] = {}
        self.inheritance = Inheritance(self.page)
        self.run_group = 0
        """That of the order for its run, if it has one."""
        self.continuous_group = 0
        """That of a continuous recording whose window it has, or was forked in."""
        self.calls = Calls()
        self._has_left = False
        self._stopped_ns = self._stopped_cpu_ns = 0
        self.perf: Supervisor | None = None
        self._channels = list(self.page.channels)
        self._sampling: tuple[int, bool, str, int] = (0, False, "", 0)
        self._metadata_keys: dict[tuple[str, object], int] = {}
        self._child_cpu = (0, 0)

    @property
    def inherited(self) -> bool:
        """Whether this is the parent's recorder, seen from a forked child."""
        return self._abandoned or gil.is_new_child()

    def abandon(self) -> None:
        """In a forked child."""
        self._abandoned = True
        if self.perf:
            self.perf.reset_after_fork()
        threads.unfollow()
        tasks.unfollow()

    def succeed(self, parent: "Recorder") -> None:
        """In a forked child, which is inside the same windows."""
        parent._successor, self.is_forked = self, True
        self.inheritance.take(parent.open_windows.values(), parent.inheritance)
        for window in self.inheritance.windows:
            self._sample_by(parent._sampling)
            self.page.spool_limit = window.settings.spool_limit_mb << 20
            if window.settings.memory:
                self.page.memory_interval = window.settings.memory_interval
            if window.group and window.group == parent.continuous_group:
                self.continuous_group, self.page.continuous = window.group, page.HEIR

    def _current(self) -> "Recorder | None":
        """The one of this very process, unless that has left the tree."""
        recorder: Recorder | None = self
        while recorder and recorder.inherited:
            recorder = recorder._successor
        return None if not recorder or recorder._has_left else recorder

    def _current_results(self) -> Results | None:
        return recorder.results if (recorder := self._current()) else None

    def announce_fork(self) -> None:
        """So that a process which exits at once is not taken for one without heirs."""
        if self.inheritance.windows or any(map(is_heritable, list(self.open_windows.values()))):
            self.page.forked_ns = monotonic_ns()

    def order_run(self, path: str, is_named: bool) -> None:
        process = sys.modules.get("multiprocessing.process")
        is_pooled = self.is_forked or getattr(process, "_parent_process", None) is not None
        with self.lock:
            if not self.run_group and not self.ended:
                self.page.role |= page.SAVES | page.HAS_WINDOWS
                self.run_group = self.results.orders.post(
                    path,
                    is_run=True,
                    is_named=is_named,
                    is_worker=self.is_worker,
                    is_pooled=is_pooled,
                )
                self.want_reader()

    def order_output(self, path: str, **fields: object) -> int:
        self.page.role |= page.HAS_OUTPUTS
        return self.results.orders.post(path, **fields)

    def want_reader(self) -> None:
        """It starts before perf does, and before the program can give up its privileges."""
        if not self.page.wants_reader:
            self.results.mailbox.want_reader()
            lib.pc_collector_sync()

    def start_collecting(self) -> None:
        if self.collecting:
            return
        threads.follow()
        # An ancestor or a visitor may ask for them at any time, with no call in this process.
        tasks.follow(awaits=bool(self.spool.ancestors) or read_gate() is not UNSET)
        self.collecting = True  # First, as a KeyboardInterrupt can follow any call.
        if error := lib.pc_collector_start():
            self.collecting = False
            threads.unfollow()
            tasks.unfollow()
            raise OSError(error, f"cannot start the collector thread: {real.strerror(error)}")
        gil.hook_allocators()

    def record_setup_cpu(self) -> None:
        """In a new child. Its thread's time so far is in no sample, but for its start-up."""
        used_ns = real.thread_time_ns() - self.spool.startup_cpu_ns
        notice = self.spool.started_ns, monotonic_ns(), layout.OWN_CPU, used_ns
        gil.add_record(layout.NOTICE, layout.NOTICE_BODY.pack(*notice))

    def add_metadata(self, kind: str, **fields: object) -> None:
        """Leaves a small record for analysis, in `Spool.metadata`."""
        if not self.collecting:
            return
        record = _as_json([kind, fields]).encode()
        gil.add_record(layout.METADATA, record)
        # Each segment repeats the latest of a kind, and those of a span until its end.
        keys = self._metadata_keys
        if kind == "perf-end":
            for (each, _), key in keys.items():
                if each not in ("perf-process", "perf-file"):
                    gil.retire(key)
        elif kind != "perf-cpu":
            key = keys.setdefault((kind, fields.get("code")), layout.METADATA_KEYS + 1 + len(keys))
            gil.stand(key, layout.METADATA, record)

    def open(self, window: "OpenWindow") -> bool:
        """False when the recorder has ended meanwhile."""
        try:
            with self.lock:
                if not self.ended:
                    self._add(window)
                if self.ended:  # A signal handler may have ended it just now.
                    return False
                self.open_windows[window.key] = window
        except BaseException:
            self._close_after_interrupt(window)
            raise
        return True

    def _add(self, window: "OpenWindow") -> None:
        settings = window.settings
        if not self.page.wants_reader or not self.page.role & page.HAS_WINDOWS:
            self.page.role |= page.HAS_WINDOWS
            self.want_reader()
        if settings.mode == "wall":
            tasks.follow(awaits=True)
        if settings.scope != "process":
            self._narrow(window)
        if settings.perf:
            self._supervisor().open_window(settings)
        window.channels = _CHANNELS[settings.mode, settings.memory, settings.children]
        must_sync = self._apply_options(window)
        if settings.memory:
            must_sync |= self._apply_memory_interval(settings)
        for index in window.channels:
            channel = self._channels[index]
            channel.open = count = channel.open + 1
            # The clock is read last: a collector that goes idle after that saw the count.
            must_sync |= count == 1 and monotonic_ns() - channel.closed_ns > _LINGERING_NS
        self._begin(window, must_sync)

    def _supervisor(self) -> "Supervisor":
        if self.perf is None:
            from profcore.record.perf.supervisor import Supervisor

            keep_loaded()
            self.perf = Supervisor(self.spool.directory.path, self.add_metadata)
        return self.perf

    def _close_perf(self, window: "OpenWindow") -> None:
        if self.perf and window.settings.perf:
            self.perf.close_window(window.end_ns)

    def _narrow(self, window: "OpenWindow") -> None:
        if window.settings.scope == "task":
            if tasks.open_scope(window):
                return
            warn_once(
                'scope="task" found no running asyncio task, so the window covers its thread: '
                'open it inside a coroutine, or use scope="thread"'
            )
        window.tid = get_native_id()

    def _apply_options(self, window: "OpenWindow") -> bool:
        """The first open window decides how to sample. Returns whether that changed."""
        settings = window.settings
        sampling = settings.rate, settings.native, settings.unwind, SIGNALS.index(settings.signals)
        changed = sampling != self._sampling and not self.open_windows
        if changed:
            self._sample_by(sampling)
        elif sampling != self._sampling:
            window.flags |= layout.OPTIONS_IGNORED
        window.rate = self._sampling[0]
        return changed

    def _apply_memory_interval(self, settings: Settings) -> bool:
        """Likewise. The weights hold with any."""
        is_first = not self._channels[lib.PC_CHANNEL_MEMORY].open
        changed = is_first and self.page.memory_interval != settings.memory_interval
        if changed:
            self.page.memory_interval = settings.memory_interval
        return bool(changed)

    def _sample_by(self, sampling: tuple[int, bool, str, int]) -> None:
        self._sampling = self.page.rate, self.page.native, unwind, self.page.signals = sampling
        self.page.frame_pointers_only = unwind == "fp"

    def _begin(self, window: "OpenWindow", must_sync: bool) -> None:
        settings = window.settings
        if settings.children:
            if must_sync or not window.tally:
                self.spool.share()
            window.child_cpu_ns = self._descendants_cpu(child_cpu.RESOLUTION_NS)
        if must_sync:
            self.page.spool_limit = settings.spool_limit_mb << 20
            lib.pc_collector_sync()
        if settings.memory:
            gil.hook_allocators()
        window.start_ns = monotonic_ns()
        gil.stand(window.key, layout.WINDOW, window.pack(0, 0))

    def _descendants_cpu(self, tolerated_age_ns: int) -> int:
        now = monotonic_ns()
        if now - self._child_cpu[0] >= tolerated_age_ns:
            self._child_cpu = now, child_cpu.descendants_cpu_ns()
        return self._child_cpu[1]

    def child_cpu_since_start(self, window: "OpenWindow", now: int) -> int:
        if not window.settings.children or now - window.start_ns < child_cpu.RESOLUTION_NS:
            return 0
        return self._descendants_cpu(0) - window.child_cpu_ns

    def close(self, window: "OpenWindow") -> bool:
        if self.inherited:
            if heir := self._current():
                heir.inheritance.leave(window)
            return False
        with self.lock:
            if window.key not in self.open_windows:
                return False
            del self.open_windows[window.key]
            try:
                self._end(window)
            except BaseException:
                self._close_after_interrupt(window)
                raise
            self._close_perf(window)
        return True

    def _end(self, window: "OpenWindow") -> None:
        if window.settings.memory:
            gil.hook_allocators()  # So it is known if another tool has removed them.
        if (now := monotonic_ns()) - window.start_ns > _RSS_AFTER_NS:
            gil.note_rss()
            now = monotonic_ns()
        window.end_ns = now
        for index in window.channels:
            channel = self._channels[index]
            channel.closed_ns = now
            channel.open -= 1
        if window.task_scope:
            tasks.close_scope(window)
        window.child_cpu_ns = self.child_cpu_since_start(window, now)
        if window.tally:
            self.calls.count(window, window.tally)
        elif window.group or not window.is_request or gil.retire(window.key):
            self._record_end(window)

    def _record_end(self, window: "OpenWindow") -> None:
        gil.add_record(layout.WINDOW, packed := window.pack(window.end_ns, window.child_cpu_ns))
        window.claim = window.claim or self.results.claim(packed, window.key)

    def _close_after_interrupt(self, window: "OpenWindow") -> None:
        """Whatever step a KeyboardInterrupt cut short, the counts are right after this."""
        with self.lock:
            self.open_windows.pop(window.key, None)
            window.end_ns, window.child_cpu_ns = monotonic_ns(), 0
            for index in window.channels:
                channel = self._channels[index]
                channel.closed_ns = window.end_ns
                channel.open = sum(index in other.channels for other in self.open_windows.values())
            if window.task_scope:
                tasks.close_scope(window)
            if window.start_ns:
                self._record_end(window)
            if window.channels:
                self._close_perf(window)

    def register(self, tally: "Tally", output: str | None) -> None:
        with self.lock:
            if tally.recorder is not self:
                if output and output not in self.calls.outputs:
                    self.calls.outputs[output] = self.order_output(output)
                tally.group = self.calls.outputs.get(output or "", 0)
                tally.calls = tally.folded_ns = 0
                tally.recorder = self

    def close_all(self) -> None:
        for window in reversed(list(self.open_windows.values())):
            self.close(window)
        self.calls.flush()
        for original in list(self.inheritance.windows):
            self.inheritance.leave(original)

    def flush(self, until_ns: int) -> None:
        """Has this process's samples written, and asks the same of its descendants."""
        if self.inherited:
            return
        with self.lock:
            if self.perf:
                self.perf.flush()
            # What became of perf is recorded after a window's end.
            is_behind = self.page.flushed_ns < until_ns or self.perf
            if self.collecting and (is_behind or self.page.write_errno):
                threads.name_all()
                self.page.flush_request_ns = monotonic_ns()
                lib.pc_collector_sync()

    def pause_for_exec(self) -> None:
        """Writes everything and silences the timers. `resume` undoes it, should the exec fail."""
        if self.perf:
            with self.lock:
                self.perf.end()
        threads.name_all()
        self.page.ending = page.EXECUTED
        lib.pc_collector_sync()

    def resume(self) -> None:
        self.page.ending = page.RUNNING
        lib.pc_collector_sync()
        if self.perf:
            with self.lock:
                self.perf.restart()

    def stop_sampling(self, *, is_exit: bool) -> None:
        """After `close_all`. The collector stays, to see to a reader."""
        self._stopped_cpu_ns = child_cpu.own_and_reaped_ns()
        self._stopped_ns = monotonic_ns()
        if is_exit:
            self.page.bequeathed_ns = self._stopped_ns
        if self.perf:
            self.perf.end()
        threads.name_all()
        threads.unfollow()
        if self._is_owed_a_file():
            self.results.mailbox.want_reader()
        else:
            self.page.wants_reader = False
        self.page.flush_request_ns = monotonic_ns()
        self.page.ending = page.EXITED
        lib.pc_collector_sync() if self.collecting else lib.pc_control_notify()

    def _is_owed_a_file(self) -> bool:
        """A run that an ancestor saves is not waited for."""
        spool, own = self.spool, self.page
        if self.results.orders.open - {self.run_group} or own.inherited_ns:
            return True
        if spool.is_first:
            return bool(self.results.orders.open or spool.directory.names(ORDER))
        if own.has_keeper:
            return True  # If the reader ends now, this process has to reap that.
        may_be_owed = own.role & page.SAVES or gil.has_forked()
        if not may_be_owed or spool.ancestor_has_role(page.SAVES):
            return False
        if own.role & page.SAVES:
            return not (self.is_worker and spool.has_living_parent())
        return bool(gil.has_forked() and spool.directory.names(ORDER))

    def deliver(self) -> None:
        """After `stop_sampling`."""
        if self.page.wants_reader:
            self.results.finish(self._stopped_ns)

    def leave(self, *, is_exit: bool) -> None:
        self.page.ending, self.page.wants_reader = page.EXITED, False
        if self.perf:
            self.perf.end()
        threads.unfollow()
        lib.pc_collector_stop()
        tasks.unfollow()
        self.collecting = False
        self.page.saved_cpu_ns = real.process_time_ns()
        self.page.saving_cpu_ns = child_cpu.own_and_reaped_ns() - self._stopped_cpu_ns
        self._has_left = True
        self.spool.unshare()
        lib.pc_mailbox_ring()
        # Only a reader that this process has started is surely known by that pid here.
        is_awaited = self.page.readers_started and (self.page.has_keeper or not is_exit)
        reader_pid = self.results.mailbox.first_page.reader_pid
        if not is_exit and not lib.pc_collector_is_running():  # The exit writes to the page too.
            lib.pc_control_leave()
        self.spool.remove_if_last()
        if is_awaited and (self.spool.is_gone() or not reader_pid):
            await_end(reader_pid)


class OpenWindow(Window):
    """What the opener of a window holds, also once it is closed."""

    __slots__ = ("_profile", "claim", "recorder")

    def __init__(
        self, recorder: Recorder, name: str | None, settings: Settings, tally: "Tally | None"
    ) -> None:
        super().__init__(name, settings, tally)
        self.recorder = recorder
        self.claim: Claim | None = None
        self._profile: Profile | None = None

    def is_open(self) -> bool:
        return not self.end_ns and not self.recorder.inherited

    def close(self) -> bool:
        """False when it was closed before, or belongs to the parent of this forked process."""
        return self.recorder.close(self)

    def profile(self) -> "Profile | None":
        if self._profile is None and self.claim:
            try:
                self._profile = self.claim.profile()
            except _IMPORT_FAILURES as error:
                self.recorder.results.give_up(f"the profile cannot be read now ({error!r})")
        return self._profile

    def so_far(self) -> Claim:
        now, recorder = monotonic_ns(), self.recorder
        packed = self.pack(now, recorder.child_cpu_since_start(self, now))
        return recorder.results.claim(packed, new_key())

    def cut(self) -> Claim | None:
        """The part since the last cut. The next begins in the nanosecond in which this one ends."""
        with self.recorder.lock:
            if not self.is_open():
                claim, self.claim = self.claim, None
                return claim
            claim = self.so_far()
            self.start_ns = layout.WINDOW_HEAD.unpack_from(claim.packed)[2]
            self.child_cpu_ns = child_cpu.descendants_cpu_ns()
            gil.stand(self.key, layout.WINDOW, self.pack(0, 0))
            return claim

    def snapshot(self) -> "Profile | None":
        return self.so_far().profile() if self.is_open() else self.profile()

    def save(self, *, may_be_read: bool = True) -> None:
        """Has its `output` written. A failure becomes a diagnostic of its profile."""
        results = self.recorder.results
        if self.group in results.orders.open and not self.tally:
            answer = results.deliver(self.group, self.end_ns, wants_data=may_be_read)
            if self.claim and may_be_read and (answer.get("data") or answer.get("failure")):
                found = {} if answer.get("data") else results.window(self.claim.packed)
                self.claim.meet(found | {key: value for key, value in answer.items() if value})
