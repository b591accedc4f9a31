import ctypes
import os
import shutil

import attrs
import pytest
from helpers.binaries import build, codes, functions, load, mapped, mapping, names, stripped
from helpers.places import lines

from profcore.symbols import LibraryFile, Symbolizer


def delete(path, other):
    os.unlink(path)


def rename_over(path, other):
    os.replace(shutil.copy(other, f"{path}.new"), path)


def overwrite(path, other):
    shutil.copy(other, path)


def truncate(path, other):
    os.truncate(path, 4096)


@pytest.mark.parametrize("asked_before", [False, True])
@pytest.mark.parametrize("change", [delete, rename_over, overwrite, truncate])
def test_the_kept_copy_names_a_library_that_changed(copy, other, where, keep, change, asked_before):
    library = load(mapped(copy, symbol_copy=keep(copy, f"{copy}.kept")))
    if asked_before:
        assert library.elf_address(0, range(4096)) == 0
    change(copy, other)
    assert names(library, where["hidden"]) == {"hidden"}
    assert lines(library, where["hidden"]) == {}
    assert library.problems == []


@pytest.mark.parametrize("asked_before", [False, True])
@pytest.mark.parametrize("change", [delete, rename_over, overwrite])
def test_without_a_copy_only_offsets_are_left(copy, other, where, change, asked_before):
    library = load(mapped(copy, symbol_copy=f"{copy}.missing"))
    if asked_before:
        assert library.elf_address(0, range(4096)) == 0
    change(copy, other)
    address = where["exported"].start + 1
    assert library.function(address).name == f"libwork.so+{address:#x}"
    assert lines(library, [address]) == {}
    (problem,) = library.problems
    assert problem.code == "library-changed"
    assert str(copy) in problem.message


def test_a_library_deleted_before_its_first_sample_keeps_its_exports(copy, where, keep):
    file = mapped(copy)
    ctypes.CDLL(str(copy))
    os.unlink(copy)
    kept = keep(mapping(str(copy))[0], f"{copy}.kept")
    library = load(attrs.evolve(file, symbol_copy=kept))
    assert names(library, where["exported"]) == {"exported"}
    assert library.problems == []
    assert names(library, where["hidden"]) == {f"libwork.so+{where['hidden'].start:#x}"}
    assert codes(library) == ["library-changed"]


def test_a_stripped_library_that_was_kept_is_blamed_for_being_stripped(full, where, keep, tmp_path):
    path = stripped(full, tmp_path / "libwork.so")
    library = load(mapped(path, symbol_copy=keep(path, tmp_path / "kept")))
    path.unlink()
    assert names(library, where["hidden"]) == {f"libwork.so+{where['hidden'].start:#x}"}
    assert codes(library) == ["no-symbols"]


def test_the_same_build_installed_again_is_still_the_library(copy, full, where):
    file = mapped(copy)
    rename_over(copy, full)
    assert names(load(file), where["hidden"]) == {"hidden"}


def test_without_a_build_id_only_the_untouched_file_is_trusted(tmp_path):
    path = build(tmp_path / "libwork.so", "-Wl,--build-id=none")
    file, address = mapped(path), functions(path)["hidden"].start
    assert file.build_id is None
    assert load(file).function(address).name == "hidden"
    assert not load(LibraryFile(str(path), None)).function(address).named
    os.utime(path, ns=(1, 1))
    assert not load(file).function(address).named


def test_a_short_build_id_matches_when_perf_has_padded_it(tmp_path):
    path = build(tmp_path / "libwork.so", "-Wl,--build-id=0x0123456789abcdef")
    library = load(LibraryFile(str(path), "0123456789abcdef".ljust(40, "0")))
    assert names(library, functions(path)["hidden"]) == {"hidden"}


def test_processes_share_one_library_and_any_of_their_copies_serves(copy, other, where, keep):
    symbolizer = Symbolizer()
    first, second = (
        mapped(copy, symbol_copy=f"{copy}.1"),
        mapped(copy, symbol_copy=keep(copy, f"{copy}.2")),
    )
    rename_over(copy, other)
    library = symbolizer.library(first)
    assert not library.function(where["hidden"].start).named
    assert symbolizer.library(second) is symbolizer.library(first)
    library = symbolizer.library(first)
    assert names(library, where["hidden"]) == {"hidden"}
    assert library.problems == []
    assert names(symbolizer.library(mapped(copy)), where["hidden"]) == {"impostor"}


def test_no_descriptor_stays_open(full, where):
    file = mapped(full)
    before = os.listdir("/proc/self/fd")
    library = load(file)
    assert library.function(where["hidden"].start).named
    assert lines(library, where["hidden"])
    assert os.listdir("/proc/self/fd") == before
