"""Wraps attributes of the standard library, and puts them back."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _Function:
    """Stands in for a module's function. Like a built-in one, it never becomes a method."""

    def __init__(self, wrapper: "Callable[..., Any]", original: object, module: str, name: str):
        self._wrapper = wrapper
        self.__wrapped__ = original
        self.__doc__ = original.__doc__
        self.__module__ = module
        self.__name__ = self.__qualname__ = name

    def __call__(self, /, *args: "Any", **kwargs: "Any") -> "Any":
        return self._wrapper(*args, **kwargs)

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class Patches:
    def __init__(self) -> None:
        self._applied: dict[tuple[object, str], tuple[object, object]] = {}

    def wrap(self, owner: "Any", name: str, make: "Callable[[Any], Any]") -> None:
        """`make` gets the original, and returns what takes its place."""
        original = getattr(owner, name, None)
        if original is None or self._applied.get((owner, name), (None, None))[1] is original:
            return
        wrapper = make(original)
        if not isinstance(owner, type):
            wrapper = _Function(wrapper, original, owner.__name__, name)
        self._applied[owner, name] = original, wrapper
        setattr(owner, name, wrapper)

    def undo(self) -> None:
        """One that somebody has wrapped in turn stays, and must do nothing."""
        for (owner, name), (original, wrapper) in list(self._applied.items()):
            if getattr(owner, name, None) is wrapper:
                setattr(owner, name, original)
        self._applied.clear()
