"""What is known of one window, and its record in the spool."""

from itertools import count

from profcore.spool import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profcore.options.config import Settings
    from profcore.record.decorator import Tally


_next_serial = count(1).__next__
_FIRST_KEY = 1 << 62


def new_key() -> int:
    """For a standing record of a window."""
    return _FIRST_KEY | _next_serial()


class Window:
    __slots__ = (
        *("channels", "child_cpu_ns", "end_ns", "flags", "group", "key", "name", "rate"),
        *("is_request", "scoped_task", "settings", "start_ns", "tally", "task_scope", "tid"),
    )
    rate: int
    scoped_task: tuple[int, int]
    """With a `task_scope`: the address of the task, and the scope that it had before."""

    def __init__(self, name: str | None, settings: "Settings", tally: "Tally | None") -> None:
        self.name = name
        self.settings = settings
        self.tally = tally
        self.start_ns = self.end_ns = self.flags = self.tid = self.task_scope = 0
        self.is_request = False
        """Such a window counts only if it has been given a `group` by its end."""
        self.group = 0
        """That of the order for its `output`."""
        self.channels: tuple[int, ...] = ()
        self.key = new_key()
        self.child_cpu_ns = 0
        """While it is open, the count at its start. Then, the difference."""

    def pack(self, end_ns: int, child_cpu_ns: int, calls: int = 1, folded_ns: int = 0) -> bytes:
        """Its record for the spool."""
        head = layout.WINDOW_HEAD.pack(
            self.key,
            self.start_ns,
            end_ns,
            self.flags
            | (self.name is not None) * layout.NAMED
            | (self.settings.mode == "wall") * layout.WALL
            | self.settings.memory * layout.MEMORY
            | self.settings.children * layout.CHILDREN
            | self.settings.source * layout.SOURCE,
            self.rate,
            self.tid,
            self.task_scope,
            self.group,
            calls,
            folded_ns,
            child_cpu_ns,
        )
        return head + (self.name or "").encode(errors="surrogatepass")
