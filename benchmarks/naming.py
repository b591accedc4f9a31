"""What naming native code costs: python benchmarks/naming.py

It names random addresses in every library of a process that has loaded NumPy and SciPy, and
decodes source lines beside pyelftools. Times are CPU seconds.
"""

import importlib
import importlib.util
import os
import random
import time
from contextlib import contextmanager

ADDRESSES_PER_LIBRARY = 50


@contextmanager
def timed(label):
    start = time.thread_time()
    yield
    print(f"{time.thread_time() - start:7.3f} s  {label}")


def loaded_libraries():
    with open("/proc/self/maps") as maps:
        rows = [line.split(maxsplit=5) for line in maps]
    return sorted({row[5].strip() for row in rows if "x" in row[1] and "/" in row[-1]})


def decode_with_pyelftools(path, addresses):
    from elftools.elf.elffile import ELFFile

    with open(path, "rb") as stream:
        dwarf = ELFFile(stream).get_dwarf_info()
        if ranges := dwarf.get_aranges():
            for unit in {ranges.cu_offset_at_addr(address) for address in addresses} - {None}:
                dwarf.line_program_for_CU(dwarf.get_CU_at(unit)).get_entries()


def main():
    for package in ("numpy", "scipy"):
        if importlib.util.find_spec(package):
            importlib.import_module(f"{package}.linalg")
    importlib.import_module("attrs")
    with timed("import, with attrs loaded already"):
        from profcore.symbols import LibraryFile, Symbolizer
    from profcore.symbols.elf import Elf

    chance = random.Random(0)
    samples = {}
    for path in loaded_libraries():
        elf = Elf(path)
        text = elf.section(b".text")
        code = range(text.address, text.address + text.size)
        file = LibraryFile(path, elf.build_id, elf.identity)
        samples[file] = chance.choices(code, k=ADDRESSES_PER_LIBRARY)

    symbolizer = Symbolizer()
    with timed(f"names for {ADDRESSES_PER_LIBRARY} addresses in each of {len(samples)} libraries"):
        for file, addresses in samples.items():
            for address in addresses:
                symbolizer.library(file).function(address)

    for file, addresses in samples.items():
        name = os.path.basename(file.path)
        if name.startswith(("libc.so", "libpython", "python")):
            library = symbolizer.library(file)
            with timed(f"lines for {len(addresses)} addresses in {name}"):
                found = library.lines(addresses)
            if found:
                with timed("    the same units by pyelftools"):
                    decode_with_pyelftools((library._debug_file or file).path, addresses)


if __name__ == "__main__":
    main()
