import ctypes
import os

import attrs
import pytest
from helpers.binaries import build, codes, functions, load, mapped, section
from helpers.machine import tool
from helpers.places import lines
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from profcore.symbols import JitMap, LibraryFile
from profcore.symbols.processes import ProcessView

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)),
    suppress_health_check=list(HealthCheck),
)
patches = st.lists(
    st.tuples(
        st.floats(0, 1, exclude_max=True),
        st.binary(min_size=1, max_size=8) | st.sampled_from([b"\xff" * 8, b"\x80" * 24, bytes(8)]),
    ),
    min_size=1,
    max_size=6,
)
IN_OPEN = 0x20


def question(file, addresses):
    """Asks everything. Whatever the answers are, they have the promised form."""
    library = load(file)
    answers = {address: library.function(address) for address in addresses}
    assert all(function.name for function in answers.values())
    for address, (path, line) in lines(library, addresses).items():
        assert address in answers and path and line > 0
    assert isinstance(library.elf_address(0x1000, range(0x1000, 0x2000)), int | None)
    if not all(function.named for function in answers.values()):
        assert {"no-symbols", "library-changed"} & set(codes(library))
    return answers


@pytest.fixture(scope="module", params=["-gdwarf-5", "-gdwarf-4 -Wl,--no-eh-frame-hdr"])
def victim(request, tmp_path_factory):
    """Its bytes, the regions that naming reads, and addresses to ask about."""
    path = build(tmp_path_factory.mktemp("victim") / "libwork.so", *request.param.split())
    content = path.read_bytes()
    listing = tool("readelf", "-SW", path)
    read = ".symtab .strtab .shstrtab .dynsym .dynamic .rela.plt .plt .eh_frame .eh_frame_hdr"
    read += " .note.gnu.build-id .debug_line .debug_line_str .debug_info .debug_abbrev"
    regions = {name: section(path, name)[1:] for name in read.split() if f"{name} " in listing}
    table = int.from_bytes(content[0x28:0x30], "little")
    regions |= {"header": (0, 64), "segments": (64, 500), "sections": (table, len(content) - table)}
    first, last = section(path, ".init")[0], section(path, ".fini")[0]
    return content, regions, range(first, last, 13), functions(path)["hidden"].start


def patched(content, region, changes):
    content = bytearray(content)
    for place, patch in changes:
        start = region[0] + int(place * region[1])
        content[start : start + len(patch)] = patch
    return content


def trusted(path, content):
    path.write_bytes(content)
    return LibraryFile("/missing/libwork.so", None, symbol_copy=str(path))


@seeded
@given(data=st.data(), changes=patches)
def test_corruption_anywhere_never_raises(victim, tmp_path, data, changes):
    content, regions, addresses, _ = victim
    region = regions[data.draw(st.sampled_from(sorted(regions)))]
    question(trusted(tmp_path / "bad", patched(content, region, changes)), addresses)


@seeded
@given(changes=patches)
def test_corrupt_line_tables_never_cost_a_name(victim, tmp_path, changes):
    content, regions, addresses, hidden = victim
    file = trusted(tmp_path / "bad", patched(content, regions[".debug_line"], changes))
    assert question(file, [*addresses, hidden])[hidden].name == "hidden"


def test_a_truncated_library_gives_true_names_or_none(copy, where):
    file = mapped(copy)
    truth = {span.start + 1: name for name, span in where.items() if name in ("hidden", "exported")}
    named = 0
    for size in range(os.path.getsize(copy) - 1, -1, -os.path.getsize(copy) // 100):
        os.truncate(copy, size)
        for address, function in question(file, truth).items():
            assert not function.named or function.name == truth[address]
            named += function.named
    assert named


def test_a_truncated_library_is_called_truncated_not_stripped(copy, where):
    library = load(mapped(copy))
    os.truncate(copy, os.path.getsize(copy) - 100)
    assert not library.function(where["hidden"].start).named
    assert "is truncated" in library.problems[0].message


@pytest.mark.parametrize(
    "content", [b"", b"#!/bin/sh\n", b"\x7fELF\x01\x01" + bytes(99), b"\x7fELF\x02\x02" + bytes(99)]
)
def test_a_foreign_file_is_refused_with_its_cause(copy, content):
    library = load(mapped(copy))
    copy.write_bytes(content)
    assert library.function(0x1234).name == "libwork.so+0x1234"
    assert "is not a 64-bit little-endian ELF file" in library.problems[0].message


@pytest.mark.parametrize("path", ["", "/", "nul\0byte", "/missing/\udcff\n", "/" + "x" * 5000])
def test_an_impossible_path_costs_only_names(path):
    file = LibraryFile(path, "ab" * 20, symbol_copy=path, root=path)
    assert not question(file, [0x10])[0x10].named


def test_a_fifo_is_never_opened(copy, tmp_path):
    fifo = tmp_path / "tmp" / "perf-1.map"
    fifo.parent.mkdir()
    os.mkfifo(fifo)
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(fifo), IN_OPEN) >= 0
        library = load(attrs.evolve(mapped(copy), path=str(fifo), symbol_copy=str(fifo)))
        assert not library.function(0x10).named
        assert "is not a regular file" in library.problems[0].message
        assert JitMap.load(ProcessView(1, str(tmp_path))).name(0x10) is None
        assert events.read(4096) is None
