"""A run that a tool such as pytest begins before any window, and reads and saves before exit."""

from __future__ import annotations

import os

from profcore.errors import ProfcoreError
from profcore.record import process
from profcore.record.clock import monotonic_ns
from profcore.record.run_file import RunFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profcore.profiles import Profile


class ManagedRun:
    def __init__(self, output: str | None) -> None:
        """`output` is a path whose fields have been filled in."""
        self._pid = os.getpid()
        self._file = RunFile(output)
        self._has_output = output is not None
        self.is_ours = process.claim_run(self._file)
        """False inside a run that began before, whose file is saved when that one ends."""

    def flush(self) -> None:
        """Writes all that this process has recorded, so that a crash cannot lose it."""
        process.current_recorder().flush(monotonic_ns())

    def profile(self) -> Profile:
        """The windows so far of this process and its descendants."""
        recorder, now = process.current_recorder(), monotonic_ns()
        recorder.flush(now)
        profile = recorder.results.profile_of_run(now)
        try:
            recorder.results.check(profile)
        except ProfcoreError as error:
            recorder.results.give_up(f"the profile is empty ({error})")
        return profile

    def end(self, profile: Profile | None) -> None:
        """Saves `profile`, if there is one, in place of the file that is due at exit."""
        if os.getpid() != self._pid:
            return
        recorder = process.current_recorder()
        is_due = profile and (self.is_ours or self._has_output)
        saved = not (profile and is_due) or recorder.results.save_run(self._file, profile)
        if self.is_ours and saved:
            process.release_run()
