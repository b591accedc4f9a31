"""The program's own labels, as `_native/capture/labels.h` has copied them."""

from __future__ import annotations

from profcore.spool.file import Spool
from profcore.spool.records import Labels, text

_MIDDLE, _END = b"\xfe", b"\xff"


def decoded(labels: Labels | None, spool: Spool) -> tuple[dict[str, str], list[int]]:
    """The pairs, and the tokens of the scopes that the context was in, the innermost first."""
    pairs: dict[str, str] = {}
    scopes: list[int] = []
    entries = (spool.routes.get(labels.request, b"") + labels.text).split(_END) if labels else ()
    for name, _, value in (entry.partition(_MIDDLE) for entry in entries):
        if name:
            pairs[text(name)] = text(value)
        elif value.isdigit():
            scopes.insert(0, int(value))
    return pairs, scopes
