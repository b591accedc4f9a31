"""The losses that no sample shows: refused timers, failed writes, dead and uncaptured children."""

from __future__ import annotations

import errno
import os
from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter

from profcore.analyze import causes
from profcore.analyze.causes import Cause
from profcore.analyze.coverage import Coverage
from profcore.analyze.diagnostics import Diagnostics
from profcore.model.spans import Span, overlaps
from profcore.model.values import Process
from profcore.spool import layout
from profcore.spool.file import Notice, Spool
from profcore.spool.page import NO_COLLECTOR

_DRAIN_INTERVAL_NS = 100_000_000
_PLAIN_CAUSES = {
    layout.NO_SIGNAL: causes.NO_SIGNAL,
    layout.NO_PROC: causes.NO_PROC,
    layout.SIGNAL_FREE: causes.SIGNALS_OFF,
    layout.NO_KERNEL_TICKS: causes.NO_KERNEL_TICKS,
    layout.RATE_LIMIT: causes.RATE_LIMIT,
}


def _reason(code: int) -> str:
    return os.strerror(code) if 0 < code < 4096 else "unknown error"


def _refusal(value: int) -> tuple[str, str]:
    """Why there was no perf event, and what would give one."""
    refuser, code = divmod(value, 1 << layout.ERRNO_BITS)
    refused = f"perf_event_open was refused ({_reason(code)})"
    if refuser == layout.UNTRIED:
        return (
            "Under a seccomp filter, perf_event_open is first tried in a child process, and none "
            f"could be started ({_reason(code)})",
            "It is tried again as recording goes on. For the full rate, leave room for a process "
            "under ulimit -u and the container's limits.",
        )
    if refuser == layout.FILTER:
        return (
            f"{refused} under a seccomp filter",
            "For the full rate, allow perf_event_open and close_range in the seccomp profile.",
        )
    if refuser == layout.SHARED_TABLE:
        return (
            "perf_event_open needs a descriptor table of profcore's own, which is refused here",
            "For the full rate, run without valgrind or a like emulator.",
        )
    if refuser == layout.THROTTLING:
        return (
            "kernel.perf_event_max_sample_rate is too low for any perf event",
            "For the full rate, raise that limit.",
        )
    if code in (errno.EMFILE, errno.ENFILE):
        return refused, "For the full rate, raise RLIMIT_NOFILE (ulimit -n): each thread takes two."
    if code == errno.EACCES:
        return refused, "For the full rate, set kernel.perf_event_paranoid to 2 or less."
    return refused, "The full rate needs a kernel, and a sandbox, that offer perf events."


def _cause_of(notice: Notice) -> Cause | None:
    if notice.kind == layout.NO_EVENT:
        cause, remedy = _refusal(notice.value)
        return causes.NO_EVENT.saying(cause=cause, remedy=remedy)
    if notice.kind == layout.SIGNAL_FREE and notice.value:
        cause, remedy = _refusal(notice.value)
        remedy = remedy.replace("he full rate", "he whole stack")
        return causes.NO_SAFE_SIGNAL.saying(cause=cause, remedy=remedy)
    if notice.kind == layout.NO_TIMER:
        return causes.NO_TIMER.saying(reason=_reason(notice.value))
    return _PLAIN_CAUSES.get(notice.kind)


def failed_write(code: int) -> Cause:
    is_ended = code == NO_COLLECTOR
    return causes.NO_COLLECTOR if is_ended else causes.WRITE_FAILED.saying(reason=_reason(code))


def find_in_process(
    spool: Spool, process: Process, coverage: Coverage, diagnostics: Diagnostics, is_late: bool
) -> None:
    start_ns, end_ns = coverage.extent()
    lasting: dict[Cause, tuple[int, int]] = {}
    for notice in spool.notices[bisect_left(spool.notices, start_ns, key=attrgetter("time_ns")) :]:
        if notice.since_ns > end_ns:
            break
        if not coverage.overlaps(notice.since_ns, notice.time_ns):
            continue
        span = notice.since_ns, notice.time_ns
        if notice.kind == layout.UNSEEN_CPU:
            diagnostics.add(causes.TOO_SHORT, process, weight_ns=notice.value, span=span)
        elif cause := _cause_of(notice):
            lasting[cause] = lasting.get(cause, span)[0], span[1]
    for cause, span in lasting.items():
        diagnostics.add(cause, process, span=span)
    for drop in spool.drops:
        if coverage.overlaps(drop.since_ns, drop.time_ns):
            count, code = divmod(drop.value % (1 << 48), 1 << layout.ERRNO_BITS)
            cause = causes.DROPPED.saying(reason=_reason(code))
            diagnostics.add(cause, process, count=count, span=drop[:2])

    if "tasks-not-followed" in spool.metadata:
        diagnostics.add(causes.TASKS_NOT_FOLLOWED, process)
    page = spool.page
    if page.write_errno and min(page.written_ns, page.write_failed_ns) <= end_ns:
        diagnostics.add(failed_write(page.write_errno), process, span=(page.written_ns, end_ns))
    last_slice = page.written_ns, page.written_ns + _DRAIN_INTERVAL_NS
    if not spool.alive and not page.ending and page.recording and coverage.overlaps(*last_slice):
        diagnostics.add(causes.CUT_SHORT, process, span=last_slice)
    elif is_late:
        diagnostics.add(causes.FROZEN, process, span=(page.written_ns, end_ns))


def find_missing_records(
    spool: Spool, process: Process | None, spans: Sequence[Span], diagnostics: Diagnostics
) -> None:
    """Those that were damaged or deleted. They may have been the records of whole windows."""
    for span in spool.damaged_spans():
        if overlaps(spans, *span):
            diagnostics.add(causes.DAMAGED, process, span=span)
    for since_ns, until_ns, count, segment in spool.evictions:
        if overlaps(spans, since_ns, until_ns):
            span = max(since_ns, spans[0][0]), min(until_ns, spans[-1][1])
            share = (span[1] - span[0] + 1) / max(until_ns - since_ns + 1, 1)
            cause = causes.SPOOL_LIMIT if segment else causes.VANISHED
            diagnostics.add(cause, process, count=round(count * share), span=span)


def find_deleted(
    spool: Spool, process: Process, coverage: Coverage, diagnostics: Diagnostics
) -> None:
    for start_ns, end_ns in spool.deleted_spans():
        span = max(start_ns, coverage.spans[0][0]), min(end_ns, coverage.spans[-1][1])
        if span[1] - span[0] > _DRAIN_INTERVAL_NS and coverage.overlaps(*span):
            cause = causes.VANISHED if spool.was_cleaned() else causes.DELIVERED
            diagnostics.add(cause, process, span=span)
