"""The clock that samples carry, which a program's tests cannot freeze.

freezegun replaces `time.monotonic_ns` and `time.time_ns` in every module that holds them.
"""

from _functools import partial  # type: ignore[import-not-found]
from time import CLOCK_MONOTONIC, CLOCK_REALTIME, clock_gettime_ns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

monotonic_ns: "Callable[[], int]" = partial(clock_gettime_ns, CLOCK_MONOTONIC)
time_ns: "Callable[[], int]" = partial(clock_gettime_ns, CLOCK_REALTIME)


def monotonic() -> float:
    return monotonic_ns() / 1e9
