"""What is known of one window, and its record in the spool."""

from __future__ import annotations

from profcore.spool import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profcore.options.config import Settings
    from profcore.record.decorator import Tally


class Window:
    __slots__ = (
        *("__weakref__", "channels", "child_cpu_ns", "end_ns", "flags", "name", "output", "rate"),
        *("scoped_task", "serial", "settings", "start_ns", "tally", "task_scope", "tid"),
    )
    rate: int
    scoped_task: tuple[int, int]
    """With a `task_scope`: the address of the task, and the scope that it had before."""

    def __init__(self, name: str | None, settings: Settings, tally: Tally | None) -> None:
        self.name = name
        self.settings = settings
        self.tally = tally
        self.output: str | None = None
        self.start_ns = self.end_ns = self.flags = self.tid = self.task_scope = 0
        self.channels: tuple[int, ...] = ()
        self.serial = 0
        self.child_cpu_ns = 0
        """While it is open, the count at its start. Then, the difference."""

    def pack(self, end_ns: int, child_cpu_ns: int, calls: int = 1, folded_ns: int = 0) -> bytes:
        """Its record for the spool."""
        head = layout.WINDOW_HEAD.pack(
            self.serial,
            self.start_ns,
            end_ns,
            self.flags
            | (self.name is not None) * layout.NAMED
            | (self.settings.mode == "wall") * layout.WALL
            | self.settings.children * layout.CHILDREN
            | self.settings.source * layout.SOURCE,
            self.rate,
            self.tid,
            self.task_scope,
            self.tally.group if self.tally else 0,
            calls,
            folded_ns,
            child_cpu_ns,
        )
        return head + (self.name or "").encode(errors="surrogatepass")
