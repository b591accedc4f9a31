"""One request to a web server: its labels and, if a slow one is to be saved, its window."""

from profcore.errors import ConfigError
from profcore.options import config, outputs, real
from profcore.record import process
from profcore.record.host import labels, routes
from profcore.record.recorder import OpenWindow
from profcore.spool import page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_MOST_PENDING = 16
_METHODS = "GET HEAD POST PUT DELETE CONNECT OPTIONS TRACE PATCH QUERY WEBSOCKET"
_PAIRS: "dict[object, dict[str, str | None]]" = {
    method: {"method": method, "route": None} for method in _METHODS.split()
}
_OTHER_METHOD = {"method": "[other]", "route": None}
"""A client can send any word."""


def begin(owner: object, method: object) -> None:
    """Begin it and end it in the request's own context."""
    if not routes.is_following:
        routes.follow()
    labels.enter(owner, _PAIRS.get(method, _OTHER_METHOD), True)


def end(owner: object, scope: "Mapping[str, Any]") -> None:
    if labels.route() is False:
        routes.name_at_last(scope)
    labels.leave(owner)


class Request:
    """One that can be paused."""

    __slots__ = ("_aside",)

    def __init__(self, method: object) -> None:
        self._aside = labels.current()
        """The thread's labels while the request runs, and the request's while it is paused."""
        begin(self, method)

    def switch(self) -> None:
        """Pauses it, or goes on with it."""
        self._aside = labels.swap(self._aside)

    def end(self, scope: "Mapping[str, Any]") -> None:
        end(self, scope)


def _prepare(window: OpenWindow) -> bool:
    window.is_request = True
    window.recorder.page.role |= page.HAS_OUTPUTS
    return True


class SavedRequest(Request):
    """The reader saves it, if it was slow, while the server goes on."""

    __slots__ = ("_method", "_output", "_slower_than", "_window")

    def __init__(
        self, method: object, recording: config.Request, slower_than: float, output: "real.Path"
    ) -> None:
        labels.follow()
        super().__init__(method)
        self._method = _PAIRS.get(method, _OTHER_METHOD)["method"]
        self._slower_than, self._output = slower_than, output
        self._window = process.open_window(recording, False, None, _prepare)

    def end(self, scope: "Mapping[str, Any]") -> None:
        name = f"{self._method} {routes.name_at_last(scope)}"
        super().end(scope)
        if not (window := self._window):
            return
        orders = window.recorder.results.orders
        if path := self._path(window, name):
            window.name, window.group = name, outputs.new_group()
        if window.close() and path:
            orders.post_unattended(path, window.group, window.start_ns, window.end_ns)

    def _path(self, window: OpenWindow, name: str) -> str | None:
        if not window.is_open() or real.monotonic_ns() - window.start_ns <= self._slower_than * 1e9:
            return None
        try:
            if window.recorder.results.orders.count_unattended() < _MOST_PENDING:
                return outputs.fill_in(self._output, name)
            raise ConfigError(
                f"{_MOST_PENDING} others still wait for their files. Raise slower_than, lower "
                "probability, or see that the output's directory can be written"
            )
        except ConfigError as error:
            config.warn_once(f"a slow request was not saved: {error}")
            return None
