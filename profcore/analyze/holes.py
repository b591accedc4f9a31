"""The holes that no sample shows: refused timers, failed writes, dead and uncaptured children."""

from __future__ import annotations

import errno
import os
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from operator import attrgetter

from profcore.analyze import causes
from profcore.analyze.causes import Cause, Findings
from profcore.analyze.coverage import Coverage
from profcore.model import Process, State, Window
from profcore.storage import spool_layout as layout
from profcore.storage.page import NO_COLLECTOR, PAST_LIMIT, Page
from profcore.storage.spool import Notice, Spool
from profcore.tables import Tables

_DRAIN_INTERVAL_NS = 100_000_000
_UNEXPLAINED_NS = 20_000_000
"""The kernel counts a living child's time in hundredths of a second."""
_EXIT_COST_NS = 10_000_000
_UNCERTAINTY = 0.05
_STOPS = {PAST_LIMIT: causes.SPOOL_LIMIT, NO_COLLECTOR: causes.NO_COLLECTOR}


def _reason(code: int) -> str:
    return os.strerror(code) if 0 < code < 4096 else "unknown error"


def _cause_of(notice: Notice) -> Cause | None:
    if notice.kind == layout.NO_EVENT:
        remedy = (
            "For the full rate, raise RLIMIT_NOFILE (ulimit -n): each thread takes two."
            if notice.value in (errno.EMFILE, errno.ENFILE)
            else "For the full rate, set kernel.perf_event_paranoid to 2 or less, and allow the "
            "call in the container's seccomp profile."
        )
        return causes.NO_EVENT.saying(reason=_reason(notice.value), remedy=remedy)
    if notice.kind == layout.NO_TIMER:
        return causes.NO_TIMER.saying(reason=_reason(notice.value))
    return {layout.NO_SIGNAL: causes.NO_SIGNAL, layout.NO_PROC: causes.NO_PROC}.get(notice.kind)


def find_in_process(
    spool: Spool, process: Process, coverage: Coverage, findings: Findings, is_late: bool
) -> None:
    start_ns, end_ns = coverage.extent()
    lasting = set()
    for notice in spool.notices[bisect_left(spool.notices, start_ns, key=attrgetter("time_ns")) :]:
        if notice.since_ns > end_ns:
            break
        if not coverage.overlaps(notice.since_ns, notice.time_ns):
            continue
        if notice.kind == layout.UNSEEN_CPU:
            findings.add(causes.TOO_SHORT, process, weight_ns=notice.value)
        elif (cause := _cause_of(notice)) and cause not in lasting:
            lasting.add(cause)
            findings.add(cause, process)

    page = spool.page
    if spool.damaged:
        findings.add(causes.DAMAGED, process, count=spool.damaged)
    has_failed = page.write_errno and page.write_failed_ns <= end_ns
    if spool.directory.is_out_of_reach(spool.name):
        findings.add(causes.OUT_OF_REACH, process)
    if has_failed and page.write_errno != errno.ENOTDIR:
        cause = causes.WRITE_FAILED.saying(reason=_reason(page.write_errno))
        cause = _STOPS.get(page.write_errno, cause)
        findings.add(cause, process, count=max(page.samples_unwritten, 1))
    elif has_failed and page.samples_unwritten:
        findings.add(causes.NO_DIRECTORY, process, count=page.samples_unwritten)
    was_killed = not spool.alive and not page.ending and page.recording
    if was_killed and coverage.overlaps(page.written_ns, page.written_ns + _DRAIN_INTERVAL_NS):
        findings.add(causes.CUT_SHORT, process)
    elif is_late:
        findings.add(causes.FROZEN, process)


def find_uncaptured(
    tables: Tables,
    child_cpu: Sequence[tuple[Window, int]],
    pages: Mapping[int, Page],
    findings: Findings,
) -> None:
    """Compares what descendants used in each window, by the kernel's count, with their samples.

    `pages` holds those of the Python processes, by their id.
    """
    processes = {process.id: process for process in tables.processes}
    lineages = {process.id: _lineage(process, processes) for process in tables.processes}
    series = tables.samples
    counted_until: dict[int, int] = {}
    missing: dict[Process, list[int]] = {}
    for window, used_ns in sorted(child_cpu, key=lambda w: (w[0].start_ns, -w[0].end_ns)):
        owner = window.process
        if any(counted_until.get(id, 0) > window.start_ns for id in lineages[owner.id]):
            continue  # A window around this one has counted the same children.
        counted_until[owner.id] = window.end_ns
        if used_ns <= _UNEXPLAINED_NS:
            continue
        captured_ns, seen = 0, set()
        first = bisect_right(series.time_ns, window.start_ns)
        for row in range(first, bisect_right(series.time_ns, window.end_ns)):
            context = tables.contexts[series.context[row]]
            child = context.process
            is_descendant = child.pid != owner.pid and owner.id in lineages[child.id]
            if is_descendant and context.state is State.RUNNING:
                captured_ns += series.weight[row]
                seen.add(child.id)
        collectors_ns = sum(_collector_cost(pages[id], window) for id in seen & pages.keys())
        expected_ns = _UNEXPLAINED_NS + _EXIT_COST_NS * len(seen) + collectors_ns
        expected_ns += int(_UNCERTAINTY * captured_ns)
        if used_ns - captured_ns > expected_ns:
            missing.setdefault(owner, []).append(used_ns - captured_ns)
    for owner, amounts in missing.items():
        cause = causes.UNCAPTURED.saying(seconds=sum(amounts) / 1e9)
        findings.add(cause, owner, count=len(amounts), weight_ns=sum(amounts))


def _collector_cost(page: Page, window: Window) -> int:
    """The part of a child's collector's CPU time that falls to the window, by its length."""
    lifetime_ns = max(page.written_ns - page.started_ns, 1)
    return page.collector_cpu_ns * min(window.end_ns - window.start_ns, lifetime_ns) // lifetime_ns


def _lineage(process: Process, processes: Mapping[int, Process]) -> set[int]:
    lineage = {process.id}
    while process.parent_id is not None:
        process = processes[process.parent_id]
        lineage.add(process.id)
    return lineage
