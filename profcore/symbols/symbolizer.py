"""The libraries that a reader knows, within a bound on its memory."""

from __future__ import annotations

from operator import attrgetter

from profcore.symbols.library import LibrarySymbols
from profcore.symbols.library_file import Copies, LibraryFile

_MOST_LIBRARIES = 1024
_MOST_BYTES = 32 << 20
_MOST_DWARF_BYTES = 64 << 20
"""Of converted DWARF that is no longer in use."""


class Symbolizer:
    """The libraries of one run. Each is parsed once, however many processes mapped it."""

    def __init__(self, *, may_fork: bool = False) -> None:
        """Only a process of profcore's own may fork: a program would notice the children."""
        self._may_fork = may_fork
        self._libraries: dict[object, LibrarySymbols] = {}

    def library(self, file: LibraryFile) -> LibrarySymbols:
        key = file.path, file.build_id or file.identity or file.symbol_copy
        earlier = self._libraries.get(key)
        if not earlier:
            self._libraries[key] = LibrarySymbols(Copies(file), may_fork=self._may_fork)
            self._libraries[key].copies.add(file)
        elif file not in (copies := earlier.copies).files:
            was_lost = copies.is_lost()
            copies.add(file)
            if was_lost and not copies.is_lost():
                earlier.rest(keep_dwarf=False)
                self._libraries[key] = LibrarySymbols(copies, may_fork=self._may_fork)
        return self._libraries[key]

    def trim(self) -> None:
        """Keeps memory bounded: those that were asked least lately are read again at need."""
        by_use = sorted(self._libraries.values(), key=attrgetter("last_use"), reverse=True)
        dwarf_size = 0
        for library in by_use:
            dwarf_size += library.dwarf_size()
            library.rest(keep_dwarf=dwarf_size <= _MOST_DWARF_BYTES)
        if len(by_use) > _MOST_LIBRARIES:
            oldest = by_use[_MOST_LIBRARIES].last_use
            self._libraries = {
                key: library
                for key, library in self._libraries.items()
                if library.last_use > oldest or library.copies.is_held()
            }
        # The largest needs its memory whenever it is asked, and would take longest to read again.
        largest, total = max(by_use, key=LibrarySymbols.parsed_size, default=None), 0
        for library in by_use:
            weight = library.answers_size() + (0 if library is largest else library.parsed_size())
            if total + weight > _MOST_BYTES:
                library.shed()
            else:
                total += weight
