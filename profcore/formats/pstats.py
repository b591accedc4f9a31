"""The format of cProfile, for pstats, snakeviz and gprof2dot. Samples stand in for calls."""

from __future__ import annotations

import marshal
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from typing import TypeVar

from profcore.model.tables import ROOT
from profcore.views.calltree import outermost, sum_upwards
from profcore.views.functions import Function
from profcore.views.stacks import NO_SAMPLES, Stacks
from profcore.views.text import printable

_K = TypeVar("_K", bound=Hashable)
_Key = tuple[str, int, str]
_Figures = tuple[int, int, float, float]


def render(stacks: Stacks) -> Iterator[bytes]:
    parents, amount = stacks.node_parent, stacks.samples.unit.amount
    own = stacks.by_node(stacks.totals)
    total = sum_upwards(parents, own)
    samples = sum_upwards(parents, stacks.by_node(stacks.sample_counts()))
    keys = list(map(cache(_key), map(stacks.function, range(len(parents)))))

    def figures(key_of: Callable[[int], _K]) -> dict[_K, _Figures]:
        sums: dict[_K, list[int]] = defaultdict(lambda: [0, 0, 0])
        for node, key in outermost(parents, key_of):
            entry = sums[key]
            entry[0] += samples[node]
            entry[2] += total[node]
        for node, weight in enumerate(own):
            if weight:
                sums[key_of(node)][1] += weight
        return {
            k: (n, n, float(amount(tt)), float(amount(ct))) for k, (n, tt, ct) in sums.items() if n
        }

    def call(node: int) -> tuple[_Key | None, _Key]:
        return None if parents[node] == ROOT else keys[parents[node]], keys[node]

    callers: dict[_Key, dict[_Key, _Figures]] = defaultdict(dict)
    for (caller, callee), values in figures(call).items():
        if caller is not None:
            callers[callee][caller] = values
    stats = {key: (*values, callers[key]) for key, values in figures(keys.__getitem__).items()}
    # Every reader refuses a file without an entry.
    yield marshal.dumps(stats or {("~", 0, NO_SAMPLES): (1, 1, 0.0, 0.0, {})})


def _key(function: Function) -> _Key:
    return printable(function.path or "~"), function.line or 0, printable(function.name)
