"""Decides which run each window goes to, and takes every order to its end."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from attrs import Factory, asdict, define, evolve

from profcore.errors import reason
from profcore.options import outputs, real
from profcore.reader.copies import Copies
from profcore.reader.intervals import Intervals
from profcore.reader.orders import Order, parse_order, read_posted
from profcore.reader.partial import regular_target
from profcore.reader.stream import Stream
from profcore.reader.surroundings import Surroundings
from profcore.reader.tree import Tree
from profcore.spool import layout, page
from profcore.spool.directory import ORDER
from profcore.spool.file import Spool

_NEVER = 1 << 62
_AWAITED_SECONDS, _UNAWAITED_SECONDS = 1, 5
"""For the servers to take the last interval, while a program waits to exit and while none does."""
_LEAST_SEQUEL_NS = 50_000_000
"""Heirs that did less were only helpers on their way out."""


@define
class Outcome:
    """For the process that has asked."""

    lines: list[str] = Factory(list)
    failure: str | None = None
    handed_back: list[tuple[dict[str, Any], bytes]] = Factory(list)
    """Orders that it has to write itself, each with its profile."""
    data: bytes | None = None


def _is_worth_a_sequel(stream: Stream) -> bool:
    is_all_due = stream.order.was_killed and stream.can_extend_file()
    return stream.weight_ns >= (1 if is_all_due else _LEAST_SEQUEL_NS)


class Deliveries:
    def __init__(self, tree: Tree, surroundings: Surroundings, *, is_own_process: bool) -> None:
        self._surroundings = surroundings
        self._tree = tree
        self._is_own_process = is_own_process
        self._view = outputs.own_view()
        self.orders: dict[int, Order] = {}
        self.streams: dict[int, Stream] = {}
        """By group. A run has none while an ancestor's covers it."""
        self.continuous: dict[int, Intervals] = {}
        """By group. These have no stream."""
        self.copies = Copies(tree.directory)
        self._arranged: set[int] = set()
        """The runs for which it is settled which of them have a stream."""

    def due(self) -> list[Order]:
        return [order for order in self.orders.values() if not order.has_failed]

    def take_orders(self) -> None:
        known = {order.file for order in self.orders.values()}
        for name in set(self._tree.directory.names(ORDER)) - known:
            if posted := read_posted(self._tree.directory, name):
                with suppress(TypeError):  # It is no order.
                    self.take(*posted)
        self._arrange()

    def take(self, fields: dict[str, Any], user: tuple[int, int] | None) -> None:
        order = parse_order(fields, user, self._view)
        self._tree.run.discover()
        if order.owner in self._tree.spools:
            if order.plan and order.group not in self.orders:
                secrets, is_own = self._surroundings.secrets, self._is_own_process
                intervals = Intervals(order, self._tree.run, secrets, is_own_process=is_own)
                self.continuous[order.group] = intervals
            self.orders.setdefault(order.group, order)
            self._surroundings.take_place({} if order.is_foreign else order.place)

    def run_over(self, name: str) -> Order | None:
        """The run that has the process's windows: that of its oldest ancestor with one."""
        runs = {o.owner: o for o in sorted(self.due(), key=lambda o: -o.since_ns) if o.is_run}
        above = [spool.name for spool in self._tree.ancestry(name) if spool.name in runs]
        return runs[above[-1]] if above else None

    def stream_of(self, name: str, flags: int, group: int) -> Stream | None:
        """One that has this window of the process."""
        run = self.run_over(name) if flags & layout.FOR_RUN else None
        return self.streams.get(group) or (run and self.streams.get(run.group)) or None

    def _arrange(self) -> None:
        new = [
            order
            for order in self.due()
            if order.group not in self.streams and not (order.is_run or order.plan)
        ]
        runs = [order for order in self.due() if order.is_run]
        if {order.group for order in runs} == self._arranged and not new:
            return
        for order in runs:
            parent = self._tree.spools.get(self._tree.spools[order.owner].page.parent)
            if order.is_worker and parent and not self._tree.has_ended(parent.name):
                self._adopt(order, parent)
        runs = [order for order in self.due() if order.is_run]
        leaders = {order: self.run_over(order.owner) or order for order in runs}
        for order in (*new, *leaders.values(), *(o for o in runs if o.partial)):
            if order.group not in self.streams:
                self.streams[order.group] = Stream(order, self._tree.run)
        for leader in set(leaders.values()):
            led = [o for o in runs if leaders[o] is leader is not o and o.group in self.streams]
            self._merge(self.streams[leader.group], led)
        self._arranged = {order.group for order in runs}

    def _adopt(self, order: Order, adopter: Spool) -> None:
        """Gives a process without a run one for its descendant's windows."""
        if self.run_over(adopter.name):
            return
        its_page, path = adopter.page, order.path
        if not order.is_named:
            path = os.path.join(
                os.path.dirname(path), outputs.default_name(its_page.program, its_page.pid)
            )
        group = outputs.new_group()
        adopted = evolve(order, owner=adopter.name, group=group, path=path, partial=None, kept=None)
        adopted.is_worker = adopted.is_pooled = False
        below = {spool.name for spool in self._tree.run.subtree(adopter.name)}
        # It covers the other descendants' runs too, which may have begun earlier.
        covered = (o for o in self.due() if o.is_run and o.owner in below)
        adopted.since_ns = min(o.since_ns for o in (order, *covered))
        self.orders[group] = adopted
        adopted.store(self._tree.directory)

    def _merge(self, leader: Stream, led: list[Order]) -> None:
        """Their chunks become the leader's, which has their windows from then on."""
        streams = [self.streams[order.group] for order in led]
        if not streams:
            return
        since_ns = max(stream.until_ns for stream in (leader, *streams))
        if not leader.has_windows:
            leader.restart(since_ns)
        for stream in streams:
            stream.advance(
                since_ns, self._tree.await_samples(stream.order.owner, since_ns), is_last=True
            )
            leader.absorb(stream)
            self._close(stream.order, remove=True)
            stream.order.store(self._tree.directory)

    def advance(self, now: int) -> None:
        for stream in self.streams.values():
            owner = stream.order.owner
            with suppress(Exception):  # Its samples wait in the spool, as until the disk has room.
                if (until_ns := self._tree.settled_ns(owner, now)) > stream.until_ns:
                    stream.advance(until_ns, self._tree.await_samples(owner, until_ns))
                    stream.sync()

    def next_edge_ns(self) -> int:
        """The end of the next interval of any continuous recording."""
        return min((each.edge_ns for each in self.continuous.values()), default=_NEVER)

    def deliver_intervals(self, now: int) -> None:
        for each in self.continuous.values():
            owner = each.order.owner
            if each.edge_ns <= (until_ns := self._tree.settled_ns(owner, now)):
                each.advance(until_ns, self._tree.await_samples(owner, each.last_edge_ns(until_ns)))
            else:
                each.count_losses()

    def rehearse(self, since_ns: int, now: int) -> None:
        """A short run has no chunk before its end, which would then wait for all first readings."""
        for stream in self.streams.values():
            with suppress(Exception):  # The real thing will tell of it.
                if not self._tree.run.has_perf(stream.order.owner):
                    stream.rehearse(since_ns, now)

    def finish_ended(self) -> None:
        """Those of processes that could not ask for it."""
        tree = self._tree
        for order in self.due():
            if order.due_ns:
                tree.refresh()
                self.finish(order, order.due_ns, None)
            elif order.is_sequel:
                if not self._has_heirs(order):
                    self._finish_for_the_dead(order)
            elif tree.has_ended(order.owner) or not (
                order.is_run or tree.spools[order.owner].alive
            ):
                first = tree.first
                if order.is_run and order.is_pooled and first and not tree.has_ended(first.name):
                    self._adopt(order, first)
                    self._arrange()
                self._finish_for_the_dead(order)

    def _finish_for_the_dead(self, order: Order) -> None:
        order.was_killed = not self._tree.programs(order.owner)[-1].page.ending
        self.finish(order, real.monotonic_ns(), None)

    def finish_for(self, name: str, until_ns: int, outcome: Outcome, umask: int) -> None:
        """All that the process ordered, under any program, and the sequels that it ends."""
        pid = self._tree.spools[name].page.pid
        ancestry = {spool.name: spool.page.pid == pid for spool in self._tree.ancestry(name)}
        for order in sorted(self.due(), key=lambda order: (order.is_run, -order.since_ns)):
            if order.is_sequel:
                if order.owner in ancestry:
                    self._tree.await_forks(name)
                    if not self._has_heirs(order, leaving=name):
                        self.finish(order, until_ns, outcome)
            elif ancestry.get(order.owner):
                order.umask = umask
                self.finish(order, until_ns, outcome)

    def _has_heirs(self, order: Order, leaving: str = "") -> bool:
        """Whether a living process is inside one of its windows, which it was forked in."""
        owner = self._tree.programs(order.owner)[-1].page
        if owner.ending == page.EXITED and not owner.bequeathed_ns:
            return False  # It has only shut profcore down.
        # Without a reader process, nobody would end the wait for a child that never comes.
        if self._is_own_process and self._tree.expects_child(order.owner):
            return True
        return any(
            w.flags & layout.INHERITED and order.covers(w)
            for spool in self._tree.run.subtree(order.owner)[1:]
            if self._tree.is_present(spool) and (spool.page.is_heir or spool.page.wants_reader)
            if spool.name != leaving
            for w in spool.windows.values()
        )

    def finish(
        self,
        order: Order,
        until_ns: int,
        outcome: Outcome | None,
        *,
        wants_data: bool = False,
        even_empty: bool = False,
    ) -> None:
        """Without an `outcome`, no process waits for it."""
        tree, stream = self._tree, self.streams.get(order.group)
        if order.group in self.continuous:
            self._finish_continuous(self.continuous[order.group], until_ns, outcome)
            return
        if stream is None:
            self.cancel(order)
            return
        path = order.target if stream.was_put else None
        try:
            if not stream.was_put:
                tree.await_forks(order.owner)
                late = tree.await_samples(order.owner, until_ns)
                tree.await_perf(order.owner)
                stream.advance(until_ns, late, is_last=True)
                stream.report_gaps()
                if outcome and wants_data:
                    outcome.data = stream.content()
                    if stream.was_long:
                        self.copies.keep(order.group, outcome.data)
                is_due = stream.has_windows or even_empty
                if _is_worth_a_sequel(stream) if order.is_sequel else is_due:
                    path = self._put(stream, outcome)
        except Exception as error:
            self._give_up(stream, until_ns, reason(error), outcome or Outcome())
            return
        if outcome and path and order.is_run:
            outcome.lines.append(f"saved {path}")
        if order.kept:
            self._give_up(stream, until_ns, None, outcome or Outcome())
        elif not order.is_sequel and (self._has_heirs(order) or stream.has_later_heirs()):
            self._await_heirs(order, path, stream.until_ns)
        else:
            self.cancel(order, stream.until_ns)

    def _finish_continuous(
        self, intervals: Intervals, until_ns: int, outcome: Outcome | None
    ) -> None:
        order = intervals.order
        self._tree.await_forks(order.owner)
        has_heirs = not order.is_sequel and self._has_heirs(order)
        late = self._tree.await_samples(order.owner, until_ns)
        # An heir may have ended just now.
        intervals.advance(until_ns if has_heirs else real.monotonic_ns(), late, is_last=True)
        if has_heirs:
            order.is_sequel = True
            order.store(self._tree.directory)
            return
        lines = intervals.finish(_AWAITED_SECONDS if outcome else _UNAWAITED_SECONDS)
        (outcome or Outcome()).lines += lines
        del self.continuous[order.group]
        self.cancel(order)

    def _put(self, stream: Stream, outcome: Outcome | None) -> str | None:
        order = stream.order
        if self._is_own_process:
            os.umask(order.umask)
        if regular_target(order.path) and not order.is_foreign:
            return stream.put(self._surroundings.amendment(order.owner) if order.is_run else None)
        if regular_target(order.path) and order.user and self._is_own_process:
            with suppress(PermissionError):  # The process may be in more groups.
                return stream.put_as(*order.user)
        if not outcome:
            raise PermissionError("only its own process can write it")
        outcome.handed_back.append((asdict(order), stream.content()))
        return None

    def _await_heirs(self, order: Order, path: str | None, until_ns: int) -> None:
        self._close(order, remove=True)
        order.path, order.since_ns, order.is_sequel = path or order.path, until_ns, True
        order.version = outputs.version_of(path) if path else None
        order.store(self._tree.directory)
        self.streams[order.group] = Stream(order, self._tree.run)

    def _give_up(self, stream: Stream, until_ns: int, cause: str | None, outcome: Outcome) -> None:
        """Without a `cause`, the file was written, and lacks what `order.kept` names."""
        order, rescued = stream.order, None
        if cause:
            rescued = stream.rescue() if stream.was_long else None
            order.kept = order.since_ns, until_ns
            what = (
                "the profile could not be saved"
                if order.is_run
                else f"{order.path} could not be written"
            )
            what += f" ({cause})"
        else:
            what = "a part of the profile is missing, as its analysis failed"
        where = " and ".join(filter(None, (rescued, self._tree.directory.top)))
        outcome.failure = f"{what}. The samples stay in {where}, which profcore.load() reads."
        outcome.lines.append(outcome.failure)
        self._close(order, remove=not rescued)
        order.has_failed = True
        order.store(self._tree.directory)
        self._hand_down(order, until_ns)

    def cancel(self, order: Order, until_ns: int = 0) -> None:
        """Forgets it. Its windows up to `until_ns` are in no later run."""
        del self.orders[order.group]
        self._tree.directory.unlink(order.file)
        self._close(order, remove=True)
        self._hand_down(order, until_ns)

    def _hand_down(self, ended: Order, until_ns: int) -> None:
        """The runs that it has covered go on by themselves."""
        below = {spool.name for spool in self._tree.run.subtree(ended.owner)}
        for order in self.due() if ended.is_run else ():
            is_covered = order.group not in self.streams and order.owner in below
            if is_covered and order.since_ns < until_ns:
                order.since_ns = until_ns
                order.store(self._tree.directory)
        self._arrange()

    def _close(self, order: Order, *, remove: bool) -> None:
        if stream := self.streams.pop(order.group, None):
            stream.close(remove=remove)
        order.partial = order.target = None

    def close(self) -> None:
        """Leaves all to whoever takes the orders next."""
        for stream in self.streams.values():
            stream.close(remove=False)
        self.orders, self.streams, self.continuous, self._arranged = {}, {}, {}, set()
