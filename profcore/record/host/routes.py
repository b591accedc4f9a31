"""Learns a request's route as soon as its framework has chosen it.

To match the path beforehand would double the work, and be a guess: middleware can change the path,
or the table of routes. To wait for the request's end would leave a stuck one without a route.
"""

from profcore.errors import suppress
from profcore.record.host import imports, labels
from profcore.spool.wrappers import calls_user_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

_UNMATCHED = "[unmatched]"
"""Never the path itself, which may hold anything, and takes endless values."""

is_following = False
_flask: "Any" = None


def _mount_prefix(scope: "Mapping[str, Any]", pattern: str) -> str:
    """Starlette keeps only the text that a mount matched, so its parameters are put back."""
    prefix: str = scope["root_path"].removeprefix(scope["app_root_path"])
    parameters = scope.get("path_params", {})
    names = {
        str(v): f"{{{name}}}" for name, v in parameters.items() if f"{{{name}}}" not in pattern
    }
    return "/".join(names.get(step, step) for step in prefix.split("/"))


def _of_scope(scope: "Mapping[str, Any]", *, is_final: bool) -> str | None:
    """Until the request's end, a mounted application may still choose a route of its own."""
    route = scope.get("route")
    # An included router of FastAPI's has its prefix in another object.
    included = scope["fastapi"].get("effective_route_context") if "fastapi" in scope else None
    if included is not None and included.original_route is route:
        route = included.starlette_route or included
    pattern: str | None = getattr(route, "path_format", None) or scope.get("path_template")
    is_mounted = "app_root_path" in scope
    if not pattern or hasattr(route, "routes"):
        return _mount_prefix(scope, "") + "/{path}" if is_final and is_mounted else None
    return _mount_prefix(scope, pattern) + pattern if is_mounted else pattern


def name_at_last(scope: "Mapping[str, Any]") -> str:
    """For a request that ends. Returns its route."""
    if entry := labels.route():
        return str(entry[len("route") + 1 : -1], "utf-8", "surrogatepass")
    route = None
    with suppress(Exception):
        route = _of_scope(scope, is_final=True)
    labels.name_route(route := route or _UNMATCHED)
    return route


def _wrap_connection(original: "Callable[..., None]") -> "Callable[..., None]":
    def create(connection: "Any", /, *args: "Any", **kwargs: "Any") -> None:
        original(connection, *args, **kwargs)
        try:
            if labels.route() is False and (route := _of_scope(connection.scope, is_final=False)):
                labels.name_route(route)
        except Exception:
            return  # Its route stays unknown.

    return create


@calls_user_code
def _wrap_resolving(original: "Callable[..., Any]") -> "Callable[..., Any]":
    def resolve(*args: "Any", **kwargs: "Any") -> "Any":
        match = original(*args, **kwargs)
        with suppress(Exception):
            labels.name_route("/" + match.route.removeprefix("^").removesuffix("$"))
        return match

    return resolve


def _on_flask_request(app: object, **_: object) -> None:
    if rule := _flask.request.url_rule:
        labels.name_route(rule.rule)


def _hook_flask(flask: "Any") -> None:
    global _flask
    _flask = flask
    flask.request_started.connect(_on_flask_request)


def follow() -> None:
    global is_following
    is_following = True
    wrap = labels.patches.wrap
    imports.when_imported(
        "starlette.requests", lambda m: wrap(m.HTTPConnection, "__init__", _wrap_connection)
    )
    imports.when_imported(
        "django.core.handlers.base",
        lambda m: wrap(m.BaseHandler, "resolve_request", _wrap_resolving),
    )
    imports.when_imported("flask", _hook_flask)


def unfollow() -> None:
    global is_following
    is_following = False
    if _flask:
        _flask.request_started.disconnect(_on_flask_request)
