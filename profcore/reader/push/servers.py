"""The servers of one continuous recording. What they miss is counted in its order."""

from __future__ import annotations

import gzip
import os
import platform
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from urllib.parse import unquote

from profcore.errors import reason
from profcore.model.tables import Tables
from profcore.options import servers
from profcore.reader.orders import Order, Plan, Server
from profcore.reader.push import otlp, pyroscope
from profcore.reader.push.batches import Labeller, batches_of, within_limits
from profcore.reader.push.client import Client
from profcore.reader.push.sender import Sender
from profcore.version import VERSION
from profcore.views.text import printable

_PROTOCOLS = {servers.PYROSCOPE: pyroscope, servers.OTLP: otlp}


def _resource(plan: Plan) -> dict[str, str]:
    given = {unquote(name): unquote(value) for name, value in plan.resource}
    own = {
        "host.name": os.uname().nodename,
        "process.runtime.name": "cpython",
        "process.runtime.version": platform.python_version(),
        "otel.scope.name": "profcore",
        "otel.scope.version": VERSION,
    }
    # In order of worth, for a server that takes only so many.
    joined = {"service.name": "", **given, **own, **given} | {"service.name": plan.service}
    return {printable(name, 200): printable(value, 500) for name, value in joined.items()}


class Servers:
    def __init__(
        self,
        order: Order,
        plan: Plan,
        secrets: servers.Secrets,
        rights: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self._order, self._secrets, self._rights = order, secrets, rights
        self._servers = [Server(**fields) for fields in plan.servers]
        self._senders: dict[str, Sender] = {}
        self._resource = _resource(plan)
        self.labeller = Labeller()
        for name, count in order.waiting.items():
            if count:
                order.count_loss(
                    name, count, "the reader died before it knew that they had arrived"
                )
        order.waiting = {}

    def _sender(self, server: Server) -> Sender:
        if server.name not in self._senders:
            protocol = _PROTOCOLS[server.kind]
            with self._rights():
                client = Client(server, protocol.CONTENT_TYPE, self._secrets, protocol.rejection)
            self._senders[server.name] = Sender(client.post)
        return self._senders[server.name]

    def push(self, parts: Sequence[Tables]) -> None:
        batches = None
        for server in self._servers:
            try:
                batches = batches or list(batches_of(parts, self.labeller))
                encode = partial(_PROTOCOLS[server.kind].encode, resource=self._resource)
                for body in (body for batch in batches for body in within_limits(batch, encode)):
                    packed = gzip.compress(body, 3) if server.compresses else body
                    self._sender(server).put(packed, len(body))
            except Exception as error:
                self._order.count_loss(server.name, 1, reason(error))
        self.count()

    def count(self) -> bool:
        """Returns whether the order has changed."""
        order = self._order
        before = dict(order.losses), dict(order.waiting)
        for name, sender in self._senders.items():
            dropped, order.waiting[name], why = sender.take_state()
            if why:
                order.count_loss(name, dropped, why)
        return before != (order.losses, order.waiting)

    def finish(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        for sender in self._senders.values():
            sender.hurry()
        for sender in self._senders.values():
            sender.finish(deadline)
        self.count()
