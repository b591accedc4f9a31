import os
import random
from itertools import pairwise

import pytest
from elftools.elf.elffile import ELFFile
from helpers.binaries import WORK, build, codes, functions, load, section
from helpers.machine import require, tool
from helpers.paths import NATIVE
from helpers.places import lines


def lines_by_pyelftools(path):
    expected = {}
    with open(path, "rb") as stream:
        dwarf = ELFFile(stream).get_dwarf_info()
        for unit in dwarf.iter_CUs():
            program = dwarf.line_program_for_CU(unit)
            rows = [entry.state for entry in program.get_entries() if entry.state]
            for row, after in pairwise(rows):
                if row.line and not row.end_sequence:
                    entry = program["file_entry"][row.file - (program["version"] < 5)]
                    place = os.path.basename(entry.name.decode()), row.line
                    expected.update(dict.fromkeys(range(row.address, after.address), place))
    return expected


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", "-gdwarf-2"),
        ("gcc", "-gdwarf-4 -ffunction-sections"),
        ("gcc", "-gdwarf-5"),
        ("gcc", "-g -flto -fvisibility=default"),
        ("clang", "-gdwarf-4"),
        ("clang", "-gdwarf-5 -gdwarf64 -ffunction-sections"),
        ("aarch64-linux-gnu-gcc", "-g"),
    ],
)
def test_every_address_has_the_line_that_pyelftools_gives_it(tmp_path, compiler, flags):
    more = NATIVE / "elf/file.c", "-D_GNU_SOURCE", f"-I{NATIVE}"
    path = build(tmp_path / "libwork.so", *more, *flags.split(), compiler=compiler)
    start, _, size = section(path, ".text")
    addresses = list(range(start - 64, start + size + 64))
    random.Random(0).shuffle(addresses)
    library = load(path)
    found = lines(library, addresses)
    assert len(found) > size / 2
    assert all(os.path.isfile(file) for file in {file for file, _ in found.values()})
    code = {address for function in functions(path).values() for address in function}
    expected = lines_by_pyelftools(path)
    places = {address: (os.path.basename(file), line) for address, (file, line) in found.items()}
    assert places.items() <= expected.items()
    assert expected.keys() & code <= places.keys(), "only the padding between functions has none"
    assert "debug-file-mismatch" not in codes(library)


@pytest.mark.parametrize("version", [3, 4, 5])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_relative_source_is_placed_where_the_compiler_ran(tmp_path, compiler, version):
    path = build(
        tmp_path / "libwork.so",
        f"-gdwarf-{version}",
        "-gz",
        source="programs/work.c",
        compiler=compiler,
        cwd=WORK.parent.parent,
    )
    hot = next(n for n, text in enumerate(WORK.read_text().splitlines(), 1) if "hot line" in text)
    assert (str(WORK), hot) in lines(load(path), functions(path)["hidden"]).values()


def with_discarded_code(folder, *flags):
    source = folder / "dead.c"
    body = "sink += sink;\n" * 1000
    source.write_text(
        "volatile int sink; int live(void) { return sink; }\n"
        f'__attribute__((visibility("hidden"))) void dead(void) {{\n{body}}}'
    )
    flags += "-ffunction-sections", "-Wl,--gc-sections"
    return build(folder / "dead.so", *flags, source=source), source


@pytest.mark.parametrize("debug", ["-g", "-g -gz"])
@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_lines_of_discarded_code_are_not_given_to_live_code(tmp_path, linker, debug):
    require(f"ld.{linker}")
    path, source = with_discarded_code(tmp_path, *debug.split(), f"-fuse-ld={linker}")
    found = lines(load(path), range(0x12000))
    assert found == dict.fromkeys(functions(path)["live"], (str(source), 1))


@pytest.mark.parametrize("compression", ["zlib", "zlib-gnu", "zstd"])
def test_nor_are_they_from_compressed_tables(tmp_path, compression):
    path, source = with_discarded_code(tmp_path, "-g")
    tool("objcopy", f"--compress-debug-sections={compression}", path)
    found = lines(load(path), range(0x12000))
    assert found == dict.fromkeys(functions(path)["live"], (str(source), 1))


def test_a_damaged_unit_costs_the_lines_of_its_file_but_no_name(tmp_path):
    path = build(tmp_path / "libwork.so", "-g")
    content = bytearray(path.read_bytes())
    content[section(path, ".debug_line")[1] + 4] = 99  # the first unit's version
    path.write_bytes(content)
    library, where = load(path), functions(path)
    assert lines(library, where["hidden"]) == {}
    assert library.function(where["hidden"].start).name == "hidden"
    assert codes(library) == ["debug-file-mismatch"]


@pytest.mark.parametrize("compression", ["zlib", "zlib-gnu", "zstd"])
def test_damaged_compression_costs_the_lines_but_not_the_names(full, where, tmp_path, compression):
    path = tmp_path / "libwork.so"
    tool("objcopy", f"--compress-debug-sections={compression}", full, path)
    _, offset, size = section(path, ".zdebug_line" if "gnu" in compression else ".debug_line")
    content = bytearray(path.read_bytes())
    content[offset + 24 : offset + size] = bytes(size - 24)
    path.write_bytes(content)
    library = load(path)
    assert lines(library, where["hidden"]) == {}
    assert library.function(where["hidden"].start).name == "hidden"
    assert codes(library) == ["debug-file-mismatch"]
