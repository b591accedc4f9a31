"""Turns the user part of perf's samples into frames, keeping only those that can be trusted."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from attrs import Factory, define

from profcore.analyze.causes import Cause
from profcore.analyze.perf import causes
from profcore.analyze.perf.programs import Program, Programs
from profcore.analyze.perf.records import Mapping, Sample
from profcore.analyze.perf.unwinding import LINK, PC, SP, Code, Unwinder
from profcore.analyze.perf.user_chains import UserChains
from profcore.analyze.stacks import Namer, note
from profcore.symbols import JitMap, LibraryFile, Location
from profcore.symbols.files import Identity, identity_of
from profcore.symbols.library_file import VDSO
from profcore.symbols.processes import ProcessView, find_by_time

_NO_FILE = ("//anon", "/dev/zero", "/anon_hugepage", "/memfd:", "/SYSV")
_OUR_EXTENSION = "/profcore/_native/_core."


class UserStack(NamedTuple):
    frames: tuple[int, ...]
    """Indexes of frames, root first, with a note for each gap."""
    gap: tuple[Cause, str | None] | None
    """The cause and the library of the gap that is nearest to the leaf."""
    unnamed: tuple[LibraryFile | None, ...]
    """The libraries of frames without a name, the innermost last. None is generated code."""
    is_ours: bool
    """Whether profcore's signal handler was running."""


def _identify(mapping: Mapping, root: str, mapped_ns: int) -> Identity | None:
    """For a file without a build id: that of the file under `root`, if it is the mapped one."""
    if not mapping.inode:
        return None
    major, minor, inode = mapping.inode
    with suppress(OSError):
        status = os.stat(root + mapping.path)
        device = f"{os.major(status.st_dev)}:{os.minor(status.st_dev)}"
        if device != f"{major}:{minor}":
            # Only on these two file systems does one file show different devices.
            mounts = Path(os.path.dirname(root) or "/proc/self", "mountinfo").read_bytes()
            if re.search(f" {device} .* - (?!overlay|btrfs)".encode(), mounts):
                return None
        if status.st_ino == inode and status.st_ctime_ns <= mapped_ns:
            return identity_of(status)
    return None


class _Space:
    """One program's code at one time."""

    def __init__(self, code: list[Code], jit: Callable[[], JitMap], stacks: UserStacks) -> None:
        self._code = code
        self._jit = cache(jit)
        self._namer = stacks.namer
        self._unwinder = stacks.unwinder(code) if stacks.unwinder else None
        self._index = cache(self._find_index)
        self._chains = UserChains(self._index, self._unwinder)
        self._frames = cache(self._expand)
        self._unwound_stack = cache(self._stack)
        self.followed = cache(self._follow)

    def _find_index(self, address: int) -> int | None:
        return next((i for i, c in enumerate(self._code) if c.start <= address < c.end), None)

    def _file(self, address: int) -> LibraryFile | None:
        index = self._index(address)
        return None if index is None else self._code[index].file

    def _expand(self, address: int) -> tuple[int, ...]:
        native, index = self._namer.native, self._index(address)
        code = None if index is None else self._code[index]
        if not (code and code.file):
            return native.expand(Location(self._jit(), address))
        mapped = range(code.offset, code.offset + code.end - code.start)
        offset = mapped[address - code.start]
        elf_address = native.symbolizer.library(code.file).elf_address(offset, mapped)
        if elf_address is None:
            return native.expand(Location(code.file, offset, is_file_offset=True))
        return native.expand(Location(code.file, elf_address))

    def _stack(self, entries: Sequence[int | Cause], seen: Sequence[int]) -> UserStack:
        """`entries` are addresses and gaps, leaf first. `seen` may hold untrusted addresses."""
        builder = self._namer.builder
        frames: list[int] = []
        unnamed: dict[LibraryFile | None, None] = {}
        gap, file = None, None
        for entry in entries:
            if isinstance(entry, int):
                frames += reversed(self._frames(entry))
                file = self._file(entry)
                if not builder.frames[frames[-1]].named:
                    unnamed.setdefault(file)
            else:
                name = "stack truncated" if entry is causes.TRUNCATED else "unwind failed"
                frames.append(builder.frame(note(name)))
                gap = gap or (entry, file.path if file else None)
        is_ours = any(file and _OUR_EXTENSION in file.path for file in map(self._file, seen))
        root_first = self._namer.native.without_wrappers(reversed(frames))
        return UserStack(root_first, gap, tuple(reversed(unnamed)), is_ours)

    def unwound(self, registers: dict[int, int], stack: bytes) -> UserStack:
        if self._unwinder is None:
            return self.followed((registers[PC],))
        addresses, reached_root, truncated = self._unwinder.unwind(registers, stack)
        gap = () if reached_root else (causes.TRUNCATED if truncated else causes.NO_RULE,)
        return self._unwound_stack((*addresses, *gap), tuple(addresses))

    def link(self, registers: dict[int, int]) -> int:
        if LINK is None or self._unwinder is None:
            return 0
        return self._unwinder.without_signature(registers.get(LINK, 0))

    def _follow(self, chain: tuple[int, ...], link: int = 0) -> UserStack:
        entries = self._chains.trusted(chain, link)
        return self._stack(entries, [*chain, *(at for at in entries if isinstance(at, int))])


@define(eq=False)
class UserStacks:
    """For the samples of one data file."""

    programs: Programs
    namer: Namer
    unwinder: Unwinder | None
    interpreter_paths: set[str]
    epoch_ns: int
    _spaces: dict[tuple[Program, int], _Space] = Factory(dict)
    _code: dict[tuple[Mapping, str], Code] = Factory(dict)
    _living: dict[Program, ProcessView | None] = Factory(dict)

    def _view(self, program: Program, time_ns: int) -> ProcessView:
        """A process that has ended most likely had the root of its nearest living ancestor."""
        for ancestor in self.programs.ancestry(program):
            if ancestor not in self._living:
                self._living[ancestor] = find_by_time(ancestor.pid, time_ns + self.epoch_ns)
            if view := self._living[ancestor]:
                return view if ancestor.pid == program.pid else view._replace(pid=program.pid)
        return ProcessView(program.pid)

    def _library(self, mapping: Mapping, root: str, time_ns: int) -> LibraryFile | None:
        """`None` for generated code."""
        path = mapping.path
        if path != VDSO and (path[:1] != "/" or path.startswith(_NO_FILE)):
            return None
        # What was mapped before perf started has no time, but was mapped still.
        mapped_ns = (mapping.time_ns or time_ns) + self.epoch_ns
        identity = _identify(mapping, root, mapped_ns) or _identify(mapping, "", mapped_ns)
        is_interpreter = path in self.interpreter_paths
        return LibraryFile(path, mapping.build_id, identity, None, root, is_interpreter)

    def code(self, program: Program, time_ns: int) -> list[Code]:
        root, code = self._view(program, time_ns).root, []
        for mapping in self.programs.mappings(program.pid, time_ns):
            if (mapping, root) not in self._code:
                file = self._library(mapping, root, time_ns)
                self._code[mapping, root] = Code(mapping.start, mapping.end, mapping.offset, file)
            code.append(self._code[mapping, root])
        return code

    def of(self, sample: Sample, program: Program) -> UserStack:
        key = program, self.programs.mapping_count(sample.pid, sample.time_ns)
        if key not in self._spaces:
            started_ns = program.start_ns and program.start_ns + self.epoch_ns
            end_ns = self.programs.end_ns(program)
            view = self._view(program, sample.time_ns)
            jit = partial(JitMap.load, view, started_ns, end_ns and end_ns + self.epoch_ns)
            self._spaces[key] = _Space(self.code(program, sample.time_ns), jit, self)
        space, registers = self._spaces[key], sample.registers
        if sample.stack and PC in registers and SP in registers:
            return space.unwound(registers, sample.stack)
        chain = sample.user or ((registers[PC],) if PC in registers else ())
        return space.followed(
            chain, space.link(registers)
        )  # It is empty for a process that is ending.
