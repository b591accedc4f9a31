"""Compares what descendants used in a window, by the kernel's count, with their samples."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from operator import attrgetter

from attrs import astuple, define

from profcore.analyze import causes
from profcore.analyze.diagnostics import Diagnostics
from profcore.model.reach import ancestors
from profcore.model.spans import Span
from profcore.model.tables import Tables
from profcore.model.values import State, Window
from profcore.spool.file import Spool
from profcore.spool.page import EXITED

_UNEXPLAINED_NS = 20_000_000
"""The kernel counts a living child's time in hundredths of a second."""
_EXIT_COST_NS = 10_000_000
_UNCERTAINTY = 0.05
_ENDED_KEPT = 32
"""The accounts of inner windows whose profiles may yet be asked for."""


@define
class _Account:
    captured_ns: int = 0
    own_ns: int = 0
    """What profcore itself used there: to join, to unwind and write, and to end."""
    teardown_ns: int = 0
    sampled: int = 0
    ended: int = 0
    with_losses: int = 0
    """These three count processes."""


class Accounts:
    """One for each open window, which the parts of a profile add to in order of time."""

    def __init__(self, state: Iterable[Sequence[int]] = ()) -> None:
        self._open = {(id, start_ns): _Account(*fields) for id, start_ns, *fields in state}
        self.lacks_spools = False
        """Whether a reader has deleted those of some processes, after it had delivered them."""

    def state(self) -> list[Sequence[int]]:
        """For the accounts of a later part."""
        return [(*key, *astuple(account)) for key, account in self._open.items()]

    def settle(
        self,
        tables: Tables,
        used: Sequence[tuple[Window, int | None]],
        spools: Mapping[int, Spool],
        since_ns: int,
        diagnostics: Diagnostics,
    ) -> None:
        """`used` has the kernel's count, or None for a window that goes on.

        `tables` begin at `since_ns`, and `spools` are those of their Python processes, by id.
        """
        processes = {process.id: process for process in tables.processes}
        lineages = {p.id: {p.id, *ancestors(p, processes)} for p in tables.processes}
        counted_until: dict[int, int] = {}
        earlier = self._open
        goes_on = {(window.process.id, window.start_ns) for window, _ in used}
        ended = [(key, account) for key, account in earlier.items() if key not in goes_on]
        self._open = dict(ended[-_ENDED_KEPT:])
        for window, used_ns in sorted(used, key=lambda w: (w[0].start_ns, -w[0].end_ns)):
            owner, key = window.process, (window.process.id, window.start_ns)
            epoch_ns = spools[owner.id].page.epoch_ns
            span = window.start_ns - epoch_ns, window.end_ns - epoch_ns
            # A window around this one reports the same children. Yet a long one's own profile is
            # made of these parts, and of a last one that takes its account over.
            is_inner = any(counted_until.get(id, 0) > window.start_ns for id in lineages[owner.id])
            if not is_inner:
                counted_until[owner.id] = window.end_ns
            elif used_ns is not None and span[0] >= since_ns:
                continue
            account = earlier.get(key) if span[0] < since_ns else _Account()
            if not account or (used_ns is not None and used_ns <= _UNEXPLAINED_NS):
                continue  # Without its earlier parts, nothing can be said.
            below = {
                id for id, p in processes.items() if p.pid != owner.pid and owner.id in lineages[id]
            }
            if below:
                _add_samples(account, tables, window, below)
            for id in below & spools.keys():
                _add_child(account, spools[id], span, since_ns)
            if used_ns is None or is_inner:
                self._open[key] = account
                continue
            missing_ns = used_ns - account.captured_ns - account.own_ns - account.teardown_ns
            allowed_ns = _UNEXPLAINED_NS + _EXIT_COST_NS * account.sampled
            allowed_ns += int(_UNCERTAINTY * account.captured_ns)
            if missing_ns > allowed_ns and not account.with_losses:  # Those have their own reports.
                cause = causes.UNCAPTURED.saying(seconds=missing_ns / 1e9)
                cause = causes.DELIVERED if self.lacks_spools else cause
                diagnostics.add(cause, owner, weight_ns=missing_ns, span=span)
            if allowed_ns < (weight_ns := account.teardown_ns) <= used_ns:
                count = account.ended
                diagnostics.add(causes.TEARDOWN, owner, count=count, weight_ns=weight_ns, span=span)


def _add_samples(account: _Account, tables: Tables, window: Window, below: set[int]) -> None:
    series, sampled = tables.samples, set()
    first = bisect_right(series.time_ns, window.start_ns)
    for row in range(first, bisect_right(series.time_ns, window.end_ns)):
        context = tables.contexts[series.context[row]]
        if context.process.id in below and context.state is State.RUNNING:
            account.captured_ns += series.weight[row]
            sampled.add(context.process.id)
    account.sampled += len(sampled)


def _add_child(account: _Account, child: Spool, span: Span, since_ns: int) -> None:
    page, (start_ns, end_ns) = child.page, span
    from_ns = max(start_ns, since_ns)
    has_dropped = any(drop.since_ns <= end_ns and drop.time_ns >= from_ns for drop in child.drops)
    account.with_losses += has_dropped or not child.has_all(from_ns, end_ns)
    first = bisect_left(child.own_cpu, from_ns, key=attrgetter("time_ns"))
    notices = takewhile(lambda notice: notice.since_ns < end_ns, child.own_cpu[first:])
    account.own_ns += sum(max(notice.value, 0) for notice in notices)
    earliest_ns = max(start_ns - page.saving_cpu_ns - page.teardown_cpu_ns, since_ns)
    if page.ending == EXITED and earliest_ns <= page.written_ns <= end_ns:
        account.own_ns += page.saving_cpu_ns
        account.teardown_ns += page.teardown_cpu_ns
        account.ended += 1
