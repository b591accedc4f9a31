"""Wraps attributes of the standard library, and puts them back."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Patches:
    def __init__(self) -> None:
        self._applied: dict[tuple[object, str], tuple[object, object]] = {}

    def wrap(self, owner: object, name: str, make: Callable[[Any], Any]) -> None:
        original = getattr(owner, name, None)
        if original is None or (owner, name) in self._applied:
            return
        wrapper = make(original)
        for attribute in ("__name__", "__qualname__", "__doc__"):
            setattr(wrapper, attribute, getattr(original, attribute, ""))
        # Pickle must find the wrapper under this name.
        wrapper.__module__ = getattr(owner, "__module__", None) or getattr(owner, "__name__", "")
        wrapper.__wrapped__ = original
        self._applied[owner, name] = original, wrapper
        setattr(owner, name, wrapper)

    def undo(self) -> None:
        """One that somebody has wrapped in turn stays, and must do nothing."""
        for (owner, name), (original, wrapper) in list(self._applied.items()):
            if getattr(owner, name, None) is wrapper:
                setattr(owner, name, original)
                del self._applied[owner, name]
