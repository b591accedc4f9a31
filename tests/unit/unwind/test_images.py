"""Loading a library, and keeping what naming needs of it."""

import ctypes
import io
import re
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from helpers.compiling import compile_library
from helpers.machine import require
from helpers.unwinder import C_FILES, loaded_image, mapped_file
from hypothesis import given, settings
from hypothesis import strategies as st

from profcore.symbols import LibraryFile, Symbolizer


def subject(directory, *flags):
    return compile_library(directory / "subject.so", C_FILES / "subject.c", flags=("-g", *flags))


def keep(probe, directory, data, loaded=False):
    with open(directory / "kept", "wb") as file:
        assert probe.probe_keep(data, len(data), loaded, file.fileno())
    return parse((directory / "kept").read_bytes())


def parse(data):
    return ELFFile(io.BytesIO(data))


def symbols(elf, table=".dynsym"):
    return [
        (symbol.name, symbol["st_value"], symbol["st_size"], symbol["st_shndx"] == "SHN_UNDEF")
        for symbol in elf.get_section_by_name(table).iter_symbols()
    ]


def build_id(elf):
    notes = (note for section in elf.iter_sections("SHT_NOTE") for note in section.iter_notes())
    return next((note["n_desc"] for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"), "")


def function_ranges(elf):
    entries = elf.get_dwarf_info().EH_CFI_entries()
    return [(e["initial_location"], e["address_range"]) for e in entries if getattr(e, "cie", None)]


def live_memory(name):
    """A library as this process has it loaded, from its ELF header on."""
    pattern = rf"^(\w+)-(\w+) r.*{re.escape(name)}$"
    ranges = re.findall(pattern, Path("/proc/self/maps").read_text(), re.MULTILINE)
    memory = b""
    for start, end in ((int(start, 16), int(end, 16)) for start, end in ranges):
        memory = memory.ljust(start - int(ranges[0][0], 16), b"\0")
        memory += ctypes.string_at(start, end - start)
    return memory


@pytest.mark.parametrize("style", ["sha1", "0xabcdef", "none"])
def test_fingerprint_is_the_build_id_or_else_the_start_of_the_file(probe, tmp_path, style):
    data = subject(tmp_path, f"-Wl,--build-id={style}").read_bytes()
    out, address = ctypes.create_string_buffer(256), ctypes.c_uint64()
    expected = bytes.fromhex(build_id(parse(data)))
    with loaded_image(probe, data) as image:
        assert probe.probe_has_build_id(image) == bool(expected)
        size = probe.probe_fingerprint(image, ctypes.byref(address), out)
    assert out.raw[:size] == data[address.value :][:size] == (expected or data[:256])


@pytest.mark.parametrize("data", [b"", b"#!/bin/sh\n" * 50, b"\x7fELF\x01\x01\x01" + bytes(500)])
def test_other_files_are_refused(probe, data):
    assert probe.probe_load(data, len(data)) is None
    assert not probe.probe_keep(data, len(data), False, -1)


def test_kept_file_has_what_naming_needs_and_no_more(probe, tmp_path):
    data = subject(tmp_path).read_bytes()
    original, kept = parse(data), keep(probe, tmp_path, data)
    assert symbols(kept, ".symtab") == symbols(original, ".symtab")
    assert build_id(kept) == build_id(original)
    assert [s.header for s in kept.iter_segments()] == [s.header for s in original.iter_segments()]
    for name in (".dynsym", ".dynstr", ".plt", ".rela.plt", ".rela.dyn", ".eh_frame"):
        assert kept.get_section_by_name(name).data() == original.get_section_by_name(name).data()
    for name in (".text", ".debug_info"):
        assert kept.get_section_by_name(name)["sh_type"] == "SHT_NOBITS"


def test_keeping_on_a_full_disk_fails(probe):
    data = mapped_file(r"/libc\.so").read_bytes()
    with open("/dev/full", "wb") as full:
        assert not probe.probe_keep(data, len(data), False, full.fileno())


@pytest.mark.parametrize(
    "flag", ["-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv", "-fuse-ld=lld", "-fuse-ld=mold"]
)
def test_deleted_library_is_kept_from_memory(probe, tmp_path, flag):
    if flag.startswith("-fuse-ld="):
        require(f"ld.{flag.removeprefix('-fuse-ld=')}")
    path = subject(tmp_path, flag, "-Wl,--build-id")
    original = parse(path.read_bytes())
    ctypes.CDLL(str(path))
    path.unlink()
    kept = keep(probe, tmp_path, live_memory(f"{path.resolve()} (deleted)"), loaded=True)
    assert symbols(kept) == symbols(original)
    assert build_id(kept) == build_id(original) != ""
    assert function_ranges(kept) == function_ranges(original) != []


def test_c_library_is_kept_from_memory(probe, tmp_path):
    path = mapped_file(r"/libc\.so")
    kept = keep(probe, tmp_path, live_memory(str(path)), loaded=True)
    assert symbols(kept) == symbols(parse(path.read_bytes()))


def test_vdso_is_kept_whole(probe, tmp_path):
    memory = live_memory("[vdso]")
    original, kept = parse(memory), keep(probe, tmp_path, memory, loaded=True)
    assert any("clock_gettime" in name for name, *_ in symbols(kept))
    assert kept.get_section_by_name(".text").data() == original.get_section_by_name(".text").data()


def test_file_without_section_headers_keeps_its_dynamic_symbols(probe, tmp_path):
    data = subject(tmp_path).read_bytes()
    without = data[:40] + bytes(8) + data[48:60] + bytes(4) + data[64:]
    assert symbols(keep(probe, tmp_path, without)) == symbols(parse(data))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return subject(tmp_path_factory.mktemp("original"), "-s").read_bytes()


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.data())
def test_damage_to_one_functions_table_changes_no_other_rule(probe, original, data):
    elf = parse(original)
    table = elf.get_section_by_name(".eh_frame")["sh_offset"]
    entries = [e for e in elf.get_dwarf_info().EH_CFI_entries() if getattr(e, "cie", None)]
    victim = entries.pop(data.draw(st.integers(0, len(entries) - 1)))
    damaged = bytearray(original)
    for offset, byte in data.draw(
        st.lists(st.tuples(st.integers(4, victim["length"] + 3), st.integers(0, 255)), min_size=1)
    ):
        damaged[table + victim.offset + offset] = byte
    with loaded_image(probe, original) as good, loaded_image(probe, bytes(damaged)) as bad:
        for offset in range(victim["address_range"]):
            probe.probe_rule(bad, victim["initial_location"] + offset)
        for entry in entries:
            last = entry["initial_location"] + entry["address_range"] - 1
            assert bytes(probe.probe_rule(bad, last)) == bytes(probe.probe_rule(good, last))


@pytest.mark.parametrize("loaded", [False, True], ids=["from the file", "from memory"])
def test_kept_file_gives_names_once_the_original_is_gone(probe, tmp_path, loaded):
    path = subject(tmp_path, "-Wl,--build-id").resolve()
    data = path.read_bytes()
    ctypes.CDLL(str(path))
    kept = keep(probe, tmp_path, live_memory(str(path)) if loaded else data, loaded)
    path.unlink()
    library = Symbolizer().library(
        LibraryFile(str(path), build_id(kept), symbol_copy=str(tmp_path / "kept"))
    )
    starts = {name: address for name, address, *_ in symbols(parse(data), ".symtab")}
    assert library.function(starts["outer"] + 1).name == "outer"
    # Memory has no .symtab, but the unwind table still tells where the function starts.
    unnamed = f"subject.so+{starts['saves_registers']:#x}"
    found = library.function(starts["saves_registers"] + 1).name
    assert found == (unnamed if loaded else "saves_registers")
