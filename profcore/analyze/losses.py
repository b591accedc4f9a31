"""The losses that no sample shows: refused timers, failed writes, dead and uncaptured children."""

from __future__ import annotations

import errno
import os
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import takewhile
from operator import attrgetter

from profcore.analyze import causes
from profcore.analyze.causes import Cause
from profcore.analyze.coverage import Coverage
from profcore.analyze.diagnostics import Diagnostics
from profcore.model.select import ancestors
from profcore.model.tables import Tables
from profcore.model.values import Process, State, Window
from profcore.spool import layout
from profcore.spool.file import Notice, Spool
from profcore.spool.page import EXITED, NO_COLLECTOR, Page

_DRAIN_INTERVAL_NS = 100_000_000
_UNEXPLAINED_NS = 20_000_000
"""The kernel counts a living child's time in hundredths of a second."""
_EXIT_COST_NS = 10_000_000
_UNCERTAINTY = 0.05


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
    if code in (errno.EMFILE, errno.ENFILE):
        return refused, "For the full rate, raise RLIMIT_NOFILE (ulimit -n): each thread takes two."
    if code == errno.EACCES:
        return refused, "For the full rate, set kernel.perf_event_paranoid to 2 or less."
    return refused, "The full rate needs a kernel, and a sandbox, that offer perf events."


def _cause_of(notice: Notice) -> Cause | None:
    if notice.kind == layout.NO_EVENT:
        cause, remedy = _refusal(notice.value)
        return causes.NO_EVENT.saying(cause=cause, remedy=remedy)
    if notice.kind == layout.NO_TIMER:
        return causes.NO_TIMER.saying(reason=_reason(notice.value))
    return {layout.NO_SIGNAL: causes.NO_SIGNAL, layout.NO_PROC: causes.NO_PROC}.get(notice.kind)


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

    page = spool.page
    if page.write_errno and min(page.written_ns, page.write_failed_ns) <= end_ns:
        cause = causes.WRITE_FAILED.saying(reason=_reason(page.write_errno))
        cause = causes.NO_COLLECTOR if page.write_errno == NO_COLLECTOR else cause
        diagnostics.add(cause, process, span=(page.written_ns, end_ns))
    last_slice = page.written_ns, page.written_ns + _DRAIN_INTERVAL_NS
    if not spool.alive and not page.ending and page.recording and coverage.overlaps(*last_slice):
        diagnostics.add(causes.CUT_SHORT, process, span=last_slice)
    elif is_late:
        diagnostics.add(causes.FROZEN, process, span=(page.written_ns, end_ns))


def find_evicted(
    spool: Spool, process: Process | None, coverage: Coverage | None, diagnostics: Diagnostics
) -> None:
    """Without a coverage all count, as the records of whole windows went with them."""
    first_ns, last_ns = (coverage.spans[0][0], coverage.spans[-1][1]) if coverage else (0, 1 << 62)
    for since_ns, until_ns, count, segment in spool.evictions:
        if coverage is None or coverage.overlaps(since_ns, until_ns):
            span = max(since_ns, first_ns), min(until_ns, last_ns)
            share = (span[1] - span[0] + 1) / max(until_ns - since_ns + 1, 1)
            cause = causes.SPOOL_LIMIT if segment else causes.VANISHED
            diagnostics.add(cause, process, count=round(count * share), span=span)


def find_damage(
    spool: Spool, process: Process | None, coverage: Coverage | None, diagnostics: Diagnostics
) -> None:
    """Without a coverage all of it counts: it may have taken the record of a whole window."""
    for span in spool.damaged_spans():
        if coverage is None or coverage.overlaps(*span):
            diagnostics.add(causes.DAMAGED, process, span=span)


def find_uncaptured(
    tables: Tables,
    child_cpu: Sequence[tuple[Window, int]],
    spools: Mapping[int, Spool],
    diagnostics: Diagnostics,
) -> None:
    """Compares what descendants used in each window, by the kernel's count, with their samples.

    `spools` holds those of the Python processes, by their id.
    """
    processes = {process.id: process for process in tables.processes}
    lineages = {
        process.id: {process.id, *ancestors(process, processes)} for process in tables.processes
    }
    series = tables.samples
    counted_until: dict[int, int] = {}
    for window, used_ns in sorted(child_cpu, key=lambda w: (w[0].start_ns, -w[0].end_ns)):
        owner = window.process
        if any(counted_until.get(id, 0) > window.start_ns for id in lineages[owner.id]):
            continue  # A window around this one has counted the same children.
        counted_until[owner.id] = window.end_ns
        if used_ns <= _UNEXPLAINED_NS:
            continue
        below = {
            id for id, p in processes.items() if p.pid != owner.pid and owner.id in lineages[id]
        }
        captured_ns, seen = 0, set()
        first = bisect_right(series.time_ns, window.start_ns)
        for row in range(first, bisect_right(series.time_ns, window.end_ns)):
            context = tables.contexts[series.context[row]]
            if context.process.id in below and context.state is State.RUNNING:
                captured_ns += series.weight[row]
                seen.add(context.process.id)
        epoch_ns = spools[owner.id].page.epoch_ns
        span = window.start_ns - epoch_ns, window.end_ns - epoch_ns
        children = [spools[id] for id in below & spools.keys()]
        ended = [child.page for child in children if _was_ending(child.page, *span)]
        own_ns = sum(_own_cpu_ns(child, *span) for child in children)
        own_ns += sum(page.saving_cpu_ns for page in ended)
        teardown_ns = sum(page.teardown_cpu_ns for page in ended)
        missing_ns = used_ns - captured_ns - own_ns - teardown_ns
        allowed_ns = _UNEXPLAINED_NS + _EXIT_COST_NS * len(seen) + int(_UNCERTAINTY * captured_ns)
        if missing_ns > allowed_ns:
            cause = causes.UNCAPTURED.saying(seconds=missing_ns / 1e9)
            diagnostics.add(cause, owner, weight_ns=missing_ns, span=span)
        if allowed_ns < teardown_ns <= used_ns:
            diagnostics.add(
                causes.TEARDOWN, owner, count=len(ended), weight_ns=teardown_ns, span=span
            )


def _was_ending(page: Page, start_ns: int, end_ns: int) -> bool:
    ending_ns = page.saving_cpu_ns + page.teardown_cpu_ns
    return page.ending == EXITED and start_ns - ending_ns <= page.written_ns <= end_ns


def _own_cpu_ns(child: Spool, start_ns: int, end_ns: int) -> int:
    """What profcore itself used there: to join, and to unwind and write."""
    first = bisect_left(child.own_cpu, start_ns, key=attrgetter("time_ns"))
    notices = takewhile(lambda notice: notice.since_ns < end_ns, child.own_cpu[first:])
    return sum(max(notice.value, 0) for notice in notices)
