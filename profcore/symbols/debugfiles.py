"""Separate debug files, and MiniDebugInfo. Nothing here uses the network."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator

from profcore.symbols.cursor import Cursor
from profcore.symbols.dwarf import debug_section
from profcore.symbols.elf import SHT_SYMTAB, Elf
from profcore.symbols.files import UnusableFile, describe
from profcore.symbols.library_file import LibraryFile, same_build

_SYSTEM_DIRECTORY = "/usr/lib/debug"
_MINI_DEBUG_INFO_LIMIT = 1 << 28

DebugLink = tuple[str, int]
"""A file's name and its CRC."""


def read_debug_link(elf: Elf) -> DebugLink | None:
    section = elf.section(b".gnu_debuglink")
    if section is None:
        return None
    cursor = Cursor(elf.content(section))
    name = os.path.basename(os.fsdecode(cursor.string()))
    cursor.take(-cursor.position % 4)
    return name, cursor.number(4)


def read_mini_debug_info(elf: Elf) -> Elf | None:
    section = elf.section(b".gnu_debugdata")
    if section is None:
        return None
    import lzma

    unpacker = lzma.LZMADecompressor()
    content = unpacker.decompress(elf.content(section), _MINI_DEBUG_INFO_LIMIT)
    if not unpacker.eof:
        raise UnusableFile("has damaged MiniDebugInfo")
    return Elf(elf.path, content)


def find_debug_file(
    file: LibraryFile, build_id: str | None, link: DebugLink | None
) -> tuple[Elf | None, dict[str, str]]:
    """The first that provably belongs to the library, and by path why others were refused."""
    refused: dict[str, str] = {}
    itself = file.places(file.path)
    for path, crc in _candidates(file, build_id, link):
        # An empty file is how debuginfod remembers a miss.
        if path in refused or path in itself or not _has_content(path):
            continue
        try:
            elf = Elf(path)
            if elf.sections and not (
                elf.section_of_type(SHT_SYMTAB) or debug_section(elf, b"line")
            ):
                continue  # A stripped library bears the name that was looked for.
            _verify(elf, build_id, crc)
            return elf, refused
        except Exception as error:
            refused[path] = describe(error)
    return None, refused


def _has_content(path: str) -> bool:
    try:
        return os.path.getsize(path) > 0
    except (OSError, ValueError):
        return False


def _verify(elf: Elf, build_id: str | None, crc: int | None) -> None:
    if not elf.sections:
        raise UnusableFile("is truncated or damaged")
    if build_id and (elf.build_id or crc is None) and not same_build(build_id, elf.build_id):
        raise UnusableFile("comes from another build")
    if crc is not None and _checksum(elf) != crc:
        raise UnusableFile("does not have the checksum that the library's debug link gives")


def _checksum(elf: Elf) -> int:
    crc = 0
    with elf.open() as stream:
        while block := stream.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return crc


def _candidates(
    file: LibraryFile, build_id: str | None, link: DebugLink | None
) -> Iterator[tuple[str, int | None]]:
    """Paths, each with the CRC that it must have if it is found through the link."""
    named = os.environ.get("PROFCORE_DEBUG_DIRS", "").split(":")
    chosen = [os.path.expanduser(path) for path in named if path]
    stores = chosen + file.places(_SYSTEM_DIRECTORY)
    if build_id:
        for store in stores:
            yield f"{store}/.build-id/{build_id[:2]}/{build_id[2:]}.debug", None
    if link:
        home = os.path.dirname(file.path)
        places = file.places(home) + file.places(f"{home}/.debug")
        for place in chosen + places + [store + home for store in stores]:
            yield f"{place}/{link[0]}", link[1]
    if build_id:
        yield f"{_debuginfod_cache()}/{build_id}/debuginfo", None
        # The unstripped library itself, or its debug file without a link to it.
        for store in chosen:
            for suffix in (".debug", ""):
                yield f"{store}/{os.path.basename(file.path)}{suffix}", None


def _debuginfod_cache() -> str:
    if chosen := os.environ.get("DEBUGINFOD_CACHE_PATH"):
        return chosen
    if os.path.isdir(older := os.path.expanduser("~/.debuginfod_client_cache")):
        return older
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return f"{caches}/debuginfod_client"
