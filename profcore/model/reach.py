"""Which processes, and which of their moments, some windows cover."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from profcore.model.spans import Span, union
from profcore.model.tables import Tables
from profcore.model.values import Process, Window


def ancestors(process: Process, processes: Mapping[int, Process]) -> set[int]:
    """Their ids. A damaged file may hold a cycle."""
    found: set[int] = set()
    parent = process.parent_id
    while parent is not None and parent not in found:
        found.add(parent)
        parent = processes[parent].parent_id if parent in processes else None
    return found


class Reach:
    def __init__(self, tables: Tables, windows: Iterable[Window]) -> None:
        self._processes = {process.id: process for process in tables.processes}
        spans: dict[tuple[int, bool], list[Span]] = defaultdict(list)
        for window in windows:
            spans[window.process.id, window.children].append((window.start_ns, window.end_ns))
        self._spans = {key: union(own) for key, own in spans.items()}

    def of(self, process: Process) -> list[Span]:
        keys = [(id, True) for id in (process.id, *ancestors(process, self._processes))]
        found = [self._spans[key] for key in ((process.id, False), *keys) if key in self._spans]
        return found[0] if len(found) == 1 else union(chain.from_iterable(found))
