"""Middleware that labels each request's samples, and can save a profile of each slow request.

app = profcore.web.ASGIMiddleware(app)
app.wsgi_app = profcore.web.WSGIMiddleware(app.wsgi_app, slower_than=1, output="slow-{seq}.html")
"""

from profcore import api
from profcore.errors import ConfigError
from profcore.options import config
from profcore.options.durations import seconds_of
from profcore.spool.wrappers import calls_user_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, MutableMapping
    from typing import Any, Unpack

    from profcore.record.requests import Request

__all__ = ["ASGIMiddleware", "WSGIMiddleware"]


class _Middleware:
    def __init__(
        self,
        app: "Callable[..., Any]",
        *,
        slower_than: float | None = None,
        **options: "Unpack[config.Options]",
    ) -> None:
        """With `output`, each request that took over `slower_than` seconds is saved there.

        The other options are those of `profcore.profile`, for those requests' windows.
        """
        if not callable(app):
            raise ConfigError(f"app must be an application, not {app!r}")
        config.check_arguments(None, options)
        self.app = app
        self._output = options.pop("output", None)
        self._slower_than = seconds_of(slower_than) if slower_than else 0.0
        if self._slower_than is None:
            raise ConfigError(f"slower_than must be a number of seconds, not {slower_than!r}")
        self._is_off = options.get("enabled") is False
        if self._output is None and (slower_than is not None or options.keys() - {"enabled"}):
            raise ConfigError(
                "slower_than and the recording options are for saving requests: give an output "
                'too, such as output="slow-{pid}-{seq}.html"'
            )
        self._request = config.Request(None, {"scope": "task", **options})
        if self._output is not None and self._request.gate():
            from profcore.options import outputs

            outputs.check_template(self._output)

    def _requests(self) -> "Any":
        """`profcore.record.requests`, if requests are to be labelled."""
        return not self._is_off and api.label_hooks() and api.recording_module("requests")

    def _begin_saved(self, method: object) -> "Request | None":
        requests = self._request.gate() and api.recording_module("requests")
        arguments = self._request, self._slower_than, self._output
        return requests.SavedRequest(method, *arguments) if requests else None


class ASGIMiddleware(_Middleware):
    """Labels each request's samples with `route`, its pattern, and `method`."""

    @calls_user_code
    async def __call__(
        self, scope: "MutableMapping[str, Any]", receive: "Any", send: "Any"
    ) -> None:
        method = scope.get("method") or ("WEBSOCKET" if scope["type"] == "websocket" else None)
        saved = method and self._output and self._begin_saved(method)
        # With no object of its own: this is most of what a fast service pays.
        if requests := method and not saved and self._requests():
            requests.begin(scope, method)
        try:
            await self.app(scope, receive, send)
        finally:
            if saved:
                saved.end(scope)
            elif requests:
                requests.end(scope, scope)


class WSGIMiddleware(_Middleware):
    """Labels each request's samples with `route`, its pattern, and `method`."""

    @calls_user_code
    def __call__(self, environ: "dict[str, Any]", start_response: "Any") -> "Any":
        method = environ.get("REQUEST_METHOD")
        request = self._output and self._begin_saved(method)
        if requests := not request and self._requests():
            request = requests.Request(method)
        if not request:
            return self.app(environ, start_response)
        try:
            body = self.app(environ, start_response)
        except BaseException:
            request.end({})
            raise
        # A server knows a file by its type or identity, and sends it without running Python.
        wrapper = environ.get("wsgi.file_wrapper")
        is_file = hasattr(body, "read") or (isinstance(wrapper, type) and isinstance(body, wrapper))
        if is_file or type(body) in (list, tuple):
            request.end({})
            return body
        request.switch()
        return (_SizedBody if hasattr(body, "__len__") else _Body)(body, request)


class _Body:
    """The application may do its work while the server takes the pieces."""

    def __init__(self, body: "Any", request: "Request") -> None:
        self._body = body
        self._request: Request | None = request
        self._pieces: Iterator[bytes] | None = None

    def __iter__(self) -> "Iterator[bytes]":
        return self

    @calls_user_code
    def __next__(self) -> bytes:
        if request := self._request:
            request.switch()
        try:
            if self._pieces is None:
                self._pieces = iter(self._body)
            return next(self._pieces)
        finally:
            if request:
                request.switch()

    @calls_user_code
    def close(self) -> None:
        request, self._request = self._request, None
        if request:
            request.switch()
        try:
            if hasattr(self._body, "close"):
                self._body.close()
        finally:
            if request:
                request.end({})


class _SizedBody(_Body):
    """A server sets the Content-Length of a body with one piece."""

    def __len__(self) -> int:
        return len(self._body)
