"""Joins source text that was read at different times."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from attrs import evolve

from profcore.model.tables import Tables


class SourceJoiner:
    """A file may have changed meanwhile, so a line keeps its text only if all agree on it."""

    def __init__(self) -> None:
        self._texts: dict[str, dict[int, str | None]] = defaultdict(dict)
        self._private: set[str] = set()

    def add(self, file: str, texts: Iterable[tuple[int, str]], *, private: bool) -> None:
        known = self._texts[file]
        for number, text in texts:
            if known.setdefault(number, text) != text:
                known[number] = None
        if private:
            self._private.add(file)

    def doubt(self, file: str, numbers: Iterable[int]) -> None:
        self._texts[file].update(dict.fromkeys(numbers))

    def onto(self, tables: Tables) -> Tables:
        sources = {
            file: texts
            for file, lines in self._texts.items()
            if (texts := {number: text for number, text in lines.items() if text is not None})
        }
        return evolve(tables, sources=sources, private_sources=frozenset(self._private))
