"""Reads the spools beside the reader, to know each sample that has reached the disk."""

import contextlib
import os
import time
from collections import defaultdict

from profcore.spool import layout, page

_TIME, _NODE, _THREAD, _KIND = 0, 5, 6, 7
_OVERRULED = (layout.EXTRA_LOOK, layout.KERNEL)
"""Where a thread has both, only some of them get time, and so reach a profile."""


class Witness:
    def __init__(self, folder):
        self._folder = folder
        self._segments = {}
        """By path: a descriptor, and the offset of the next record."""
        self._serials = defaultdict(set)
        self._samples = defaultdict(list)
        """By process and serial of the thread: the time of each, and when it was first seen."""
        self.epoch_ns = None

    def look(self):
        with contextlib.suppress(OSError, ValueError):  # Files come and go.
            for path in self._folder.glob(f"*/*/*{page.SUFFIX}.*"):
                if path not in self._segments:
                    if self.epoch_ns is None:
                        self.epoch_ns = page.Page(path.with_suffix("").read_bytes()).epoch_ns
                    self._segments[path] = os.open(path, os.O_RDONLY), 0
        for path, (descriptor, offset) in list(self._segments.items()):
            status = os.fstat(descriptor)
            data = os.pread(descriptor, status.st_size - offset, offset)
            self._segments[path] = descriptor, offset + self._take(path.stem, data)
            if not status.st_nlink:
                os.close(self._segments.pop(path)[0])

    def _take(self, process, data):
        """Returns the size of its whole records."""
        end, now = 0, time.monotonic_ns()
        while end + layout.HEADER.size <= len(data):
            _, kind, size, _ = layout.HEADER.unpack_from(data, end)
            start = end + layout.HEADER.size
            if start + size > len(data):
                break
            end = start + size
            if kind == layout.THREAD:
                serial, tid, _ = layout.THREAD_HEAD.unpack_from(data, start)
                self._serials[tid].add((process, serial))
            elif kind == layout.SAMPLES:
                for sample in layout.SAMPLE.iter_unpack(data[start:end]):
                    if sample[_NODE] and sample[_KIND] not in (
                        *_OVERRULED,
                        layout.CALLER,
                        layout.CALL_SITE,
                    ):
                        self._samples[process, sample[_THREAD]].append((sample[_TIME], now))
        return end

    def times(self, tid, start_ns, end_ns, seen_by_ns):
        """Those of a thread's samples, on a profile's clock."""
        return {
            time_ns + self.epoch_ns
            for thread in self._serials[tid]
            for time_ns, seen_ns in self._samples[thread]
            if start_ns <= time_ns <= end_ns and seen_ns <= seen_by_ns
        }
