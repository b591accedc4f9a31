"""Where a sample was taken, and its labels. Filters, reports and exports go by labels alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from attrs import frozen

from profcore.model.values import Process, State

TASK = "task"
GIL_HOLDER = "gil_holder"
"""In the state `gil`: the code that held the GIL, as `function (thread name)`."""
SPAN_LABELS = ("span_id", "trace_id")
"""They link a sample to a span of a trace. Their values never repeat."""

Pairs = tuple[tuple[str, str], ...]


def as_pairs(labels: Mapping[str, str | None]) -> Pairs:
    """In order of name, without those whose value is None."""
    return tuple(sorted((name, v) for name, v in labels.items() if v is not None))


@frozen(cache_hash=True)
class Context:
    """All that a sample says besides its time, weight and stack. Many samples share one."""

    process: Process
    tid: int
    thread_name: str
    state: State = State.RUNNING
    complete: bool = True
    pairs: Pairs = ()
    """The labels that do not follow from the fields above."""
    task_scopes: tuple[int, ...] = ()
    """The `Window.task_scope` tokens that its task belongs to."""
    caller_tid: int | None = None
    """For a library's worker thread, the thread that it worked for."""

    @property
    def labels(self) -> dict[str, str]:
        process = self.process
        return {
            "host": process.host,
            **({"worker": process.worker} if process.worker else {}),
            "pid": str(process.pid),
            "tid": str(self.tid),
            "thread": self.thread_name,
            "state": self.state.value,
            **dict(self.pairs),
        }

    def label(self, name: str) -> str | None:
        """One of `pairs`."""
        return dict(self.pairs).get(name)


def telling_labels(contexts: Iterable[Context]) -> list[str]:
    """The names in `pairs`, the task first, without any that only repeats the task's name."""
    names = {
        name
        for context in contexts
        for name, value in context.pairs
        if name == TASK or value != context.label(TASK)
    }
    return sorted(names, key=lambda name: (name != TASK, name))
