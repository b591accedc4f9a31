"""The format of speedscope: a sampled profile for each thread."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from profcore.model.series import Unit
from profcore.views.functions import Function
from profcore.views.stacks import NO_SAMPLES, Stacks
from profcore.views.text import printable

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_UNITS = {Unit.SECONDS: "nanoseconds", Unit.BYTES: "bytes", Unit.COUNT: "none"}
_LONGEST_CACHED = 1000


def render(stacks: Stacks) -> Iterator[bytes]:
    numbers: dict[Function, int] = defaultdict(lambda: len(numbers))
    number_of = cache(lambda index: b"%d" % numbers[Function.of(stacks.frames[index])])
    texts: dict[int, bytes] = {}

    def stack_text(node: int) -> bytes:
        if (text := texts.get(node)) is None:
            text = b"[%b]" % b",".join(map(number_of, stacks.path(node)))
            if len(text) <= _LONGEST_CACHED:
                texts[node] = text
        return text

    head = {"$schema": _SCHEMA, "exporter": "profcore", "name": stacks.title}
    yield f'{json.dumps(head)[:-1]}, "profiles": ['.encode()
    threads = stacks.rows_by_thread()
    if not threads:
        yield from _profile(stacks, NO_SAMPLES, [], stack_text)
    for count, ((process, tid), rows) in enumerate(threads.items()):
        where = f"{printable(process.worker or process.host)}, pid {process.pid}, tid {tid}"
        yield b"," * (count > 0)
        yield from _profile(stacks, f"{stacks.thread_name(rows)} ({where})", rows, stack_text)
    yield f'], "shared": {json.dumps({"frames": list(map(_frame, numbers))})}}}\n'.encode()


def _profile(
    stacks: Stacks, name: str, rows: Sequence[int], stack_text: Callable[[int], bytes]
) -> Iterator[bytes]:
    """Consecutive samples of one stack are written as one: speedscope shows no difference."""
    nodes: list[int] = []
    weights: list[int] = []
    for node, row in zip(stacks.leaves(rows), rows, strict=True):
        if not nodes or nodes[-1] != node:
            nodes.append(node)
            weights.append(0)
        weights[-1] += stacks.samples.weight[row]
    head = {
        "type": "sampled",
        "name": name,
        "unit": _UNITS[stacks.samples.unit],
        "startValue": 0,
        "endValue": sum(weights),
        "weights": weights,
    }
    yield f'{json.dumps(head, separators=(",", ":"))[:-1]},"samples":['.encode()
    for start in range(0, len(nodes), 256):
        yield b"," * (start > 0) + b",".join(map(stack_text, nodes[start : start + 256]))
    yield b"]}"


def _frame(function: Function) -> dict[str, object]:
    frame: dict[str, object] = {"name": printable(function.name)}
    if function.path:
        frame["file"] = printable(function.path)
    if function.line:
        frame["line"] = function.line
    return frame
