"""Runs perf for the windows that ask for it, and notes in the spool what came of it.

A *span* lasts while at least one such window is open. Trouble is noted against the span, so each
window in it gets the diagnostic. The caller serializes all calls.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from profcore.record.perf import advice, command, system
from profcore.record.perf.child import Child, Ended, Silent
from profcore.record.perf.recording import Recording

_GRACE_SECONDS = 0.1
_KILL_SECONDS = 1.0
_CLOCK_MONOTONIC_COARSE = 6
_WITHOUT_PERF = "The profile holds profcore's own samples alone."


class Request(NamedTuple):
    flags: tuple[str, ...]
    rate: int
    keep: bool
    timeout: float
    data_directory: str | None


class Supervisor:
    def __init__(self, directory: str, note: Callable[..., None]) -> None:
        self._directory = directory
        self._note = note
        self._recording: Recording | None = None
        self._unreaped: list[Child] = []
        self._open_windows = 0
        self._span = 0
        self._hang: str | None = None
        """What happened when perf hung, after which it is not started again."""
        self._request = Request((), 0, False, 0, None)

    def open_window(self, request: Request) -> None:
        """Returns once perf is recording, or the reason why not is noted."""
        if self._open_windows:
            self._join(request)
        else:
            try:
                self._begin_span(request)
            except BaseException:  # such as Ctrl-C, after which the window does not open
                self._release(_GRACE_SECONDS)
                self._note("perf-end", span=self._span, end_ns=time.monotonic_ns())
                raise
        self._open_windows += 1

    def close_window(self) -> None:
        """Returns once perf's samples up to now are in its file."""
        if not self._open_windows:
            return
        self._open_windows -= 1
        if self._open_windows:
            self._tell(Recording.flush)
            return
        self._note("perf-end", span=self._span, end_ns=time.monotonic_ns())
        if self._request.keep:
            self._tell(Recording.pause)
        else:
            self._end(self._request.timeout)

    def shutdown(self) -> None:
        if self._open_windows:
            self._open_windows = 0
            self._note("perf-end", span=self._span, end_ns=time.monotonic_ns())
        self._end(self._request.timeout)

    def forget(self) -> None:
        """In a forked child: lets go of the parent's perf, without a word to it."""
        if self._recording is not None:
            self._recording.child.close()
        for child in self._unreaped:
            child.close()
        self._recording, self._unreaped, self._open_windows = None, [], 0

    def _join(self, request: Request) -> None:
        if request.flags != self._request.flags:
            self._problem(
                "options-ignored",
                f"perf_flags={list(request.flags)} was ignored, because perf was already running "
                f"with {list(self._request.flags)}. Give overlapping windows the same flags.",
            )
        self._request = self._request._replace(
            keep=self._request.keep or request.keep,
            timeout=request.timeout,
            data_directory=self._request.data_directory or request.data_directory,
        )

    def _begin_span(self, request: Request) -> None:
        kept = self._recording
        if kept is not None and (kept.flags, kept.rate) != (request.flags, request.rate):
            self._end(self._request.timeout)
        self._span += 1
        self._request = request
        self._note("perf-span", span=self._span, start_ns=time.monotonic_ns())
        had_hung = self._hang is not None
        self._tell(Recording.resume)
        if self._recording is None and self._hang is None:
            self._start()
        elif had_hung:
            self._problem("perf-killed", f"perf was not started again. Earlier, {self._hang}")
        if (recording := self._recording) is not None:
            self._note(
                "perf-file",
                span=self._span,
                file=os.path.basename(recording.data_path),
                events=recording.events,
                doubtful_tids=recording.doubtful_tids,
                tick_ns=round(time.clock_getres(_CLOCK_MONOTONIC_COARSE) * 1e9),
                boot_id=system.setting("random/boot_id"),
                paranoia=system.setting("perf_event_paranoid"),
            )

    def _start(self) -> None:
        perf = command.find_perf()
        if perf is None:
            self._unavailable(f"There is no perf on PATH. {advice.INSTALL}")
            return
        # Rights can look sufficient and not be, as root's do in a user namespace.
        for kernel in (True, False) if system.may_see_kernel(perf) else (False,):
            if not self._try_start(perf, kernel=kernel):
                return

    def _try_start(self, perf: str, *, kernel: bool) -> bool:
        """Returns whether to try again without the kernel."""
        request = self._request
        stem = os.path.join(self._directory, f"perf-{os.getpid()}-{time.monotonic_ns()}")
        try:
            recording = Recording(perf, request.flags, request.rate, stem, kernel=kernel)
        except OSError as exc:
            remedy = advice.remedy(exc.strerror or "")
            self._unavailable(f"{perf} could not be started: {exc.strerror}. {remedy}")
            return False
        self._recording = recording
        self._note("perf-process", pid=recording.child.pid, start_ns=time.monotonic_ns())
        try:
            recording.shake_hands(request.timeout)
        except Silent:
            self._give_up("perf-unavailable", "did not start recording", _WITHOUT_PERF)
        except Ended:
            recording.child.wait(min(request.timeout, _KILL_SECONDS))
            words = recording.words()
            self._release(_GRACE_SECONDS)
            if kernel and advice.is_refusal(words):
                return True
            status = recording.child.status
            self._unavailable(
                f"perf {advice.ending(status)} before it recorded. {advice.quote(words)} "
                f"{advice.remedy(words, status)}"
            )
        return False

    def _tell(self, action: Callable[[Recording, float], None]) -> None:
        if self._recording is None:
            return
        try:
            action(self._recording, self._request.timeout)
        except Silent:
            self._give_up("perf-killed", "did not answer", "Its last samples are missing.")
        except Ended as ended:
            self._end(self._request.timeout, loss=ended.args[0] if ended.args else "")

    def _end(self, timeout: float, loss: str | None = None) -> None:
        """Ends and reaps perf, if there is one. `loss` says that it was lost before, and why."""
        self._reap_stragglers()
        recording = self._recording
        if recording is None:
            return
        try:
            ended_early = recording.child.reap() or loss is not None
            if not recording.child.interrupt(timeout):
                self._give_up("perf-killed", "did not end", "Its last samples are missing.")
            elif ended_early or not recording.is_complete():
                self._problem(
                    "perf-died",
                    f"perf {advice.ending(recording.child.status)} while it was needed"
                    f"{f' ({loss})' if loss else ''}, so its later samples are missing. "
                    f"{advice.quote(recording.words())} See that nothing signals it or closes "
                    f"profcore's descriptors, and that {self._directory} has room.",
                )
        finally:
            self._release(0)

    def _give_up(self, code: str, failure: str, consequence: str) -> None:
        recording = self._recording
        assert recording is not None
        words = advice.quote(recording.words())
        is_gone = self._release(_GRACE_SECONDS)
        fate = "was ended" if is_gone else f"could not be ended (pid {recording.child.pid})"
        self._hang = (
            f"perf {failure} within {self._request.timeout:g} s, and {fate}. {consequence} "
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
            self._note(
                "perf-reaped", pid=child.pid, cpu_ns=child.cpu_ns, end_ns=time.monotonic_ns()
            )

    def _keep_data(self, recording: Recording) -> None:
        directory = self._request.data_directory
        if directory is None or not os.path.exists(recording.data_path):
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
        self._note("perf-problem", span=self._span, code=code, message=message)
