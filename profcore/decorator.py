"""`profile()` as a decorator. The wrappers here are left out of stacks."""

from __future__ import annotations

import functools
import inspect
from _thread import get_ident
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from profcore.config import Request
from profcore.errors import ConfigError
from profcore.record.window import OpenWindow, Tally

_P = ParamSpec("_P")
_R = TypeVar("_R")


def decorate(
    function: Callable[_P, _R],
    request: Request,
    open_window: Callable[[Request, Tally], OpenWindow | None],
) -> Callable[_P, _R]:
    given: object = function
    if isinstance(given, (staticmethod, classmethod)):
        return cast(Callable[_P, _R], type(given)(decorate(given.__func__, request, open_window)))
    if isinstance(given, type) or not callable(given):
        raise ConfigError(f"profile() decorates functions and methods, not {given!r}")
    own_name = getattr(function, "__qualname__", type(function).__qualname__)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(
            f"{own_name} is a generator function, so its call returns before its work begins. "
            "Put `with profcore.profile():` around the loop that consumes it"
        )
    if request.name is None:
        request = Request(f"{function.__module__}.{own_name}", request.options)
    tally = Tally()
    inside: set[int] = set()

    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        caller = get_ident()
        window = None if caller in inside else open_window(request, tally)
        if window is None:
            return function(*args, **kwargs)
        try:
            inside.add(caller)
            return function(*args, **kwargs)
        finally:
            inside.discard(caller)
            window.close()

    async def call_and_await(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        window = open_window(request, tally)
        try:
            return await cast(Any, function)(*args, **kwargs)
        finally:
            if window:
                window.close()

    wrapper = call_and_await if inspect.iscoroutinefunction(function) else call
    return cast(Callable[_P, _R], functools.wraps(function)(wrapper))
