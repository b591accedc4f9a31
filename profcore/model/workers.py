"""The notes that put the stack of a library's worker thread under that of its Python caller."""

from __future__ import annotations

from profcore.model.values import Frame, FrameKind

WORKERS = Frame(FrameKind.NOTE, "[worker threads]")
SHARED_WORKERS = Frame(FrameKind.NOTE, "[worker threads, several possible callers]")
"""It stands under the frames that all of those callers have in common."""
MARKERS = (WORKERS, SHARED_WORKERS)
SPINNING = Frame(FrameKind.NOTE, "[spinning]")
"""The rest of the stack keeps a processor busy while it waits for the pool, or for work."""


def split_stack(stack: tuple[Frame, ...]) -> tuple[tuple[Frame, ...], tuple[Frame, ...]]:
    """The caller's frames, and the thread's own."""
    notes = [i for i, frame in enumerate(stack) if frame.kind is FrameKind.NOTE]
    if not notes:
        return (), stack
    marker = next((i for i in notes if stack[i] in MARKERS), -1)
    own = tuple(frame for frame in stack[marker + 1 :] if frame != SPINNING)
    return stack[: max(marker, 0)], own
