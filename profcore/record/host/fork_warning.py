"""Keeps the collector thread from causing the warning about a fork with threads (3.12 and later).

Ending the thread around each fork would cost its events and a millisecond, and some versions
count threads only after every hook has run. So a filter takes the one warning that follows a
fork, removes itself, and raises that warning again if the program has threads of its own.
"""

import _thread
import _warnings
import sys

from profcore.record import procfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WARNS = sys.version_info >= (3, 12)
_WITH_COLLECTOR = 2


def _count_threads() -> int | None:
    return procfs.stat_number("self", procfs.THREAD_COUNT)


def _filters() -> "Any":
    """The interpreter looks in `warnings` once that is imported, and else in its own list."""
    module = sys.modules.get("warnings")
    filters = getattr(module, "_get_filters", lambda: getattr(module, "filters", None))()
    return filters if isinstance(filters, list) else _warnings.filters


class _ForkMessage:
    pattern = "multi-threaded, use of fork"

    def match(self, text: str) -> bool:
        if self.pattern not in text:
            return False
        remove_filter()
        count = _count_threads()
        if count is None or count > _WITH_COLLECTOR:
            _warnings.warn(text, DeprecationWarning, stacklevel=2)
        return True


_FILTER = ("ignore", _ForkMessage(), DeprecationWarning, None, 0)


def add_filter() -> None:
    if not _WARNS:
        return
    remove_filter()
    # A filter that no warning reaches would stay. The threads of C code do not decide, as some
    # libraries end theirs for the fork.
    count = _count_threads()
    if count is not None and not (count > _WITH_COLLECTOR and _thread._count()):
        _filters().insert(0, _FILTER)


def remove_filter() -> None:
    try:
        _filters().remove(_FILTER)
    except ValueError:
        return
