"""Runs perf for the windows that ask for it, and writes in the spool what came of it.

A *span* lasts while at least one such window is open. Trouble is recorded against the span, so each
window in it gets the diagnostic. The caller serializes all calls.
"""

from profcore.options import real
from profcore.options.config import Settings
from profcore.options.perf_flags import check_flags
from profcore.record import child_cpu
from profcore.record.perf import advice, command, descriptor, system
from profcore.record.perf.child import Child, Ended, Silent
from profcore.record.perf.command import Features, Plan
from profcore.record.perf.event_names import Ambiguous
from profcore.record.perf.recording import Recording

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_GRACE_SECONDS = 0.1
_KILL_SECONDS = 1.0
_RETRIES = 3
_GAVE_UP = 255 << 8
"""A wait status."""
_WITHOUT_PERF = "The profile holds profcore's own samples alone."


class Request:
    def __init__(self, settings: Settings) -> None:
        self.flags = check_flags(settings.perf_flags)
        self.rate = settings.rate
        self.keep = settings.perf_keep
        self.children = settings.children
        self.limit_mb = settings.spool_limit_mb
        self.timeout = settings.perf_timeout
        folder = real.expanduser(settings.perf_data)
        self.data_directory = real.abspath(folder) if folder else None


class Supervisor:
    def __init__(self, directory: str, add_metadata: "Callable[..., None]") -> None:
        self._directory = directory
        self._add_metadata = add_metadata
        self._recording: Recording | None = None
        self._features = Features()
        self._unreaped: list[Child] = []
        self._open_windows = 0
        self._span = 0
        self._hang: str | None = None
        """What happened when perf hung, after which it is not started again."""
        self._request: Request
        """That of the latest span."""

    def open_window(self, settings: Settings) -> None:
        """Returns once perf is recording, or the reason why not is recorded."""
        request = Request(settings)
        if self._open_windows:
            self._join(request)
        else:
            try:
                self._begin_span(request)
            except BaseException:  # such as Ctrl-C, after which the window does not open
                self._add_metadata("perf-end", span=self._span, end_ns=real.monotonic_ns())
                self._release(_GRACE_SECONDS)
                raise
        self._open_windows += 1
        if self._recording is not None:
            self._record_cpu(self._recording.child, real.monotonic_ns())

    def close_window(self, end_ns: int) -> None:
        """Returns once perf's samples up to now are in its file."""
        if self._recording is not None:
            self._record_cpu(self._recording.child, end_ns)
        self._open_windows -= 1
        if self._open_windows:
            self.flush()
            return
        self._add_metadata("perf-end", span=self._span, end_ns=end_ns)
        if self._request.keep and self._recording is not None and self._recording.can_pause:
            self._tell(Recording.pause)
        else:
            self.end()

    def flush(self) -> None:
        if self._open_windows:
            self._tell(Recording.flush)

    def end(self) -> None:
        """Ends and reaps perf, if there is one."""
        self._end(self._request.timeout if self._span else 0)

    def restart(self) -> None:
        """Undoes `end` for the windows that are still open, after an `exec` has failed."""
        if self._open_windows:
            self._add_metadata("perf-end", span=self._span, end_ns=real.monotonic_ns())
            self._begin_span(self._request)

    def reset_after_fork(self) -> None:
        """In a forked child: lets go of the parent's perf, without a word to it."""
        descriptor.close_all()
        self._recording, self._unreaped, self._open_windows = None, [], 0

    def _join(self, request: Request) -> None:
        if request.flags != self._request.flags:
            self._problem(
                "options-ignored",
                f"perf_flags={list(request.flags)} was ignored, because perf was already running "
                f"with {list(self._request.flags)}. Give overlapping windows the same flags.",
            )
        self._request.keep |= request.keep
        self._request.timeout = request.timeout
        self._request.data_directory = self._request.data_directory or request.data_directory

    def _begin_span(self, request: Request) -> None:
        kept = self._recording
        if kept is not None and (kept.flags, kept.rate) != (request.flags, request.rate):
            self._end(self._request.timeout)
        self._request = request
        self._span += 1
        self._add_metadata("perf-span", span=self._span, start_ns=real.monotonic_ns())
        had_hung = self._hang is not None
        self._tell(Recording.resume)
        if self._recording is None and self._hang is None:
            self._start()
        elif had_hung:
            self._problem("perf-killed", f"perf was not started again. Earlier, {self._hang}")
        if self._recording is not None:
            file = real.basename(self._recording.data_path)
            self._add_metadata("perf-on", span=self._span, file=file)

    def _start(self) -> None:
        perf = command.find_perf()
        if perf is None:
            self._unavailable(f"There is no perf on PATH. {advice.INSTALL}")
            return
        request = self._request
        parents = child_cpu.descendants() if request.children else {}
        kernel = system.may_see_kernel(perf)
        plan: Plan | None = Plan(request.flags, request.rate, request.limit_mb, kernel, parents)
        retries = _RETRIES
        while plan is not None:
            tried, plan = plan, self._try_start(perf, plan, may_retry=retries > 0)
            retries -= plan is tried

    def _try_start(self, perf: str, plan: Plan, *, may_retry: bool) -> Plan | None:
        """Returns the plan to try next, if perf failed and there is one."""
        request = self._request
        stem = real.join(self._directory, f"perf-{real.getpid()}-{real.monotonic_ns()}")
        try:
            recording = Recording(perf, stem, plan, self._features)
        except Exception as exc:
            self._unavailable(f"{perf} could not be started: {exc}. {advice.remedy(str(exc))}")
            return None
        self._recording = recording
        self._add_metadata("perf-process", pid=recording.child.pid, time_ns=real.monotonic_ns())
        try:
            recording.shake_hands(request.timeout)
        except Silent:
            self._give_up(recording, "perf-unavailable", "did not start recording")
        except Ambiguous:
            self._release(_GRACE_SECONDS)
            self._unavailable(
                "perf made several events of one name in perf_flags, and before 5.12 it does not "
                "say which is which. Name each event in full, as `perf list` does."
            )
        except Ended:
            recording.child.wait(min(request.timeout, _KILL_SECONDS))
            words, status = recording.words(), recording.child.status
            self._release(_GRACE_SECONDS)
            if self._features.learn(words):
                return Plan(plan.flags, plan.rate, plan.limit_mb, plan.kernel, plan.parents)
            # perf gives up, often without a word, on a thread that ends while it attaches.
            if may_retry and (recording.has_lost_threads() or (status == _GAVE_UP and not words)):
                return plan
            if plan.parents:  # One may have ended meanwhile, or belong to another user.
                return Plan(plan.flags, plan.rate, plan.limit_mb, plan.kernel, parents={})
            if plan.kernel and advice.is_refusal(words):  # So it goes for root in a user namespace.
                return Plan(plan.flags, plan.rate, plan.limit_mb, kernel=False, parents={})
            self._unavailable(
                f"perf {advice.ending(status)} before it recorded. {advice.quote(words)} "
                f"{advice.remedy(words, status)}"
            )
        else:
            self._add_metadata("perf-file", span=self._span, **recording.description())
        return None

    def _tell(self, action: "Callable[[Recording, float], None]") -> None:
        recording = self._recording
        if recording is None:
            return
        try:
            action(recording, self._request.timeout)
        except Silent:
            self._give_up(recording, "perf-killed", "did not answer")
        except Ended as ended:
            self._end(self._request.timeout, loss=ended.args[0] if ended.args else "")
        except BaseException:  # After Ctrl-C, an answer might be taken for the next command's.
            self._end(self._request.timeout, loss="the program was interrupted")
            raise

    def _end(self, timeout: float, loss: str | None = None) -> None:
        """Ends and reaps perf, if there is one. `loss` says that it was lost before, and why."""
        self._reap_stragglers()
        recording = self._recording
        if recording is None:
            return
        try:
            ended_early = recording.child.reap() or loss is not None
            if not recording.child.interrupt(timeout):
                self._give_up(recording, "perf-killed", "did not end")
            elif ended_early or not recording.is_complete():
                self._problem(
                    "perf-died",
                    f"perf {advice.ending(recording.child.status)} while it was needed"
                    f"{f' ({loss})' if loss else ''}, so its later samples are missing. "
                    f"{advice.quote(recording.words())} See that nothing signals it or closes "
                    f"profcore's descriptors, that {self._directory} has room, and that its file "
                    f"fits in PROFCORE_SPOOL_LIMIT_MB, which is {self._request.limit_mb}.",
                )
        finally:
            self._release(0)

    def _give_up(self, recording: Recording, code: str, failure: str) -> None:
        consequence = "Its last samples are missing." if recording.events else _WITHOUT_PERF
        words = advice.quote(recording.words())
        is_gone = self._release(_GRACE_SECONDS)
        outcome = "was ended" if is_gone else f"could not be ended (pid {recording.child.pid})"
        self._hang = (
            f"perf {failure} within {self._request.timeout:g} s, and {outcome}. {consequence} "
            f"{words} If it is only slow, raise PROFCORE_PERF_TIMEOUT."
        )
        self._problem(code, self._hang)

    def _release(self, grace: float) -> bool:
        """Lets go of perf, by SIGKILL if need be. Returns whether it is gone."""
        recording, self._recording = self._recording, None
        if recording is None:
            return True
        child = recording.child
        self._unreaped.append(child)
        try:
            child.interrupt(grace)
        finally:
            child.kill(_KILL_SECONDS)
            self._reap_stragglers()
            recording.remove_log()
        if recording.events:
            self._keep_data(recording)
        return child.reap()

    def _reap_stragglers(self) -> None:
        for child in [child for child in self._unreaped if child.reap()]:
            self._unreaped.remove(child)
            child.close()
            self._record_cpu(child, real.monotonic_ns())

    def _record_cpu(self, child: Child, time_ns: int) -> None:
        """So that perf is not taken for a child that nothing captured."""
        if cpu_ns := child.new_cpu_ns():
            self._add_metadata("perf-cpu", time_ns=time_ns, cpu_ns=cpu_ns)

    def _keep_data(self, recording: Recording) -> None:
        directory = self._request.data_directory
        if directory is None or not real.kind_of(recording.data_path):
            return
        try:
            recording.keep_copy(directory)
        except OSError as exc:
            self._problem(
                "write-failed",
                f"perf's data file could not be kept in {directory}: {exc.strerror}. "
                "Set PROFCORE_PERF_DATA to a directory that this user can write to.",
            )

    def _unavailable(self, reason: str) -> None:
        self._problem("perf-unavailable", f"{reason} {_WITHOUT_PERF}")

    def _problem(self, code: str, message: str) -> None:
        self._add_metadata("perf-problem", span=self._span, code=code, message=message)
