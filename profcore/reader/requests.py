"""Does what the processes of a tree ask for, and all that needs no asking."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from attrs import asdict

from profcore.errors import reason
from profcore.formats.profcore.chunks import END, HEADER
from profcore.model.spans import overlaps, union
from profcore.options.servers import Secrets
from profcore.reader.deliveries import Deliveries, Outcome
from profcore.reader.parts import Parts
from profcore.reader.surroundings import Surroundings
from profcore.reader.tree import Tree
from profcore.spool import layout, page
from profcore.spool.file import Spool, parse_window
from profcore.spool.removal import holds_a_crashed_run, remove_if_unneeded

_YOUNG_NS = 8_000_000_000
"""A window that is no longer than this is read from its segments, even if a stream has it."""
_MARGIN_NS = 1_000_000_000
_ALWAYS = 1 << 62
_FINE_BITS = (1 << 27) - 1

Answer = dict[str, Any]


class Reader:
    """`record/results.py` makes the requests, and says what the answers mean."""

    def __init__(self, tree: Tree, *, is_in_program: bool) -> None:
        self.tree = tree
        self._is_in_program = is_in_program
        self.surroundings = Surroundings(tree.directory, is_in_program=is_in_program)
        self.deliveries = Deliveries(tree, self.surroundings, is_own_process=not is_in_program)
        self._pinned: list[tuple[int, int]] = [(0, _ALWAYS)]
        self._discarded_ns = 0

    def catch_up(self) -> None:
        self.tree.refresh()
        self.surroundings.take_news()
        self.deliveries.take_orders()

    def answer(self, name: str, request: dict[str, Any]) -> Answer:
        kinds: dict[str, Callable[..., Answer]] = {
            "window": self._window,
            "run": self._run,
            "output": self._output,
            "finish": self._finish,
            "secrets": self._secrets,
        }
        try:
            self.surroundings.take_place(request.pop("place", {}))
            if fields := request.pop("unposted", None):
                self.deliveries.take(
                    fields, (os.geteuid(), os.getegid()) if self._is_in_program else None
                )
                self.deliveries.take_orders()
            return kinds[request.pop("kind")](name, **request)
        except Exception as error:
            return {"error": reason(error), "is_memory_short": isinstance(error, MemoryError)}

    def _secrets(self, name: str, secrets: Secrets) -> Answer:
        self.surroundings.secrets.update(secrets)
        return {"taken": True}

    def _window(self, name: str, owner: str, packed: bytes) -> Answer:
        """`owner` differs from `name` in a forked child."""
        tree, window = self.tree, parse_window(packed)
        spool, span = tree.spools[owner], (window.start_ns, window.end_ns)
        window = window._replace(name=spool.windows.get(window.serial, window).name)
        late = tree.await_samples(owner, window.end_ns)
        stream = self.deliveries.stream_of(owner, window.flags, window.group)
        if (
            stream
            and stream.until_ns > window.start_ns
            and (span[1] - span[0] > _YOUNG_NS or not spool.has_all(*span))
        ):
            select = [spool.page.process_id], window.start_ns + spool.page.epoch_ns
            return {"data": stream.content_for(spool, window, late), "select": select}
        parts = Parts(tree.run, window.start_ns, is_whole_run=False)
        chunks = (part.chunk(None) for part in parts.make(owner, [(spool, window)], span[1], late))
        return {"data": b"".join((HEADER, *chunks, END))}

    def _run(self, name: str, until_ns: int) -> Answer:
        """The windows so far that the gate opened in the process and its descendants."""
        stream = self.deliveries.stream_of(name, layout.FOR_RUN, 0)
        if not stream:
            raise LookupError("the process has no run")
        owner = stream.order.owner
        stream.advance(until_ns, self.tree.await_samples(owner, until_ns), is_last=True)
        ids = [spool.page.process_id for spool in self.tree.run.subtree(name)]
        return {"data": stream.content(), "select": None if owner == name else (ids, None)}

    def _output(
        self, name: str, group: int, until_ns: int | None, umask: int, **wishes: bool
    ) -> Answer:
        """Finishes one order or, without `until_ns`, cancels it."""
        outcome, order = Outcome(), self.deliveries.orders.get(group)
        if order and order.owner == name and not (order.is_sequel or order.has_failed):
            order.umask = umask
            if until_ns is None:
                self.deliveries.cancel(order)
            else:
                self.deliveries.finish(order, until_ns, outcome, **wishes)
        if wishes.get("wants_data") and not outcome.data:
            outcome.data = self.deliveries.copies.find(group)
        return asdict(outcome, recurse=False)

    def _finish(self, name: str, until_ns: int, umask: int) -> Answer:
        """The process is done with the tree."""
        self.deliveries.finish_ended()
        self.deliveries.finish_for(name, until_ns, outcome := Outcome(), umask)
        is_last = not outcome.handed_back and not self.is_needed(name)
        if is_last:
            remove_if_unneeded(self.tree.directory, name)
        return asdict(outcome, recurse=False) | {"is_last": is_last}

    def is_needed(self, leaving: str = "") -> bool:
        present = filter(self.tree.is_present, self.tree.spools.values())
        wanted = any(spool.page.wants_reader and spool.name != leaving for spool in present)
        return wanted or bool(self.deliveries.due())

    def discard(self, now: int) -> None:
        """Only what was not needed at the last call either: a pin may be on its way."""
        pinned = union((start - _MARGIN_NS, end + _MARGIN_NS) for start, end in self._pins(now))
        needed = union([*pinned, *self._pinned, (self._discarded_ns - _MARGIN_NS, _ALWAYS)])
        self._pinned, self._discarded_ns = pinned, now
        self.deliveries.copies.discard()
        owners = {order.owner for order in self.deliveries.orders.values()}
        self.tree.discard(lambda start, end: overlaps(needed, start, end + 1), owners)

    def _pins(self, now: int) -> list[tuple[int, int]]:
        pins = [(stream.until_ns, _ALWAYS) for stream in self.deliveries.streams.values()]
        pins += ((each.until_ns, _ALWAYS) for each in self.deliveries.continuous.values())
        pins += (order.kept for order in self.deliveries.orders.values() if order.kept)
        for spool in self.tree.spools.values():
            if spool.page.role & page.UNSAVED or holds_a_crashed_run(spool.page, spool.alive):
                pins.append(
                    (spool.page.started_ns, _ALWAYS if spool.alive else spool.page.written_ns)
                )
            elif self.tree.is_present(spool):
                pins += self._pins_of_windows(spool, now)
        return pins

    def _pins_of_windows(self, spool: Spool, now: int) -> set[tuple[int, int]]:
        """Rounded outward, as there can be thousands in a second."""
        return {
            (w.start_ns & ~_FINE_BITS, (w.end_ns or _ALWAYS) | _FINE_BITS)
            for w in spool.standing_windows.values()
            if not w.flags & layout.INHERITED and w.group not in self.deliveries.continuous
            if (w.end_ns or now) - w.start_ns <= _YOUNG_NS + _MARGIN_NS
            or not self.deliveries.stream_of(spool.name, w.flags, w.group)
        }
