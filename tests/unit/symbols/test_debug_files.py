import lzma
import os
import shutil

import attrs
import pytest
from helpers.binaries import build, codes, functions, load, mapped, names, stripped
from helpers.machine import tool
from helpers.places import lines


def split(full, output, *flags):
    output.parent.mkdir(parents=True, exist_ok=True)
    tool("objcopy", "--only-keep-debug", *flags, full, output)
    return output


def by_build_id(library):
    build_id = mapped(library).build_id
    return f".build-id/{build_id[:2]}/{build_id[2:]}.debug"


def assert_fully_named(library, where):
    assert names(library, where["hidden"]) == {"hidden"}
    assert len(lines(library, where["hidden"])) == len(where["hidden"])
    assert library.problems == []


@pytest.fixture
def bare(full, tmp_path, monkeypatch):
    monkeypatch.setenv("PROFCORE_DEBUG_DIRS", f"{tmp_path}/none::{tmp_path}/store")
    return stripped(full, tmp_path / "libwork.so")


@pytest.mark.parametrize("compression", ["none", "zlib", "zlib-gnu", "zstd"])
def test_a_debug_file_is_found_by_build_id(full, bare, where, tmp_path, compression):
    flag = f"--compress-debug-sections={compression}"
    split(full, tmp_path / "store" / by_build_id(bare), flag)
    assert_fully_named(load(bare), where)


@pytest.mark.parametrize("name", ["libwork.so", "libwork.so.debug"])
def test_an_unstripped_copy_in_a_debug_directory_serves(full, bare, where, tmp_path, name):
    for directory, source in (("none", bare), ("store", full)):
        (tmp_path / directory).mkdir()
        shutil.copy(source, tmp_path / directory / name)
    assert_fully_named(load(bare), where)


def test_the_system_directory_is_searched_under_the_root_of_the_process(
    full, bare, where, tmp_path
):
    split(full, tmp_path / "root/usr/lib/debug" / by_build_id(bare))
    assert_fully_named(load(mapped(bare, root=str(tmp_path / "root"))), where)


def test_a_debug_file_names_a_library_that_is_gone(full, bare, where, tmp_path):
    split(full, tmp_path / "store" / by_build_id(bare))
    file = mapped(bare)
    bare.unlink()
    assert_fully_named(load(file), where)


@pytest.mark.parametrize(
    ("variable", "inner"),
    [
        ("DEBUGINFOD_CACHE_PATH", ""),
        ("XDG_CACHE_HOME", "debuginfod_client"),
        ("HOME", ".cache/debuginfod_client"),
        ("HOME", ".debuginfod_client_cache"),
    ],
)
def test_the_debuginfod_cache_is_read(full, bare, where, tmp_path, monkeypatch, variable, inner):
    monkeypatch.delenv("DEBUGINFOD_CACHE_PATH")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, str(tmp_path / "cache"))
    entry = split(full, tmp_path / "cache" / inner / mapped(bare).build_id / "debuginfo")
    assert_fully_named(load(bare), where)
    entry.write_bytes(b"")
    library = load(bare)
    assert not library.function(where["hidden"].start).named
    assert codes(library) == ["no-symbols"]


@pytest.mark.parametrize("place", ["", ".debug", "store", "store/{home}"])
def test_a_debug_link_is_followed_and_its_checksum_is_checked(bare, tmp_path, place):
    full = build(tmp_path / "full", "-g", "-Wl,--build-id=none")
    where = functions(full)
    debug = split(full, tmp_path / place.format(home=tmp_path) / "work.dbg")
    file = mapped(stripped(full, bare, f"--add-gnu-debuglink={debug}"))
    assert_fully_named(load(file), where)

    debug.write_bytes(debug.read_bytes().replace(b"hidden", b"forged"))
    library = load(file)
    assert not library.function(where["hidden"].start).named
    assert lines(library, where["hidden"]) == {}
    assert codes(library) == ["debug-file-mismatch", "no-symbols"]
    assert "checksum" in library.problems[0].message


def test_the_kept_copy_holds_the_debug_link(full, bare, where, keep, tmp_path):
    stripped(full, bare, f"--add-gnu-debuglink={split(full, tmp_path / 'work.dbg')}")
    file = attrs.evolve(mapped(bare), symbol_copy=keep(bare, tmp_path / "kept"))
    bare.unlink()
    assert_fully_named(load(file), where)


@pytest.mark.parametrize("fault", ["another build", "truncated", "not a 64-bit"])
def test_a_wrong_debug_file_gives_no_name(full, other, bare, where, tmp_path, fault):
    debug = split(
        other if fault == "another build" else full, tmp_path / "store" / by_build_id(bare)
    )
    if fault == "truncated":
        os.truncate(debug, debug.stat().st_size // 2)
    elif fault == "not a 64-bit":
        debug.write_text("<html>404</html>")
    library = load(bare)
    assert names(library, where["exported"]) == {"exported"}
    assert library.problems == [], "it was not needed yet, so it was not looked for"
    assert not library.function(where["hidden"].start).named
    assert lines(library, where["hidden"]) == {}
    assert codes(library) == ["debug-file-mismatch", "no-symbols"]
    assert str(debug) in library.problems[0].message
    assert fault in library.problems[0].message


def test_a_stale_debug_file_does_not_hide_a_good_one(full, other, bare, where, tmp_path):
    split(other, tmp_path / "none" / by_build_id(bare))
    split(full, tmp_path / "store" / by_build_id(bare))
    assert_fully_named(load(bare), where)


@pytest.mark.parametrize("whole", [True, False])
def test_mini_debug_info_adds_to_the_exports(full, bare, where, tmp_path, whole):
    mini = stripped(split(full, tmp_path / "debug"), tmp_path / "mini", "--keep-symbol=hidden")
    packed = lzma.compress(mini.read_bytes())
    mini.write_bytes(packed if whole else packed[:-40])
    library = load(stripped(full, bare, f"--add-section=.gnu_debugdata={mini}"))
    assert names(library, where["exported"]) == {"exported"}
    assert (names(library, where["hidden"]) == {"hidden"}) == whole
    assert ["MiniDebugInfo" in p.message for p in library.problems] == ([] if whole else [True])
