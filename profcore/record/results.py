"""Gets profiles and files from the reader. Only a `Profile` that is asked for imports anything."""

from _functools import partial  # type: ignore[import-not-found]
from _weakref import ref

from profcore.errors import reason
from profcore.native import gil
from profcore.options.fakes import true_files
from profcore.options.own_imports import own_imports
from profcore.record import orders
from profcore.record.host.exit_status import keep_interrupted_status
from profcore.record.mailbox import Mailbox, checked
from profcore.record.orders import Orders
from profcore.record.own_spool import OwnSpool
from profcore.record.stderr import say
from profcore.spool import layout, page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from profcore.profiles import Profile
    from profcore.record.mailbox import Message

_LONGEST_WINDOW = 500
"""In a request. The reader has the rest of a long name."""


_deferred_profile: "Callable[[Callable[[], Message]], Profile] | None" = None


def profile_of(ask: "Callable[[], Message]") -> "Profile":
    """The work is done when it is first read."""
    global _deferred_profile
    if not _deferred_profile:  # Each look for namesakes gives up the GIL many times.
        with own_imports():
            from profcore.record.answers import deferred_profile
        _deferred_profile = deferred_profile
    return _deferred_profile(ask)


class Claim:
    """On a closed window's samples, which stay in the spool until it is met or dropped."""

    __slots__ = ("__weakref__", "answer", "key", "packed", "results")

    def __init__(self, results: "Results", packed: bytes, key: int) -> None:
        self.results = results
        self.packed = packed
        self.key = key
        self.answer: Message | None = None

    def meet(self, answer: "Message | None" = None) -> "Message":
        if self.answer is None:
            self.answer = answer or self.results.window(self.packed)
            gil.retire(self.key)
        return self.answer

    def profile(self) -> "Profile":
        return profile_of(self.meet)


class Results:
    def __init__(self, spool: OwnSpool, own_page: "Any", flush: "Callable[[int], None]") -> None:
        self._spool = spool
        self._page = own_page
        self._flush = flush
        self.mailbox = Mailbox(spool, own_page, lambda: self.current() is self)
        self.orders = Orders(spool.name, own_page, self.mailbox)
        self.current: Callable[[], Results | None] = lambda: self
        """Those that have this process's mailbox, which in a forked child are others."""
        self._claims: dict[ref[Claim], ref[Claim]] = {}
        """Their callbacks are no Python code, which would swallow a KeyboardInterrupt."""

    def claim(self, packed: bytes, key: int) -> Claim:
        claim = Claim(self, packed, key)
        self._claims[ref(claim, self._claims.pop)] = ref(claim, partial(gil.retire, key))
        serial, start_ns, end_ns, flags, *rest = layout.WINDOW_HEAD.unpack_from(packed)
        if serial != key:  # Under the serial of an open window, it would end that.
            packed = layout.WINDOW_HEAD.pack(key, start_ns, end_ns, flags | layout.PART, *rest)
        gil.stand(key, layout.WINDOW, packed)
        return claim

    def meet_claims(self) -> None:
        """Before the samples go."""
        for reference in list(self._claims):
            if claim := reference():
                claim.meet()

    def _ask(self, kind: str, **fields: object) -> "Message":
        if not fields.get("unposted"):
            self.orders.post_again()
        self.orders.post_texts()
        return self.mailbox.ask({"kind": kind, "place": orders.place(), **fields})

    def window(self, packed: bytes) -> "Message":
        """The answer has the profile's `data`, or else a `failure`."""
        fields = {"owner": self._spool.name, "packed": packed[:_LONGEST_WINDOW]}
        try:
            self._flush(layout.WINDOW_HEAD.unpack_from(packed)[2])
            if current := self.current():
                return current._ask("window", **fields)
            with own_imports(), true_files():
                from profcore.reader.service import InProgram

                return checked(InProgram(self._spool.directory).read({"kind": "window", **fields}))
        except Exception as error:
            return {"failure": self.keep_spool(f"Samples could not be analysed: {reason(error)}")}

    def run_so_far(self, group: int, until_ns: int) -> "Message":
        """All windows that the gate opened here and in descendants."""
        self._flush(until_ns)
        return self._ask("run", until_ns=until_ns, unposted=self.orders.unposted.get(group))

    def deliver(self, group: int, until_ns: int | None, **wishes: bool) -> "Message":
        """Has one order's file written or, without `until_ns`, cancels it."""
        try:
            if until_ns:
                self._flush(until_ns)
            unposted = self.orders.unposted.get(group)
            fields = {"group": group, "until_ns": until_ns, "umask": orders.umask()}
            answer = self._take(self._ask("output", unposted=unposted, **fields, **wishes))
        except Exception as error:
            if group not in self.orders.open:
                return {}  # The recorder's end has seen to it.
            answer = {"failure": self.stop_waiting(error)}
        self.orders.forget(group)
        return answer

    def finish(self, until_ns: int) -> None:
        """Has all files written that are still due."""
        for group in list(self.orders.unposted):
            self.deliver(group, until_ns)
        self._take(self._ask("finish", until_ns=until_ns, umask=orders.umask()))
        self.orders.open.clear()

    def _take(self, answer: "Message") -> "Message":
        for line in answer["lines"]:
            say(line)
        for order, data in answer["handed_back"]:
            try:
                with own_imports(), true_files():
                    from profcore.record.answers import write_handed_back

                    path = write_handed_back(order, data)
                if order["is_run"]:
                    say(f"saved {path}")
            except Exception as error:
                what = f"{order['path']} could not be written ({reason(error)})"
                answer["failure"] = self.give_up(what)
            keep_interrupted_status()
        return answer

    def keep_spool(self, what: str) -> str:
        """Keeps the whole tree from removing it. Returns `what`, and where the samples stay."""
        if self.current() is self:
            self._page.role |= page.SAVE_FAILED
        return f"{what}. {self._whereabouts()}"

    def _whereabouts(self) -> str:
        if self._spool.is_gone():
            return f"Its spool, {self._spool.directory.top}, is gone or out of reach."
        return f"The samples stay in {self._spool.directory.top}, which profcore.load() reads."

    def give_up(self, what: str) -> str:
        """Says that something was not saved, and where its samples stay. Returns those words."""
        say(message := self.keep_spool(what))
        return message

    def stop_waiting(self, error: Exception) -> str:
        """As `give_up`, for an order. That keeps the spool by itself, until a reader gets to it."""
        what = f"the profile is not saved yet ({reason(error)})"
        if self.orders.unposted:
            return self.give_up(what)
        say(message := f"{what}. {self._whereabouts()}")
        return message
