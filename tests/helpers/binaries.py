"""Builds real ELF files, and asks binutils what is in them."""

import re
from pathlib import Path

from helpers.machine import tool
from helpers.paths import PROGRAMS
from profcore.symbols import LibraryFile, Symbolizer

WORK = PROGRAMS / "work.c"


def build(output, *flags, source=WORK, compiler="gcc", kind=("-shared", "-fPIC"), **options):
    tool(compiler, "-O2", "-Wl,--build-id", *kind, source, "-o", output, *flags, **options)
    return Path(output)


def ballast(path, mebibytes):
    """Assembly whose symbols take that much room."""
    names = (f"b{number}".ljust(1 << 14, "x") for number in range(mebibytes << 6))
    lines = ['.section .note.GNU-stack,"",%progbits', ".data", *(f"{n}: .byte 0" for n in names)]
    path.write_text("\n".join(lines) + "\n")
    return path


def stripped(path, output, *flags):
    tool("objcopy", "--strip-all", *flags, path, output)
    return Path(output)


def functions(path):
    """The range of addresses of each function, by its symbol."""
    rows = re.findall(r": (\w+) +(\w+) FUNC .* \d+ (\S+)$", tool("readelf", "-sW", path), re.M)
    return {
        name: range(int(start, 16), int(start, 16) + int(size, 0)) for start, size, name in rows
    }


def section(path, name):
    """A section's address, offset and size."""
    pattern = rf"\] {re.escape(name)} +\S+ +(\w+) (\w+) (\w+)"
    return [int(n, 16) for n in re.search(pattern, tool("readelf", "-SW", path)).groups()]


def mapped(path, **fields):
    """The file as the recorder would describe it now."""
    found = re.search(r"Build ID: (\w+)", tool("readelf", "-n", path))
    status = Path(path).stat()
    identity = status.st_ino, status.st_size, status.st_mtime_ns
    return LibraryFile(str(path), found and found[1], identity, **fields)


def load(file):
    return Symbolizer().library(file if isinstance(file, LibraryFile) else mapped(file))


def names(library, addresses):
    return {library.function(address).name for address in addresses}


def codes(library):
    return [problem.code for problem in library.problems]


def mapping(name):
    """The start and the path of this process's first mapping whose path holds `name`."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    fields = next(line for line in lines if name in line).split()
    return int(fields[0].split("-")[0], 16), fields[-1]
