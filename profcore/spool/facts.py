"""The light records of a spool. Each is kept once, for as long as some segment holds it."""

from __future__ import annotations

import json
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, TypeVar

from profcore.spool import layout
from profcore.spool.records import Module, Notice, SpooledWindow, parse_module, parse_window, text

Key = int | tuple[int, bytes]
"""The serial of a window, or the kind and payload of another record."""
KINDS = {
    layout.WINDOW,
    layout.NOTICE,
    layout.MODULE,
    layout.THREAD_NAME,
    layout.METADATA,
    layout.ROUTE,
}

_T = TypeVar("_T")
_TIME = attrgetter("time_ns")


def _order_of_metadata(entry: dict[str, Any]) -> int:
    return int(entry.get("span", entry.get("time_ns", 0)))


def _place(items: list[_T], item: _T, key: Callable[[_T], Any], is_wanted: bool) -> None:
    if is_wanted:
        insort(items, item, key=key)
    else:
        del items[items.index(item, bisect_left(items, key(item), key=key))]


class Facts:
    def __init__(self) -> None:
        self.windows: dict[int, SpooledWindow] = {}
        self.notices: list[Notice] = []
        self.dropped: list[Notice] = []
        self.own_cpu: list[Notice] = []
        self.rss: list[Notice] = []
        self.heap_notices: list[Notice] = []
        self.metadata: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.python_names: dict[int, list[tuple[int, bool, str]]] = {}
        self.listed: Counter[tuple[str, str | None]] = Counter()
        self.sampled_modules: dict[int, Module] = {}
        self.routes: dict[int, bytes] = {}
        """By serial, for the requests that were sampled before they had one."""
        self._holders: dict[Key, int] = {}

    def take(self, kind: int, payload: bytes, held: set[Key]) -> None:
        """`held` is the set of the segment that has the record."""
        key: Key = kind, payload
        if kind == layout.WINDOW:
            key = self._take_window(parse_window(payload))
        elif key not in self._holders:
            self._file(kind, payload, True)
        if key not in held:
            held.add(key)
            self._holders[key] = self._holders.get(key, 0) + 1

    def _take_window(self, window: SpooledWindow) -> int:
        if not 0 < window.rate < 2**32 or 0 != window.end_ns < window.start_ns:
            raise ValueError("an impossible window")
        known = self.windows.setdefault(window.serial, window)
        # The record of its opening may be repeated just after that of its end.
        if window != known and (window.end_ns or not known.end_ns):
            self.windows[window.serial] = window
        return known.serial

    def release(self, held: Iterable[Key]) -> None:
        for key in held:
            self._holders[key] -= 1
            if self._holders[key]:
                continue
            del self._holders[key]
            if isinstance(key, int):
                del self.windows[key]
            else:
                self._file(*key, False)

    def _file(self, kind: int, payload: bytes, is_wanted: bool) -> None:
        """Puts a record in its place, or takes it out."""
        if kind == layout.NOTICE:
            library = text(payload[layout.NOTICE_BODY.size :]) or None
            notice = Notice._make((*layout.NOTICE_BODY.unpack_from(payload), library))
            lists = {
                layout.DROPPED: self.dropped,
                layout.OWN_CPU: self.own_cpu,
                layout.RSS: self.rss,
            }
            others = self.heap_notices if notice.kind > layout.RSS else self.notices
            _place(lists.get(notice.kind, others), notice, _TIME, is_wanted)
        elif kind == layout.METADATA:
            name, fields = json.loads(payload)
            _place(self.metadata[name], dict(fields), _order_of_metadata, is_wanted)
            if not self.metadata[name]:
                del self.metadata[name]
        elif kind == layout.ROUTE:
            (serial,) = layout.ROUTE_HEAD.unpack_from(payload)
            self.routes[serial] = payload[layout.ROUTE_HEAD.size :]
            if not is_wanted:
                del self.routes[serial]
        elif kind == layout.THREAD_NAME:
            time_ns, tid, ending = layout.THREAD_NAME_HEAD.unpack_from(payload)
            entry = time_ns, ending, text(payload[layout.THREAD_NAME_HEAD.size :])
            _place(self.python_names.setdefault(tid, []), entry, tuple, is_wanted)
            if not self.python_names[tid]:
                del self.python_names[tid]
        else:
            self._file_module(*parse_module(payload), is_wanted)

    def _file_module(self, id: int, module: Module, is_wanted: bool) -> None:
        if module.flags & layout.FUNCTION:
            return
        library = module.path, module.build_id
        self.listed[library] += 1 if is_wanted else -1
        if not self.listed[library]:
            del self.listed[library]
        if id and is_wanted:
            self.sampled_modules[id] = module
        else:
            self.sampled_modules.pop(id, None)
