"""What the profiles of one run share: perf's indexed files, kernel names and the unwinder."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from profcore.analyze.perf.datafile import DataFile
from profcore.analyze.perf.kallsyms import KernelSymbols
from profcore.analyze.perf.metadata import FileInfo
from profcore.analyze.perf.programs import Programs
from profcore.analyze.perf.records import Fork
from profcore.analyze.perf.unwinding import Unwinder
from profcore.spool.directory import SpoolDirectory

_FILES_KEPT = 4


class PerfFiles:
    def __init__(
        self, directory: SpoolDirectory, make_unwinder: Callable[[], Unwinder] | None
    ) -> None:
        self._directory = directory
        self._make_unwinder = make_unwinder
        self._open: dict[str, tuple[DataFile, Programs]] = {}

    def open(self, info: FileInfo) -> tuple[DataFile, Programs]:
        """Indexed up to its present end. Raises NotPerfData."""
        if info.file not in self._open:
            data = DataFile(partial(self._directory.read, os.path.basename(info.file)))
            self._open[info.file] = data, (programs := Programs())
            programs.add(Fork(0, pid, parent, pid, parent) for pid, parent in info.parents)
        data, programs = self._open.pop(info.file)
        programs.add(data.read_on())
        self._open[info.file] = data, programs
        if len(self._open) > _FILES_KEPT:
            del self._open[next(iter(self._open))]
        return data, programs

    @cached_property
    def unwinder(self) -> Unwinder | None:
        return self._make_unwinder() if self._make_unwinder else None

    @cached_property
    def _running_kernel(self) -> KernelSymbols:
        return KernelSymbols.of_running_kernel()

    def kernel_symbols(self, info: FileInfo) -> KernelSymbols:
        """The kernel lies elsewhere after each boot."""
        with suppress(OSError):
            if Path("/proc/sys/kernel/random/boot_id").read_text().strip() == info.boot_id:
                return self._running_kernel
        return KernelSymbols(())
