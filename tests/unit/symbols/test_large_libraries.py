"""A large library's names stay in its file, and what was parsed of all libraries is bounded."""

import os
import shutil
import tracemalloc

import attrs
import pytest
from helpers.binaries import ballast, build, codes, functions, load, mapped, names
from helpers.places import lines

from profcore.symbols import Symbolizer


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """Two, with other names at the same addresses."""
    folder = tmp_path_factory.mktemp("large")
    source = ballast(folder / "ballast.s", 3)
    renames = "-Dhidden(x)=impostor(x)", "-Dexported=stranger"
    return build(folder / "one.so", source), build(folder / "other.so", source, *renames)


@pytest.fixture
def large(builds, tmp_path):
    return shutil.copy(builds[0], tmp_path / "libwork.so")


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_only_the_names_that_are_asked_for_are_read(large):
    symbols, where = load(large), functions(large)
    assert names(symbols, where["hidden"]) == {"hidden"}
    assert symbols.parsed_size() < 200_000


def test_one_that_is_overwritten_after_a_first_name_gives_no_wrong_one(large, builds):
    symbols, where = load(large), functions(large)
    assert symbols.function(where["exported"].start).name == "exported"
    shutil.copy(builds[1], large)
    assert not symbols.function(where["hidden"].start).named
    assert codes(symbols) == ["library-changed"]


def test_one_that_is_deleted_after_a_first_name_is_named_from_its_copy(large, keep):
    where = functions(large)
    symbols = load(mapped(large, symbol_copy=keep(large, f"{large}.kept")))
    assert symbols.function(where["exported"].start).name == "exported"
    os.unlink(large)
    assert names(symbols, where["hidden"]) == {"hidden"}
    assert symbols.problems == []


def test_memory_stays_bounded_however_many_libraries_are_named(full, where, monkeypatch, tmp_path):
    monkeypatch.setattr("profcore.symbols.symbolizer._MOST_LIBRARIES", 40)
    monkeypatch.setattr("profcore.symbols.symbolizer._MOST_BYTES", 50_000)
    file, symbolizer = mapped(full), Symbolizer()

    def name(count):
        for number in range(count):
            each = attrs.evolve(file, path=f"/gone/{count}-{number}.so", symbol_copy=str(full))
            assert symbolizer.library(each).function(where["hidden"].start).name == "hidden"
            assert lines(symbolizer.library(each), [where["hidden"].start])
            symbolizer.trim()

    name(1)
    few, many = peak_of(lambda: name(50)), peak_of(lambda: name(250))
    assert many < 2 * few


def test_a_library_that_gave_up_its_tables_still_explains_and_names(full, where, monkeypatch):
    monkeypatch.setattr("profcore.symbols.symbolizer._MOST_BYTES", 0)
    symbolizer, file = Symbolizer(), mapped(full)
    assert not symbolizer.library(file).function(1 << 40).named
    symbolizer.trim()
    assert symbolizer.library(file).parsed_size() == 0
    assert codes(symbolizer.library(file)) == ["no-symbols"]
    assert names(symbolizer.library(file), where["hidden"]) == {"hidden"}
