"""Profiles made by hand, whose right answers are known exactly."""

from attrs import evolve

from profcore.model import Frame, FrameKind, Process, State, Window
from profcore.reading import Profile
from profcore.tables import Context, Series, TablesBuilder

MS = 1_000_000
EPOCH = 1_700_000_000 * 10**9
MAIN = Process(0, 100, 1, "alpha", "python app.py")


def python(name, line=2, file="/src/app.py", first_line=1):
    return Frame(FrameKind.PYTHON, name, file=file, line=line, first_line=first_line)


def native(name, library="/lib/libwork.so", **fields):
    return Frame(FrameKind.NATIVE, name, library=library, **fields)


def child(number, parent=MAIN, command="python worker.py"):
    return Process(number, 100 + number, parent.pid, parent.host, command, parent.id)


def window(start_ms, end_ms, name=None, process=MAIN, mode="cpu", **fields):
    return Window(name, process, mode, EPOCH + start_ms * MS, EPOCH + end_ms * MS, **fields)


class Maker:
    """Each sample ends when its weight has passed since the one before."""

    def __init__(self):
        self.builder = TablesBuilder()
        self.series = Series()
        self.processes = {MAIN.id: MAIN}
        self.now = EPOCH

    def add(self, stack, ms=1, *, process=MAIN, tid=None, thread="MainThread", count=1, **fields):
        """`stack` is a list of frames or of Python functions' names, or such names in a string."""
        frames = stack.split() if isinstance(stack, str) else stack
        node = self.builder.stack(python(f) if isinstance(f, str) else f for f in frames)
        fields["state"] = State(fields.get("state", "running"))
        context = self.builder.context(Context(process, tid or process.pid, thread, **fields))
        self.processes[process.id] = process
        for _ in range(count):
            self.now += round(ms * MS)
            self.series.append(self.now, round(ms * MS), node, context)
        return self

    def tables(self, mode="cpu", **fields):
        defaults = {
            "samples": self.series,
            "processes": tuple(self.processes.values()),
            "windows": (Window(None, MAIN, mode, EPOCH, self.now),),
            "rate": 1000,
        }
        return evolve(self.builder.tables(), **defaults | fields)

    def profile(self, mode="cpu", **fields):
        return Profile._of(self.tables(mode, **fields))
