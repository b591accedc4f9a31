"""The text of sampled lines, where it is provably the text that ran.

A file may have been edited since it was imported, or differ from a stale `.pyc`. So its text is
compiled again, and a line counts only if that gives the very code that was sampled there: the same
instructions, names, constants and columns. No code tells of comments, and a `def` line belongs to
the code around the function. Both count if the file is older than the program.
"""

from __future__ import annotations

import dis
import io
import re
import sys
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from importlib.util import decode_source
from types import CodeType
from typing import Any, NamedTuple

from attrs import evolve

from profcore.analyze import source_files
from profcore.analyze.source_files import SourceFile
from profcore.model.tables import Tables
from profcore.model.trim import lines_of, sampled_frames
from profcore.model.values import Frame
from profcore.spool.file import Bytecode

LONGEST_LINE = 500
_MATCHES_KEPT = 2000
_BYTES_KEPT = 1 << 20
"""Of source text. Its code and lines take about ten times as much."""
_TRIAL = "<profcore source>"
_NO_WARNINGS = ("ignore", None, Warning, re.compile(re.escape(_TRIAL)), 0)
_HIDES_ITS_OPCODE = {n for n, name in enumerate(dis.opname) if name.startswith("INSTRUMENTED_")}
_HIDES_ITS_ARGUMENT = dis.opmap.get("ENTER_EXECUTOR")
_UNSPECIALIZED = bytes(map(dis._deoptop, range(256)))  # type: ignore[attr-defined]
_CACHES: Any = dis._inline_cache_entries  # type: ignore[attr-defined]
_LENGTHS = [
    0
    if n in _HIDES_ITS_OPCODE or n == _HIDES_ITS_ARGUMENT
    else 2 + 2 * (_CACHES[n] if isinstance(_CACHES, list) else _CACHES.get(name, 0))
    for n, name in enumerate(dis.opname[:256])
]
"""By opcode: the bytes of an instruction with its caches, or 0 if that does not tell."""


class Sampled(NamedTuple):
    """A code object of one process."""

    bytecode: Bytecode | None
    loaded_since_ns: int


_Frames = Mapping[Frame, Collection[Sampled]]


def unadapted(bytecode: Bytecode) -> Bytecode:
    """Without specializations and caches, which differ each time that the same code is written.

    Where an instruction hides its opcode, nothing tells its length, and so all stays as it is.
    """
    running = bytecode.instructions
    plain, at = bytearray(len(running)), 0
    opcodes = running.translate(_UNSPECIALIZED)
    while at + 1 < len(running):
        if not (length := _LENGTHS[opcodes[at]]):
            return bytecode
        plain[at], plain[at + 1] = opcodes[at], running[at + 1]
        at += length
    return Bytecode(bytecode.digest, bytecode.is_rewritten, bytes(plain))


def _has_instructions(code: CodeType, running: bytes) -> bool:
    """`running` may have the interpreter's specializations, caches and tracing in it."""
    plain = code.co_code
    if plain == running:
        return True
    return len(plain) == len(running) and all(
        found == _HIDES_ITS_ARGUMENT
        or (
            plain[at + 1] == running[at + 1]
            and (_UNSPECIALIZED[found] == opcode or found in _HIDES_ITS_OPCODE)
        )
        for at, opcode, found in zip(range(0, len(plain), 2), plain[::2], running[::2], strict=True)
        if opcode
    )


def _compile(content: bytes | str, optimize: int) -> CodeType:
    # catch_warnings would silence other threads too, and make them repeat what they have said.
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    filters.insert(0, _NO_WARNINGS)
    try:
        return compile(content, _TRIAL, "exec", dont_inherit=True, optimize=optimize)
    finally:
        with suppress(ValueError):
            filters.remove(_NO_WARNINGS)


class _Text:
    """One version of one file."""

    def __init__(self, name: str, file: SourceFile, digest: Callable[[CodeType], int]) -> None:
        self._name = name
        self.file = file
        self._digest = digest
        self._text = file.content if isinstance(file.content, str) else decode_source(file.content)
        self._lines = dict(enumerate(self._text.split("\n"), 1))
        self._compiled: dict[int, list[CodeType]] = {}
        self._by_line: dict[int, dict[int | None, set[CodeType]]] = {}
        self._matches: dict[tuple[str, int | None, Bytecode], CodeType | None] = {}

    def _codes(self, optimize: int) -> list[CodeType]:
        if optimize not in self._compiled:
            cached = source_files.cached_code(self._name, self.file, optimize)
            codes = [cached or _compile(self.file.content, optimize)]
            for code in codes:
                codes += (each for each in code.co_consts if isinstance(each, CodeType))
            self._compiled[optimize] = codes
        return self._compiled[optimize]

    def _match(self, frame: Frame, bytecode: Bytecode) -> CodeType | None:
        if len(self._matches) > _MATCHES_KEPT:
            self._matches.clear()
        if (key := (frame.name, frame.first_line, bytecode)) not in self._matches:
            self._matches[key] = self._find(frame, bytecode)
        return self._matches[key]

    def _find(self, frame: Frame, bytecode: Bytecode) -> CodeType | None:
        """A child may have run with -O."""
        for optimize in dict.fromkeys((sys.flags.optimize, 0, 1, 2)):
            for code in self._codes(optimize):
                if (code.co_firstlineno, code.co_qualname) != (frame.first_line, frame.name):
                    continue
                if bytecode.is_rewritten or (
                    0 != bytecode.digest == self._digest(code)
                    and _has_instructions(code, bytecode.instructions)
                ):
                    return code
        return None

    @cached_property
    def _comment_columns(self) -> dict[int, int]:
        tokens = tokenize.generate_tokens(io.StringIO(self._text).readline)
        return dict(token.start for token in tokens if token.type == tokenize.COMMENT)

    def _codes_by_line(self, optimize: int) -> dict[int | None, set[CodeType]]:
        if optimize not in self._by_line:
            found = self._by_line[optimize] = defaultdict(set)
            for code in self._codes(optimize):
                for _, _, line in code.co_lines():
                    found[line].add(code)
        return self._by_line[optimize]

    def lines_of(self, frames: Iterable[Frame]) -> set[int]:
        return {number for frame in frames for number in lines_of(frame, self._lines)}

    def proved_lines(self, new: _Frames, earlier: _Frames) -> dict[int, str]:
        """Those of the `new` frames. The `earlier` ones may share a line with them."""
        wanted = self.lines_of(new) & self._lines.keys()
        if self.file.is_cell:
            return {number: self._lines[number] for number in wanted}
        since_ns = min(each.loaded_since_ns for sampled in new.values() for each in sampled)
        is_old = self.file.changed_ns < since_ns
        proved = set()
        for frames in (new,) if is_old else (new, earlier):
            for frame, sampled in frames.items():
                for bytecode, _ in sampled:
                    # No text compiles to what pytest has rewritten, so there its age decides.
                    usable = bytecode and (is_old or not bytecode.is_rewritten)
                    proved.add(
                        code := self._match(frame, bytecode) if bytecode and usable else None
                    )
                    if not code:
                        wanted.difference_update(lines_of(frame, self._lines))
        if is_old:
            return {number: self._lines[number] for number in wanted}
        versions = list(map(self._codes_by_line, self._compiled))  # The program may have had -O.
        return {
            number: self._lines[number][: self._comment_columns.get(number)]
            for number in wanted
            if any(number in codes and codes[number] <= proved for codes in versions)
        }


class SampledCode:
    """What ran as each Python frame of one builder."""

    def __init__(self) -> None:
        self.unchecked: dict[int, set[Sampled]] = {}
        """By the frame's index."""
        self.checked: dict[str, dict[Frame, set[Sampled]]] = defaultdict(dict)
        """By file."""
        self.unproved: dict[str, set[int]] = {}
        """The lines that failed the last check, whatever an earlier one gave for them."""
        self.size = 0
        """About how many bytes it takes."""

    def add(self, index: int, frame: Frame, sampled: Sampled) -> None:
        if not frame.file or sampled in self.unchecked.get(index, ()):
            return
        if sampled not in self.checked[frame.file].get(frame, ()):
            self.unchecked.setdefault(index, set()).add(sampled)
            self.size += 300 + (len(sampled.bytecode.instructions) if sampled.bytecode else 0)


class Sources:
    """Compiles each version of a file once, however many profiles are made."""

    def __init__(self, digest: Callable[[CodeType], int]) -> None:
        self._digest = digest
        self._texts: dict[str, _Text] = {}

    def _text(self, name: str) -> _Text | None:
        file, text = source_files.read(name), self._texts.pop(name, None)
        if not file:
            return None
        if not text or text.file != file:
            text = _Text(name, file, self._digest)
        self._texts[name] = text
        while sum(len(each.file.content) for each in self._texts.values()) > _BYTES_KEPT:
            del self._texts[next(iter(self._texts))]
        return text

    def add_to(self, tables: Tables, code: SampledCode) -> Tables:
        """With the text of those sampled frames that no earlier call has checked."""
        by_file: dict[str, dict[int, Frame]] = defaultdict(dict)
        for index in code.unchecked.keys() & sampled_frames(tables) if code.unchecked else ():
            frame = tables.frames[index]
            by_file[frame.file or ""][index] = frame
        sources, private, code.unproved = {}, set(), {}
        for name, frames in by_file.items():
            new, earlier = {f: code.unchecked[i] for i, f in frames.items()}, code.checked[name]
            try:
                text = self._text(name)
                lines = text.proved_lines(new, earlier) if text else {}
            except Exception:
                text, lines = None, {}  # It is unreadable, or no longer Python.
            if not (text or earlier):
                continue  # A notebook's cell may be known later.
            needed = text.lines_of(new) if text else {frame.line for frame in new if frame.line}
            code.unproved[name] = needed - lines.keys()
            for index, frame in frames.items():
                earlier.setdefault(frame, set()).update(code.unchecked.pop(index))
            if text and lines:
                sources[name] = {n: lines[n].rstrip()[:LONGEST_LINE] for n in sorted(lines)}
                private |= {name} if text.file.is_private else set()
        return evolve(tables, sources=sources, private_sources=frozenset(private))
