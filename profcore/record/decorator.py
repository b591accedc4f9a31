"""`profile()` and `labels()` as decorators. It imports nothing, and stacks omit its wrappers."""

from _functools import partial  # type: ignore[import-not-found]
from _thread import get_ident

from profcore.errors import ConfigError
from profcore.options.config import Request
from profcore.spool.wrappers import calls_user_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol, TypeVar

    class _Window(Protocol):
        def close(self) -> bool: ...

    _F = TypeVar("_F")
    _Opener = Callable[[Request, "Tally"], _Window | None]


class Tally:
    """The calls of one decorated function. Those that no sample fell in are only counted."""

    __slots__ = ("calls", "folded_ns", "group", "inside", "recorder")

    def __init__(self) -> None:
        self.recorder: object = None
        """The one that `group` belongs to."""
        self.group = self.calls = self.folded_ns = 0
        self.inside: set[int] = set()
        """The threads that are in a call, so that recursion counts once."""

    def __reduce__(self) -> "tuple[type[Tally], tuple[()]]":
        return Tally, ()  # cloudpickle sends a wrapper by value, with all that it refers to.


_Function: "Any" = type(Tally.__init__)
_Method: "Any" = type(Tally().__init__)  # type: ignore[misc]
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200
_COROUTINE_MARKS = ("_is_coroutine_marker", "_is_coroutine_mark")
"""What `inspect.markcoroutinefunction` sets."""
_DESCRIPTION = (
    *("__module__", "__name__", "__qualname__", "__doc__", "__type_params__"),
    "__annotate__" if hasattr(_Function, "__annotate__") else "__annotations__",
)
_NOT_FORWARDED = {
    *("__new__", "__init__", "__del__", "__init_subclass__", "__class_getitem__", "__class__"),
    *("__subclasshook__", "__getattribute__", "__getattr__", "__call__", "__get__"),
}


def _code_flags(function: "Any") -> int:
    while isinstance(function, (partial, _Method)):
        function = function.func if isinstance(function, partial) else function.__func__
    if isinstance(function, _Function) and any(map(vars(function).get, _COROUTINE_MARKS)):
        return _COROUTINE
    flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    return flags if isinstance(flags, int) else 0


def _is_async(function: "Any") -> bool:
    return bool((_code_flags(function) or _code_flags(type(function).__call__)) & _COROUTINE)


@calls_user_code
def _wrapper(function: "Any", request: Request, tally: Tally, open_window: "_Opener") -> "Any":
    def call(*args: "Any", **kwargs: "Any") -> "Any":
        caller, inside = get_ident(), tally.inside
        window = None if caller in inside else open_window(request, tally)
        if window is None:
            return function(*args, **kwargs)
        try:
            inside.add(caller)
            return function(*args, **kwargs)
        finally:
            inside.discard(caller)
            window.close()

    async def call_and_await(*args: "Any", **kwargs: "Any") -> "Any":
        window = open_window(request, tally)
        try:
            return await function(*args, **kwargs)
        finally:
            if window:
                window.close()

    return _described(call_and_await if _is_async(function) else call, function)


@calls_user_code
def _wrapper_with_block(function: "Any", block: "Any") -> "Any":
    def call(*args: "Any", **kwargs: "Any") -> "Any":
        with block:
            return function(*args, **kwargs)

    async def call_and_await(*args: "Any", **kwargs: "Any") -> "Any":
        with block:
            return await function(*args, **kwargs)

    return _described(call_and_await if _is_async(function) else call, function)


def _described(wrapper: "Any", function: "Any") -> "Any":
    if type(function) is _Function:
        for name in _DESCRIPTION:
            if hasattr(function, name):
                setattr(wrapper, name, getattr(function, name))
        vars(wrapper).update(vars(function))
    wrapper.__wrapped__ = function
    return wrapper


@calls_user_code
def _proxy(target: "Any", wrap: "Callable[[Any], Any]") -> "Any":
    """Stands in for a callable that is no function: all but the call itself goes to `target`."""
    kind, call = type(target), wrap(target)

    def forward(name: str) -> "Callable[..., Any]":
        return lambda self, /, *args, **kwargs: getattr(target, name)(*args, **kwargs)

    def get_attribute(self: "Any", name: str) -> "Any":
        if name == "__call__":
            return call
        return bind.__get__(self) if name == "__get__" and binds else getattr(target, name)

    def bind(self: "Any", instance: object, owner: type | None = None) -> "Any":
        bound = kind.__get__(target, instance, owner)
        if bound is target:
            return self
        if type(bound) is _Method and bound.__func__ is target:
            return _Method(self, bound.__self__)
        return _proxy(bound, wrap) if callable(bound) else bound

    def equals(self: "Any", other: object) -> "Any":
        return target == (target if other is self else other)

    # The interpreter looks for special methods in the type alone.
    members: dict[str, Any] = {
        name: member and forward(name)  # `__hash__` may be None.
        for base in reversed(kind.__mro__)
        for name, member in vars(base).items()
        if name.startswith("__") and name.endswith("__") and name not in _NOT_FORWARDED
        if callable(member) or (name == "__hash__" and member is None)
    }
    members |= {"__call__": staticmethod(call), "__getattribute__": get_attribute}
    members |= {"__eq__": equals, "__ne__": object.__ne__, "__slots__": ("__weakref__",)}
    if binds := hasattr(kind, "__get__") and kind is not _Method:
        members["__get__"] = bind
    return type(kind.__name__, (), members)()


def _decorate(given: "Any", what: str, wrapping: "Callable[[str], Callable[[Any], Any]]") -> "Any":
    """`wrapping` gets the callable's full name, and returns what makes a wrapper of it."""
    if isinstance(given, (staticmethod, classmethod)):
        decorated = type(given)(_decorate(given.__func__, what, wrapping))
        vars(decorated).update(vars(given))
        return decorated
    if isinstance(given, type) or not callable(given):
        raise ConfigError(f"{what}() decorates functions and methods, not {given!r}")
    named = given.func if isinstance(given, partial) else given
    own_name = getattr(named, "__qualname__", type(named).__qualname__)
    if _code_flags(given) & (_GENERATOR | _ASYNC_GENERATOR):
        raise ConfigError(
            f"{own_name} is a generator function, so its call returns before its work begins. "
            f"Put `with profcore.{what}():` around the loop that consumes it"
        )
    wrap = wrapping(f"{getattr(named, '__module__', 'builtins')}.{own_name}")
    return wrap(given) if type(given) is _Function else _proxy(given, wrap)


def decorate(function: "_F", request: Request, open_window: "_Opener") -> "_F":
    def wrapping(name: str) -> "Callable[[Any], Any]":
        named = Request(name, request.options) if request.name is None else request
        return partial(_wrapper, request=named, tally=Tally(), open_window=open_window)  # type: ignore[no-any-return]

    return _decorate(function, "profile", wrapping)  # type: ignore[no-any-return]


def decorate_with_block(function: "_F", block: object) -> "_F":
    return _decorate(function, "labels", lambda _: partial(_wrapper_with_block, block=block))  # type: ignore[no-any-return]
