"""Gives a function the same frame in two profiles, though its path, line or address changed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from operator import eq

from attrs import evolve

from profcore.model.tables import Tables
from profcore.model.values import Frame, FrameKind
from profcore.views.functions import Function
from profcore.views.text import is_installed, short_path

_BUILD_SUFFIX = re.compile(
    r"(\.(isra|constprop|part|cold|llvm|lto_priv|localalias|__uniq)(\.\d+)?)+$|::h[0-9a-f]{16}$"
    r"|( \[clone [^]]*\])+$"
)
_SAME_CONTENT = 0.5


def align(runs: Sequence[Tables]) -> list[Tables]:
    """Each with the path and first line that a function has in the last run that has it.

    Native code without a name becomes one function for each library.
    """
    known: dict[str, set[str]] = {}
    shared: dict[tuple[FrameKind, str, str | None], Frame] = {}

    def convert(frame: Frame, moves: dict[str, str]) -> Frame:
        path = Function.of(frame).path
        path = path and moves.get(path, path)
        if frame.kind is FrameKind.PYTHON:
            first = shared.setdefault((frame.kind, frame.name, path), frame)
            return evolve(frame, file=path, first_line=first.first_line)
        if frame.named:
            frame = evolve(frame, name=_BUILD_SUFFIX.sub("", frame.name), library=path)
        else:
            where = (path or "no library").rpartition("/")[2]
            frame = evolve(frame, name=f"[unnamed code in {where}]", library=path)
        first = shared.setdefault((frame.kind, frame.name, path), frame)
        return first if first.inlined == frame.inlined else evolve(first, inlined=frame.inlined)

    aligned = []
    for run in reversed(runs):
        names = _names_by_path(run)
        moved = _match_paths(names, known)
        aligned.append(
            evolve(
                run,
                frames=[convert(frame, moved) for frame in run.frames],
                sources={moved.get(path, path): texts for path, texts in run.sources.items()},
                private_sources=frozenset(moved.get(path, path) for path in run.private_sources),
            )
        )
        known = {moved.get(path, path): its for path, its in names.items()} | known
    return aligned[::-1]


def _names_by_path(tables: Tables) -> dict[str, set[str]]:
    names = defaultdict(set)
    for index in {tables.node_frame[n] for n in tables.nodes_under(set(tables.samples.stack))}:
        function = Function.of(tables.frames[index])
        if function.path:
            names[function.path].add(function.name)
    return names


def _match_paths(old: dict[str, set[str]], new: dict[str, set[str]]) -> dict[str, str]:
    """Pairs files and libraries that moved, by their endings, or were renamed, by their names."""
    arrivals: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in new.keys() - old.keys():
        for clue in _clues(path, new[path]):
            arrivals[clue].append(path)
    pairs = []
    for gone in old.keys() - new.keys():
        for path in {path for clue in _clues(gone, old[gone]) for path in arrivals[clue]}:
            likeness = len(old[gone] & new[path]) / len(old[gone] | new[path])
            same_file = short_path(gone) == short_path(path)
            if same_file or likeness >= _SAME_CONTENT:
                ending = sum(takewhile(bool, map(eq, gone.split("/")[::-1], path.split("/")[::-1])))
                pairs.append((same_file, ending, likeness, gone, path))
    moved: dict[str, str] = {}
    taken = set()
    for *_, gone, path in sorted(pairs, reverse=True):
        if gone not in moved and path not in taken:
            moved[gone] = path
            taken.add(path)
    return moved


def _clues(path: str, names: set[str]) -> list[tuple[str, str]]:
    """Only the user's own files get renamed; installed modules that share `<module>` differ."""
    renamable = not (is_installed(path) and path.endswith((".py", ">")))
    return [("path", short_path(path)), *(("name", name) for name in names if renamable)]
