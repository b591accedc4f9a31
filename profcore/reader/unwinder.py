"""Lends the native unwinder to the analysis of perf's samples."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from profcore.analyze.perf.unwinding import IS_AARCH64, PC, SP, Code, FramePointer, Link, Unwound
from profcore.native import ffi, lib
from profcore.symbols import LibraryFile
from profcore.symbols.library_file import VDSO, open_original

# perf's order on x86_64 is AX BX CX DX SI DI BP SP, and R8 to R15 from 16 on.
_DWARF_NUMBERS = (
    {number: number for number in range(32)}
    if IS_AARCH64
    else dict(enumerate((0, 3, 2, 1, 4, 5, 6, 7))) | {16 + n: 8 + n for n in range(8)}
)


class NativeUnwinder:
    """Keeps the unwind tables that it has loaded. Not for two threads at once."""

    def __init__(self) -> None:
        self._images: dict[LibraryFile, Any] = {}
        self.request = ffi.new("struct pc_offline_stack *", {"aarch64": IS_AARCH64})

    def __call__(self, code: Sequence[Code]) -> _Space:
        return _Space(self, code)

    def image(self, file: LibraryFile) -> Any:
        if file not in self._images:
            self._images[file] = _load_image(file)
        return self._images[file]


def _load_image(file: LibraryFile) -> Any:
    """NULL unless a file is provably the one that was mapped."""
    for path in file.places(file.path):
        with suppress(Exception):  # The library's names say what is wrong with it.
            elf = open_original(file, path)
            if path == VDSO:
                image = lib.pc_offline_load(-1, elf.read(0, elf.size), elf.size)
            else:
                with elf.open() as stream:
                    image = lib.pc_offline_load(stream.fileno(), ffi.NULL, 0)
            return image and ffi.gc(image, lib.pc_image_free)
    return ffi.NULL


class _Space:
    def __init__(self, unwinder: NativeUnwinder, code: Sequence[Code]) -> None:
        self._unwinder = unwinder
        self._files = [entry.file for entry in code]
        self._code = ffi.new("struct pc_offline_code[]", [entry[:3] for entry in code])

    def _loaded(self, index: int) -> Any:
        entry, file = self._code + index, self._files[index]
        if not entry.loaded:
            entry.image = self._unwinder.image(file) if file else ffi.NULL
            entry.loaded = True
        return entry

    def unwind(self, registers: dict[int, int], stack: bytes) -> Unwound:
        request = self._unwinder.request
        known = 0
        for number, value in registers.items():
            if (column := _DWARF_NUMBERS.get(number)) is not None:
                request.registers[column] = value
                known |= 1 << column
        request.pc, request.known, request.address = registers[PC], known, registers[SP]
        with ffi.from_buffer("uint8_t[]", stack) as copy:
            request.bytes, request.size = copy, len(stack)
            request.code, request.code_count = self._code, len(self._files)
            lib.pc_offline_unwind(request)
            while request.wanted:
                self._loaded(request.wanted - self._code)
                lib.pc_offline_unwind(request)
        addresses = list(request.addresses[0 : request.depth])
        return Unwound(addresses, request.reached_root, request.truncated)

    def frame_pointer(self, code_index: int, address: int, after_call: bool) -> FramePointer:
        entry = self._loaded(code_index)
        return FramePointer(lib.pc_offline_frame_pointer(entry, address, after_call))

    def without_signature(self, link: int) -> int:
        return int(lib.pc_offline_without_signature(link))

    def link(self, code_index: int, pc: int, link: int) -> Link:
        return Link(lib.pc_offline_link(self._loaded(code_index), pc, link))
