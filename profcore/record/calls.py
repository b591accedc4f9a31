"""The calls of decorated functions. Those that no sample fell in share one record."""

from profcore.native import gil, lib
from profcore.record import child_cpu
from profcore.spool import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profcore.record.decorator import Tally
    from profcore.record.window import Window

_SHORTEST_WAIT_NS = 50_000
_MOST_UNWRITTEN = 64
"""A program may decorate without end, so no more tallies than this are kept alive."""


class Calls:
    """Use it under the recorder's lock."""

    def __init__(self) -> None:
        self.outputs: dict[str, int] = {}
        """The group of the functions that have this `output`."""
        self._unwritten: dict[Tally, Window] = {}
        """Each with the latest of its calls that are not in the spool yet."""
        self._first_page = lib.pc_control_first_page()

    def count(self, window: "Window", tally: "Tally") -> None:
        elapsed_ns = window.end_ns - window.start_ns
        is_wall = window.settings.mode == "wall"
        tally.calls += 1
        was_announced = gil.retire(window.key)
        if (
            self._first_page.last_sample_ns > window.start_ns
            or elapsed_ns > (_SHORTEST_WAIT_NS if is_wall else child_cpu.RESOLUTION_NS)
            or was_announced
        ):
            self._unwritten.pop(tally, None)
            _write(window, tally)
            return
        tally.folded_ns += elapsed_ns
        self._unwritten[tally] = window
        if len(self._unwritten) > _MOST_UNWRITTEN:
            self.flush()

    def flush(self) -> None:
        while self._unwritten:
            tally, last = self._unwritten.popitem()
            tally.folded_ns -= last.end_ns - last.start_ns
            _write(last, tally)


def _write(window: "Window", tally: "Tally") -> None:
    record = window.pack(window.end_ns, window.child_cpu_ns, tally.calls, tally.folded_ns)
    gil.add_record(layout.WINDOW, record)
    tally.calls = tally.folded_ns = 0
