"""Loads the extension, and checks that it reads this interpreter's frames correctly."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

_core = __import__("profcore._native._core", fromlist=["lib"])
ffi: "Any" = _core.ffi
lib: "Any" = _core.lib
gil: "Any" = type(sys)("profcore")
"""The functions of `_native/gil/`. Unlike those of `lib`, they keep the GIL during a call."""

_CHECKED_FRAMES = 4


def _layout_matches(stack_top: int) -> bool:
    """Compares a walk through a call, a generator and an entry from C with `sys._getframe`."""

    def walk() -> bool:
        frames: list[FrameType] = list(map(sys._getframe, range(_CHECKED_FRAMES)))
        codes = {id(frame.f_code) for frame in frames}
        found = gil.walk_frames(codes, stack_top)[1:]
        return bool(found == [(f.f_code.co_qualname.encode(), f.f_lineno) for f in frames[1:]])

    def call() -> bool:
        return walk()

    def generate() -> "Iterator[bool]":
        yield call()

    def enter_from_c() -> "Iterator[bool]":
        yield all(generate())

    # Before 3.13, the frames of one evaluator are read together with its caller's entry frame.
    return all(enter_from_c())


if lib.pc_add_gil_functions(id(gil)):
    raise ImportError("the extension could not add its functions")
if lib.pc_own_state_locate() and gil.call_with_stack_top(_layout_matches):
    gil.trust_layout()
