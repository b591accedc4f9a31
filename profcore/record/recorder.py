"""The recorder of one process, which all of its windows share."""

from __future__ import annotations

import os
import time
from _thread import RLock, get_native_id
from _weakref import ref

from profcore.options.config import Settings, warn_once
from profcore.record import child_cpu
from profcore.record.calls import ANNOUNCED, Calls
from profcore.record.clock import monotonic_ns
from profcore.record.host import tasks, threads
from profcore.record.native import gil, lib
from profcore.record.own_spool import OwnSpool
from profcore.record.results import Results
from profcore.record.window import Window
from profcore.spool import layout, page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profcore.profiles import Profile
    from profcore.record.decorator import Tally
    from profcore.record.perf.supervisor import Supervisor

_LINGERING_NS = lib.PC_LINGER_NS // 2
"""A window that opens this soon after another finds the timers still running."""
_IMPORT_FAILURES = (ImportError, OSError, MemoryError)
"""Of a program that has run out of descriptors or memory, or changed its user."""
_CHANNELS = {
    (mode, children): tuple(
        wall | descendants
        for wall in {0, lib.PC_CHANNEL_WALL if mode == "wall" else 0}
        for descendants in {0, lib.PC_CHANNEL_CHILDREN if children else 0}
    )
    for mode in ("cpu", "wall")
    for children in (False, True)
}


class Recorder:
    def __init__(self, spool: OwnSpool) -> None:
        self.page = spool.map_pages()
        self.spool = spool
        self.results = Results(
            spool.directory, spool.name, spool.first_program(), self.flush, self._keep_spool
        )
        self.lock = RLock()
        self.collecting = False
        self.ended = False
        self.is_worker = False
        """Whether C code forked the process, as a server's master does."""
        self._abandoned = False
        self.open_windows: dict[int, OpenWindow] = {}
        self.unsaved: dict[int, OpenWindow] = {}
        """The windows whose `output` is still to be written. The recorder's end makes up for it."""
        self.calls = Calls()
        self._has_left = False
        self._stopped_cpu_ns = 0
        self.perf: Supervisor | None = None
        self._closed_windows: set[ref[OpenWindow]] = set()
        """Not a WeakSet, whose callback is Python code and would swallow a KeyboardInterrupt."""
        self._channels = list(self.page.channels)
        self._sampling: tuple[int, bool, str] = (0, False, "")
        self._metadata_keys: dict[tuple[str, object], int] = {}
        self._serial = 0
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

    def start_collecting(self) -> None:
        if self.collecting:
            return
        threads.follow()
        # An ancestor may open a wall window at any time, with no call in this process.
        tasks.follow(awaits=bool(self.spool.ancestors))
        self.collecting = True  # First, as a KeyboardInterrupt can follow any call.
        if error := lib.pc_collector_start():
            self.collecting = False
            threads.unfollow()
            tasks.unfollow()
            raise OSError(error, f"cannot start the collector thread: {os.strerror(error)}")

    def record_setup_cpu(self) -> None:
        """In a new child. Its thread's time so far is in no sample, but for its start-up."""
        used_ns = time.thread_time_ns() - self.spool.startup_cpu_ns
        notice = self.spool.started_ns, monotonic_ns(), layout.OWN_CPU, used_ns
        gil.add_record(layout.NOTICE, layout.NOTICE_BODY.pack(*notice))

    def add_metadata(self, kind: str, **fields: object) -> None:
        """Leaves a small record for analysis, in `Spool.metadata`."""
        import json

        if not self.collecting:
            return
        record = json.dumps([kind, fields]).encode()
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

    def open(self, window: OpenWindow) -> bool:
        """False when the recorder has ended meanwhile."""
        try:
            with self.lock:
                if not self.ended:
                    self._add(window)
                if self.ended:  # A signal handler may have ended it just now.
                    return False
                self.open_windows[window.serial] = window
                if window.output:
                    self.unsaved[window.serial] = window
        except BaseException:
            self._close_after_interrupt(window)
            raise
        return True

    def _add(self, window: OpenWindow) -> None:
        settings = window.settings
        self._serial = window.serial = self._serial + 1
        if not self.page.role & page.HAS_WINDOWS:
            self.page.role |= page.HAS_WINDOWS
        if settings.mode == "wall":
            tasks.follow(awaits=True)
        if settings.scope != "process":
            self._narrow(window)
        if settings.perf:
            self._supervisor().open_window(settings)
        window.channels = _CHANNELS[settings.mode, settings.children]
        must_sync = self._apply_options(window)
        for index in window.channels:
            channel = self._channels[index]
            channel.open = count = channel.open + 1
            # The clock is read last: a collector that goes idle after that saw the count.
            must_sync |= count == 1 and monotonic_ns() - channel.closed_ns > _LINGERING_NS
        self._begin(window, must_sync)

    def _supervisor(self) -> Supervisor:
        if self.perf is None:
            from profcore.record.perf.supervisor import Supervisor

            self.perf = Supervisor(self.spool.directory.path, self.add_metadata)
        return self.perf

    def _close_perf(self, window: OpenWindow) -> None:
        if self.perf and window.settings.perf:
            self.perf.close_window(window.end_ns)

    def _narrow(self, window: OpenWindow) -> None:
        if window.settings.scope == "task":
            if tasks.open_scope(window):
                return
            warn_once(
                'scope="task" found no running asyncio task, so the window covers its thread: '
                'open it inside a coroutine, or use scope="thread"'
            )
        window.tid = get_native_id()

    def _apply_options(self, window: OpenWindow) -> bool:
        """The first open window decides how to sample. Returns whether that changed."""
        settings = window.settings
        sampling = settings.rate, settings.native, settings.unwind
        changed = sampling != self._sampling and not self.open_windows
        if changed:
            self._sampling = sampling
            self.page.rate, self.page.native = settings.rate, settings.native
            self.page.frame_pointers_only = settings.unwind == "fp"
        elif sampling != self._sampling:
            window.flags |= layout.OPTIONS_IGNORED
        window.rate = self._sampling[0]
        return changed

    def _begin(self, window: OpenWindow, must_sync: bool) -> None:
        settings = window.settings
        if settings.children:
            if must_sync or not window.tally:
                self.spool.share()
            window.child_cpu_ns = self._descendants_cpu(child_cpu.RESOLUTION_NS)
        if must_sync:
            self.page.spool_limit = settings.spool_limit_mb << 20
            lib.pc_collector_sync()
        window.start_ns = monotonic_ns()
        if not window.tally or must_sync:  # Should the process be killed, this is all there is.
            gil.add_record(layout.WINDOW, window.pack(0, 0))
            window.flags |= ANNOUNCED

    def _descendants_cpu(self, tolerated_age_ns: int) -> int:
        now = monotonic_ns()
        if now - self._child_cpu[0] >= tolerated_age_ns:
            self._child_cpu = now, child_cpu.descendants_cpu_ns()
        return self._child_cpu[1]

    def child_cpu_since_start(self, window: OpenWindow, now: int) -> int:
        if not window.settings.children or now - window.start_ns < child_cpu.RESOLUTION_NS:
            return 0
        return self._descendants_cpu(0) - window.child_cpu_ns

    def close(self, window: OpenWindow) -> bool:
        if self.inherited:
            return False
        with self.lock:
            if window.serial not in self.open_windows:
                return False
            del self.open_windows[window.serial]
            try:
                self._end(window)
            except BaseException:
                self._close_after_interrupt(window)
                raise
            self._close_perf(window)
        return True

    def _end(self, window: OpenWindow) -> None:
        window.end_ns = now = monotonic_ns()
        for index in window.channels:
            channel = self._channels[index]
            channel.closed_ns = now
            channel.open -= 1
        if window.task_scope:
            tasks.close_scope(window)
        window.child_cpu_ns = self.child_cpu_since_start(window, now)
        if window.tally:
            self.calls.count(window, window.tally)
        else:
            self._closed_windows.add(ref(window, self._closed_windows.discard))
            gil.add_record(layout.WINDOW, window.pack(now, window.child_cpu_ns))

    def _close_after_interrupt(self, window: OpenWindow) -> None:
        """Whatever step a KeyboardInterrupt cut short, the counts are right after this."""
        with self.lock:
            self.open_windows.pop(window.serial, None)
            window.end_ns, window.child_cpu_ns = monotonic_ns(), 0
            for index in window.channels:
                channel = self._channels[index]
                channel.closed_ns = window.end_ns
                channel.open = sum(index in other.channels for other in self.open_windows.values())
            if window.task_scope:
                tasks.close_scope(window)
            if window.start_ns:
                self._closed_windows.add(ref(window, self._closed_windows.discard))
                gil.add_record(layout.WINDOW, window.pack(window.end_ns, 0))
            if window.channels:
                self._close_perf(window)

    def register(self, tally: Tally, output: str | None) -> None:
        with self.lock:
            if tally.recorder is not self:
                self.calls.register(tally, output)
                tally.recorder = self

    def close_all(self) -> None:
        for window in reversed(list(self.open_windows.values())):
            self.close(window)
        self.calls.flush()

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

    def stop_collecting(self) -> None:
        if self.perf:
            self.perf.end()
        if self.collecting:
            self._stopped_cpu_ns = child_cpu.own_and_reaped_ns()
            threads.name_all()
            threads.unfollow()
            self.page.flush_request_ns = self.results.stopped_ns = monotonic_ns()
            lib.pc_collector_stop()
            tasks.unfollow()
            self.collecting = False

    def _keep_spool(self) -> bool:
        """Keeps the whole tree from removing it. False when it is not there to be read."""
        if not self._has_left and not self.inherited:
            self.page.role |= page.UNSAVED
        return os.path.exists(self.spool.path)

    def leave(self, *, may_be_read: bool, is_exit: bool) -> None:
        """After `stop_collecting`. With `may_be_read`, living sessions keep their data."""
        living = [reference() for reference in list(self._closed_windows)]
        unasked = any(window and not window.has_profile() for window in living)
        if may_be_read and (unasked or self.results.has_unread()):
            self.results.detach(is_first_process=not self.spool.ancestors)
        self.page.saved_cpu_ns = time.process_time_ns()
        self.page.saving_cpu_ns = child_cpu.own_and_reaped_ns() - self._stopped_cpu_ns
        self.page.ending = page.EXITED
        self._has_left = True
        self.spool.unshare()
        if not is_exit and not lib.pc_collector_is_running():  # The exit writes to the page too.
            lib.pc_control_leave()
        self.spool.remove_if_last()


class OpenWindow(Window):
    """What the opener of a window holds, also once it is closed."""

    __slots__ = ("_profile", "recorder")

    def __init__(
        self, recorder: Recorder, name: str | None, settings: Settings, tally: Tally | None
    ) -> None:
        super().__init__(name, settings, tally)
        self.recorder = recorder
        self._profile: Profile | None = None

    def is_open(self) -> bool:
        return not self.end_ns and not self.recorder.inherited

    def close(self) -> bool:
        """False when it was closed before, or belongs to the parent of this forked process."""
        return self.recorder.close(self)

    def has_profile(self) -> bool:
        return self._profile is not None

    def profile(self) -> Profile | None:
        if self._profile is None and self.end_ns:
            packed = self.pack(self.end_ns, self.child_cpu_ns)
            try:
                self._profile = self.recorder.results.profile(packed)
            except _IMPORT_FAILURES as error:
                self.recorder.results.give_up(f"the profile cannot be read now ({error!r})")
        return self._profile

    def snapshot(self) -> Profile | None:
        if not self.is_open():
            return self.profile()
        now, recorder = monotonic_ns(), self.recorder
        return recorder.results.profile(self.pack(now, recorder.child_cpu_since_start(self, now)))

    def save(self) -> None:
        """Writes its `output`. A failure becomes a diagnostic of its profile."""
        if self.output and (profile := self.profile()):
            self._profile = self.recorder.results.save(profile, self.output)
        self.recorder.unsaved.pop(self.serial, None)
