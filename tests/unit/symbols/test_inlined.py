import os
import random
import shutil
import time
from pathlib import Path

import pytest
from helpers.binaries import codes, functions, load, mapped, section, stripped
from helpers.machine import tool
from helpers.paths import PROGRAMS
from helpers.places import build_stages, frames, frames_by_llvm

from profcore.model.values import OR
from profcore.symbols import Symbolizer, addr2line, debug_info, symcache


@pytest.fixture
def in_reader():
    """Loads a library as the reader does, and checks that no child is left."""
    symbolizer = Symbolizer(may_fork=True)
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    before = children.read_text(), os.listdir("/proc/self/fd")
    yield lambda path: symbolizer.library(mapped(path))
    symbolizer.trim()
    assert (children.read_text(), os.listdir("/proc/self/fd")) == before


@pytest.fixture
def without_symbolic(monkeypatch):
    monkeypatch.setattr(symcache, "is_available", lambda: False)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, paths = tmp_path_factory.mktemp("stages"), {}

    def built(command):
        if command not in paths:
            paths[command] = folder / f"{len(paths)}.so"
            build_stages(paths[command], *command.split(), folder=Path(), cwd=PROGRAMS)
        return paths[command]

    return built


def assert_as_llvm(library, reference):
    code = sorted({address for each in functions(reference).values() for address in each})
    addresses = random.Random(0).sample(code, min(len(code), 1500))
    # Of functions that rustc has folded, LLVM names one.
    addresses = [a for a in addresses if OR not in library.function(a).name]
    found = [frames(library, address) for address in addresses]
    assert found == frames_by_llvm(reference, addresses)
    assert sum(len(each) > 1 for each in found) > len(found) / 3
    assert "debug-file-mismatch" not in codes(library)


def names_in_run(library, path):
    return {call.name for address in functions(path)["run"] for call in library.calls(address)}


@pytest.mark.parametrize(
    "command", ["g++ -gdwarf-5", "g++ -gdwarf-4", "g++ -flto", "clang++ -gdwarf-5", "rustc"]
)
def test_frames_are_those_of_llvm(built, in_reader, command):
    assert_as_llvm(in_reader(built(command)), built(command))


def test_a_program_reads_them_without_a_child(built, monkeypatch):
    monkeypatch.delattr(os, "fork")
    monkeypatch.delattr(addr2line.Addr2line, "places")
    assert "store" in names_in_run(load(path := built("g++ -gdwarf-5")), path)


@pytest.mark.parametrize("compression", ["none", "zlib", "zstd"])
def test_addr2line_stands_in_for_symbolic(
    built, in_reader, without_symbolic, tmp_path, compression
):
    path, copy = built("g++ -gdwarf-4"), tmp_path / "copy.so"
    tool("objcopy", f"--compress-debug-sections={compression}", path, copy)
    assert_as_llvm(in_reader(copy), path)


def test_what_addr2line_would_misread_is_left_out(built, in_reader, without_symbolic):
    library = in_reader(path := built("clang++ -gdwarf-5"))
    assert names_in_run(library, path) == {"run"}
    assert "Build with -gdwarf-4" in library.problems[0].message


def test_lines_are_found_where_dwarf_has_no_function(built, in_reader, tmp_path):
    build_stages(path := tmp_path / "split.so", "g++", "-gsplit-dwarf", "-gdwarf-4", cwd=tmp_path)
    (call,) = in_reader(path).calls(functions(path)["run"].start)
    assert (call.name, call.file) == ("run", str(PROGRAMS / "stages.cc"))


def shared_by_dwz(path, folder, *flags):
    copies = [shutil.copy(path, folder / name) for name in ("one.so", "two.so")]
    tool("dwz", "-m", folder / "shared.debug", *flags, *copies)
    return copies[0]


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("place", ["absolute", "relative", "store"])
def test_the_alternate_file_of_dwz_is_followed(
    built, in_reader, tmp_path, monkeypatch, version, place
):
    path = built(f"g++ -gdwarf-{version}")
    flags = {"absolute": [], "relative": ["-r"], "store": ["-M", "/missing/shared.debug"]}[place]
    if place == "store":
        monkeypatch.setenv("PROFCORE_DEBUG_DIRS", str(tmp_path))
    assert_as_llvm(in_reader(shared_by_dwz(path, tmp_path, *flags)), path)


@pytest.mark.parametrize("fault", ["missing", "another build"])
def test_without_its_alternate_file_no_frame_is_nameless(built, in_reader, tmp_path, fault):
    copy = shared_by_dwz(path := built("g++ -gdwarf-5"), tmp_path)
    (tmp_path / "shared.debug").unlink()
    if fault != "missing":
        shutil.copy(built("g++ -gdwarf-4"), tmp_path / "shared.debug")
    library = in_reader(copy)
    assert names_in_run(library, path) == {"run"}
    assert codes(library) == ["debug-file-mismatch"]
    assert "shared.debug" in library.problems[0].message


@pytest.mark.parametrize("has_symbolic", [True, False])
def test_a_library_is_read_through_a_descriptor(built, in_reader, tmp_path, request, has_symbolic):
    if not has_symbolic:
        request.getfixturevalue("without_symbolic")
    copy = shutil.copy(path := built("g++ -gdwarf-4"), tmp_path / "gone.so")
    library = in_reader(copy)
    with open(copy, "rb") as held:
        os.unlink(copy)
        library.copies.set_descriptors([f"/proc/self/fd/{held.fileno()}"])
        assert "store" in names_in_run(library, path)


def test_a_damaged_debug_file_costs_only_its_own_names(built, in_reader, tmp_path, monkeypatch):
    monkeypatch.setenv("PROFCORE_DEBUG_DIRS", str(tmp_path))
    path = built("g++ -gdwarf-5")
    content, (_, offset, size) = bytearray(path.read_bytes()), section(path, ".debug_abbrev")
    content[offset : offset + size] = b"\xff" * size
    (tmp_path / "bare.so.debug").write_bytes(content)
    library = in_reader(stripped(path, tmp_path / "bare.so"))
    assert names_in_run(library, path) == {"run"}
    assert "bare.so.debug is damaged" in library.problems[0].message
    assert "store" in names_in_run(in_reader(path), path)


@pytest.mark.parametrize(
    ("accident", "message"),
    [(lambda _: os.kill(os.getpid(), 9), "damaged"), (lambda _: time.sleep(60), "took over")],
)
def test_a_conversion_that_dies_or_hangs_costs_only_lines(
    built, in_reader, monkeypatch, accident, message
):
    monkeypatch.setattr(symcache, "_converted", accident)
    monkeypatch.setattr(symcache, "TIME_LIMIT", 0.3 if message == "took over" else 60)
    library = in_reader(path := built("g++ -gdwarf-5"))
    assert names_in_run(library, path) == {"run"}
    assert message in library.problems[0].message


def test_an_addr2line_that_hangs_is_ended(
    built, in_reader, without_symbolic, monkeypatch, tmp_path
):
    library = in_reader(path := built("g++ -gdwarf-5"))
    (tmp_path / "addr2line").write_text(f"#!/bin/sh\nexec {shutil.which('sleep')} 60\n")
    (tmp_path / "addr2line").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(addr2line, "TIME_LIMIT", 0.2)
    assert names_in_run(library, path) == {"run"}
    assert "took over" in library.problems[0].message


def test_dwarf_that_is_too_large_is_not_read(built, in_reader, monkeypatch):
    monkeypatch.setattr(debug_info, "_MOST_BYTES", 1000)
    library = in_reader(path := built("g++ -gdwarf-5"))
    assert names_in_run(library, path) == {"run"}
    assert "-g1" in library.problems[0].message


@pytest.mark.parametrize("state", ["whole", "cut short", "another user's"])
def test_a_stored_conversion_is_used_only_if_it_is_sound(built, monkeypatch, tmp_path, state):
    monkeypatch.setenv("PROFCORE_SYMBOL_CACHE", str(tmp_path / "new" / "cache"))
    path = built("rustc")

    def names():
        return names_in_run(Symbolizer(may_fork=True).library(mapped(path)), path)

    expected = names()
    (stored,) = (tmp_path / "new" / "cache").iterdir()
    if state == "cut short":
        os.truncate(stored, stored.stat().st_size - 100)
    elif state == "another user's":
        monkeypatch.setattr(os, "geteuid", lambda: stored.stat().st_uid + 1)
    first = stored.stat().st_ino
    assert names() == expected != {"run"}
    assert (stored.stat().st_ino == first) == (state == "whole")


def test_converted_dwarf_is_dropped_only_once_it_is_out_of_use(built, monkeypatch):
    monkeypatch.setattr("profcore.symbols.symbolizer._MOST_DWARF_BYTES", 0)
    symbolizer, path = Symbolizer(), built("g++ -gdwarf-5")
    names_in_run(library := symbolizer.library(mapped(path)), path)
    symbolizer.trim()
    assert library.dwarf_size()
    monkeypatch.setattr("profcore.symbols.library._DWARF_IN_USE_SECONDS", -1)
    symbolizer.trim()
    assert not library.dwarf_size()
    assert any(len(library.calls(address)) > 1 for address in functions(path)["order"])
