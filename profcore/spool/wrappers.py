"""Marks the few functions of profcore that the user's code runs under.

Analysis leaves a marked frame out of a stack, and ends the stack at any other of profcore's. The
mark is in the code's name, which is all that a spool knows of it.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any, TypeVar

    _F = TypeVar("_F")

MARK = " [calls user code]"


def _marked(code: "CodeType") -> "CodeType":
    constants = tuple(_marked(c) if type(c) is type(code) else c for c in code.co_consts)
    return code.replace(co_qualname=code.co_qualname + MARK, co_consts=constants)


def calls_user_code(function: "_F") -> "_F":
    """Marks `function`, and those that are defined inside it."""
    given: Any = function
    given.__code__ = _marked(given.__code__)
    return function
