"""Labels are in the context, and go wherever that is copied. A thread pool copies none."""

from profcore.native import gil
from profcore.record.host import imports
from profcore.record.host.patches import Patches
from profcore.spool.wrappers import calls_user_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

enter, leave, swap, current = (
    gil.enter_labels,
    gil.leave_labels,
    gil.swap_labels,
    gil.current_labels,
)
route, name_route = gil.current_route, gil.name_route

is_following = False
patches = Patches()
"""They are undone as the recorder ends."""


def _wrap_creation(original: "Callable[..., None]") -> "Callable[..., None]":
    def create(job: "Any", /, *args: "Any", **kwargs: "Any") -> None:
        original(job, *args, **kwargs)
        job._profcore_labels = current()

    return create


@calls_user_code
def _wrap_run(original: "Callable[..., None]") -> "Callable[..., None]":
    def run(job: "Any", /, *args: "Any") -> None:
        swap(getattr(job, "_profcore_labels", None))
        try:
            original(job, *args)
        finally:
            swap(None)  # Not the earlier ones, which a new thread may have inherited by chance.
            del job  # As the original does, against a cycle through the job's exception.

    return run


def _hook_pools(module: "Any") -> None:
    """The jobs, and not `submit`: a subclass may pickle what that gets."""
    if is_following:
        patches.wrap(module._WorkItem, "__init__", _wrap_creation)
        patches.wrap(module._WorkItem, "run", _wrap_run)


def follow() -> bool:
    """False where labels cannot be read."""
    global is_following
    if not is_following and gil.prepare_labels():
        is_following = True
        imports.when_imported("concurrent.futures.thread", _hook_pools)
    return is_following


def unfollow() -> None:
    global is_following
    is_following = False
    patches.undo()
