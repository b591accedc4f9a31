"""Profiles made by hand, whose right answers are known exactly."""

from attrs import evolve

from profcore.model.context import Context, as_pairs
from profcore.model.heap import completed, new_heap
from profcore.model.series import TASK_TIME, Series, Unit
from profcore.model.tables import TablesBuilder
from profcore.model.values import (
    Diagnostic,
    Frame,
    FrameKind,
    Library,
    Process,
    RssTrack,
    Stage,
    State,
    Window,
)
from profcore.profiles import Profile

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
        self.series, self.heap = Series(), new_heap()
        self.processes = {MAIN.id: MAIN}
        self.now = EPOCH

    def add(self, stack, ms=1, *, process=MAIN, tid=None, thread="MainThread", count=1, **fields):
        """`stack` is a list of frames or of Python functions' names, or such names in a string."""
        frames = stack.split() if isinstance(stack, str) else stack
        node = self.builder.stack(python(f) if isinstance(f, str) else f for f in frames)
        labels = {name: fields.pop(name, None) for name in ("task", "gil_holder")}
        fields["pairs"] = as_pairs(labels | fields.pop("labels", {}))
        fields["state"] = State(fields.get("state", "running"))
        context = self.builder.context(Context(process, tid or process.pid, thread, **fields))
        self.processes[process.id] = process
        for _ in range(count):
            self.now += round(ms * MS)
            self.series.append(self.now, round(ms * MS), node, context)
        return self

    def block(self, stack, size, from_ms, until_ms=None, *, weight=None, age_ms=0, **where):
        """A sample of the heap. Give them in order of time."""
        node = self.builder.stack(python(f) if isinstance(f, str) else f for f in stack)
        process = where.get("process", MAIN)
        context = self.builder.context(
            Context(process, where.get("tid", process.pid), "MainThread")
        )
        self.processes[process.id], weight = process, weight or size
        lifetime = 0 if until_ms is None else round((until_ms - from_ms) * MS)
        row = (
            EPOCH + round(from_ms * MS),
            weight,
            node,
            context,
            size,
            age_ms * MS,
            lifetime,
            weight,
        )
        for column, value in zip(self.heap.columns, row, strict=True):
            column.append(value)
        return self

    def part(self, rows, name, unit="seconds"):
        """Some of the samples, as another series."""
        return evolve(self.series.take(rows), name=name, unit=Unit(unit))

    def tables(self, mode="cpu", **fields):
        defaults = {
            "series": (self.series, self.heap) if self.heap else (self.series,),
            "processes": tuple(self.processes.values()),
            "windows": (Window(None, MAIN, mode, EPOCH, self.now, memory=bool(self.heap)),),
            "rate": 1000,
        }
        return completed(evolve(self.builder.tables(), **defaults | fields))

    def profile(self, mode="cpu", **fields):
        return Profile._of(self.tables(mode, **fields))


def section(report, title):
    """The lines of a report's part, with single spaces."""
    (block,) = (block for block in report.split("\n\n") if block.startswith(title))
    return [" ".join(line.split()) for line in block.splitlines()[1:]]


def rss(sizes_by_ms, process=MAIN):
    return RssTrack(process, tuple(EPOCH + ms * MS for ms in sizes_by_ms), (*sizes_by_ms.values(),))


ODD_NAMES = (
    "worker 12",
    "a;b",
    "</script>",
    "quo\"te's",
    "two\nlines",
    "\x1b[31mred",
    "café_функция_函数_🐍",
    "bad\udcffbyte",
    "\ud83d\udc00",
    "long" * 1250,
)


def everything():
    """Tables in which every field has a value. data/version1.profcore holds them."""
    worker = evolve(child(1), worker="worker-1")
    maker = Maker()
    maker.add(["main", native("sort", file="sort.c", line=7, interpreter=True)], 3)
    maker.add(["main", native("libwork.so+0x10", named=False)], 2, complete=False)
    maker.add(["main", Frame(FrameKind.KERNEL, "read")], 5, state="waiting")
    maker.add([Frame(FrameKind.NOTE, "[unwind failed]"), "job"], 7, process=worker, task="job")
    maker.add("spin", 11, tid=7, thread="T", state="gil", gil_holder="main (M)", task_scopes=(4, 5))
    for name in ODD_NAMES:
        maker.add([python(name, file=f"/src/{name}.py")], thread=name)
    return maker.tables(
        series=(
            maker.series,
            maker.part([3], TASK_TIME),
            maker.part([0, 1], "cache-misses", "count"),
        ),
        libraries=(Library("/lib/libwork.so", "ab12", (100, 101)), Library("[vdso]", None, ())),
        windows=(
            window(0, 38, "all", mode="wall", calls=3, folded_ns=9),
            window(5, 9, None, worker, "wall", children=False, tid=101, task_scope=4),
        ),
        diagnostics=(
            Diagnostic(
                "no-symbols", Stage.SYMBOLS, 2, "Install them.", worker, "/lib/libwork.so", 5
            ),
            Diagnostic("samples-lost", Stage.CAPTURE, 1, "Lower the rate."),
        ),
        sources={"/src/app.py": {1: "def main():", 2: "    work()"}},
    )
