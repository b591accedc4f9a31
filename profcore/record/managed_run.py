"""A run that a tool such as pytest begins before any window, and reads and saves before exit."""

from profcore.options import real
from profcore.record import process
from profcore.record.results import profile_of
from profcore.record.stderr import say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profcore.profiles import Profile


class ManagedRun:
    def __init__(self, output: str | None) -> None:
        """`output` is a path whose fields have been filled in."""
        self._pid = real.getpid()
        self._output = output
        self.is_ours = process.claim_run(output)
        """False inside a run that began before, whose file is saved when that one ends."""

    def flush(self) -> None:
        """Writes all that this process has recorded, so that a crash cannot lose it."""
        process.current_recorder().flush(real.monotonic_ns())

    def profile(self) -> "Profile":
        """The windows so far of this process and its descendants."""
        recorder = process.current_recorder()
        answer = recorder.results.run_so_far(recorder.run_group, real.monotonic_ns())
        return profile_of(lambda: answer)

    def end(self, *, saves: bool) -> None:
        """In place of the file that is due at exit. A named one is saved even if it is empty."""
        if real.getpid() != self._pid:
            return
        if self.is_ours:
            process.release_run(saves=saves, even_empty=self._output is not None)
        elif saves and self._output:
            self.profile().save(self._output)
            say(f"saved {self._output}")
