"""Folded stacks, for flamegraph.pl and its kin. Time is written in microseconds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache

from profcore.model.series import Unit
from profcore.model.tables import ROOT
from profcore.model.values import Frame, FrameKind
from profcore.views.functions import Function
from profcore.views.stacks import NO_SAMPLES, Stacks
from profcore.views.text import printable

_BEFORE_LAST_NUMBER = re.compile(r"\s(?=[\d.]*$)")


def render(stacks: Stacks) -> Iterator[bytes]:
    caption = cache(lambda index: _caption(stacks.frames[index]))
    # Stacks that differ only in their lines share the first node of their kind.
    firsts: dict[tuple[int, str], int] = {}
    first_of = {ROOT: ROOT}
    for node, (parent, index) in enumerate(zip(stacks.node_parent, stacks.node_frame, strict=True)):
        first_of[node] = firsts.setdefault((first_of[parent], caption(index)), node)
    weights: Counter[int] = Counter()
    for pair, weight in stacks.totals.items():
        weights[first_of[stacks.leaf(*pair)]] += weight
    if not weights:
        yield f"{NO_SAMPLES} 0\n".encode()
    step = 1000 if stacks.samples.unit is Unit.SECONDS else 1
    exact = written = 0
    for node, weight in sorted(weights.items()):
        # Rounding the running sum keeps the total exact.
        exact += weight
        count = (exact + step // 2) // step - written
        written += count
        yield f"{';'.join(map(caption, stacks.path(node)))} {count}\n".encode()


def _caption(frame: Frame) -> str:
    text = printable(frame.name) or "[no name]"
    if frame.kind is FrameKind.PYTHON and (place := Function.of(frame).place):
        text = f"{text} ({place})"
    # The format has no escapes: `;` parts frames, and a number after a space is a count.
    return _BEFORE_LAST_NUMBER.sub("\N{NO-BREAK SPACE}", text.replace(";", r"\x3b"))
