"""What the profiles of one run share: perf's indexed files, kernel names and the unwinder."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from profcore.analyze.perf.datafile import DataFile
from profcore.analyze.perf.kallsyms import KernelSymbols
from profcore.analyze.perf.metadata import FileNote
from profcore.analyze.perf.programs import Programs
from profcore.analyze.perf.records import Birth
from profcore.analyze.perf.unwinding import Unwinder
from profcore.spool.directory import SpoolDirectory

_FILES_KEPT = 4


class OpenFile(NamedTuple):
    data: DataFile
    programs: Programs


class PerfFiles:
    def __init__(
        self, directory: SpoolDirectory, make_unwinder: Callable[[], Unwinder] | None
    ) -> None:
        self._directory = directory
        self._make_unwinder = make_unwinder
        self._open: dict[str, OpenFile] = {}

    def open(self, note: FileNote) -> OpenFile:
        """Indexed up to its present end. Raises NotPerfData."""
        file = self._open.pop(note.file, None)
        if file is None:
            read = partial(self._directory.read, os.path.basename(note.file))
            file = OpenFile(DataFile(read), Programs())
            file.programs.add(Birth(0, pid, parent, pid, parent) for pid, parent in note.parents)
        file.programs.add(file.data.read_on())
        self._open[note.file] = file
        if len(self._open) > _FILES_KEPT:
            del self._open[next(iter(self._open))]
        return file

    @cached_property
    def unwinder(self) -> Unwinder | None:
        return self._make_unwinder() if self._make_unwinder else None

    @cached_property
    def _running_kernel(self) -> KernelSymbols:
        return KernelSymbols.of_running_kernel()

    def kernel_symbols(self, note: FileNote) -> KernelSymbols:
        """The kernel lies elsewhere after each boot."""
        with suppress(OSError):
            if Path("/proc/sys/kernel/random/boot_id").read_text().strip() == note.boot_id:
                return self._running_kernel
        return KernelSymbols(())
