"""Labels the samples of each Celery task with its name, once the program has imported Celery."""

from profcore.record.host import imports, labels

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_signals: "Any" = None


def _begin(task: "Any", **_: object) -> None:
    if labels.follow():
        labels.enter(task, {"celery_task": task.name})


def _end(task: object, **_: object) -> None:
    labels.leave(task)


def _connect(signals: "Any") -> None:
    global _signals
    _signals = signals
    signals.task_prerun.connect(_begin, weak=False)
    signals.task_postrun.connect(_end, weak=False)


def follow() -> None:
    imports.when_imported("celery.signals", _connect)


def unfollow() -> None:
    if _signals:
        _signals.task_prerun.disconnect(_begin)
        _signals.task_postrun.disconnect(_end)
