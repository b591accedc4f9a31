"""Separate debug files, and MiniDebugInfo. Nothing here uses the network."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from itertools import chain

from attrs import evolve

from profcore.symbols.cursor import Cursor
from profcore.symbols.debug_image import debug_section
from profcore.symbols.elf import SHT_SYMTAB, Elf
from profcore.symbols.files import UnusableFile, describe
from profcore.symbols.library_file import LibraryFile, same_build
from profcore.symbols.symtab import SymbolTable, full_table

_SYSTEM_DIRECTORY = "/usr/lib/debug"
_MINI_DEBUG_INFO_LIMIT = 1 << 28

DebugLink = tuple[str, int]  # a file's name and its CRC


def read_debug_link(elf: Elf) -> DebugLink | None:
    section = elf.section(b".gnu_debuglink")
    if section is None:
        return None
    cursor = Cursor(elf.content(section))
    name = os.path.basename(os.fsdecode(cursor.string()))
    cursor.take(-cursor.position % 4)
    return name, cursor.number(4)


def mini_debug_table(elf: Elf) -> SymbolTable | None:
    section = elf.section(b".gnu_debugdata")
    if section is None:
        return None
    import lzma

    unpacker = lzma.LZMADecompressor()
    content = unpacker.decompress(elf.content(section), _MINI_DEBUG_INFO_LIMIT)
    if not unpacker.eof:
        raise UnusableFile("has damaged MiniDebugInfo")
    return full_table(Elf(elf.path, content))


def find_debug_file(
    file: LibraryFile, build_id: str | None, link: DebugLink | None, refused: dict[str, str]
) -> Elf | None:
    """The first that provably belongs to the library. `refused` gets the others' faults."""
    for path, crc in _candidates(file, build_id, link):
        if path in refused or path in file.places(file.path) or not os.path.exists(path):
            continue
        try:
            if not os.path.getsize(path):
                continue  # This is how debuginfod remembers a miss.
            elf = Elf(path)
            has_symbols = elf.section_of_type(SHT_SYMTAB) or debug_section(elf, b"line")
            if has_symbols or not elf.sections:  # A stripped library may bear the name too.
                _verify(elf, build_id, crc)
                return elf
        except Exception as error:
            refused[path] = describe(error)
    return None


def read_alternate_link(elf: Elf) -> tuple[str, str] | None:
    """The path and build id of the file in which dwz has put what several libraries share."""
    if section := elf.section(b".gnu_debugaltlink"):
        path, _, build_id = elf.content(section).partition(b"\0")
        return os.fsdecode(path), build_id.hex()
    return None


def find_alternate(
    file: LibraryFile, holder: Elf, link: tuple[str, str], refused: dict[str, str]
) -> Elf | None:
    """`holder` has the link. A relative one counts from its true place, not from a link to it."""
    path, build_id = link
    homes = [os.path.dirname(holder.path), *file.places(os.path.dirname(file.path))]
    if os.path.islink(holder.path):
        homes.append(os.path.join(homes[0], os.path.dirname(os.readlink(holder.path))))
    paths = file.places(path) if os.path.isabs(path) else [f"{home}/{path}" for home in homes]
    elsewhere = (place for place, _ in _candidates(evolve(file, path=path), build_id, None))
    for place in filter(os.path.exists, chain(paths, elsewhere)):
        try:
            _verify(elf := Elf(place), build_id, None)
            return elf
        except Exception as error:
            refused[place] = describe(error)
    return None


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
    directories = chosen + file.places(_SYSTEM_DIRECTORY)
    if build_id:
        for directory in directories:
            yield f"{directory}/.build-id/{build_id[:2]}/{build_id[2:]}.debug", None
    if link:
        home = os.path.dirname(file.path)
        places = file.places(home) + file.places(f"{home}/.debug")
        for place in chosen + places + [directory + home for directory in directories]:
            yield f"{place}/{link[0]}", link[1]
    if build_id:
        yield f"{_debuginfod_cache()}/{build_id}/debuginfo", None
        # The unstripped library itself, or its debug file without a link to it.
        for directory in chosen:
            for suffix in (".debug", ""):
                yield f"{directory}/{os.path.basename(file.path)}{suffix}", None


def _debuginfod_cache() -> str:
    if chosen := os.environ.get("DEBUGINFOD_CACHE_PATH"):
        return chosen
    if os.path.isdir(older := os.path.expanduser("~/.debuginfod_client_cache")):
        return older
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return f"{caches}/debuginfod_client"
