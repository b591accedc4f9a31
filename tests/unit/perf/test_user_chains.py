"""perf's chains of frame records on aarch64, where a leaf's caller may be in x30 alone."""

import pytest
from elftools.elf.elffile import ELFFile
from helpers.compiling import compile_library

from profcore.analyze.perf.unwinding import Code
from profcore.analyze.perf.user_chains import UserChains
from profcore.reader.unwinder import NativeUnwinder
from profcore.symbols import LibraryFile

RECORD = "stp x29, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset 29, -16; .cfi_offset 30, -8"
SOURCE = f"""
leaf: .cfi_startproc; nop; in_leaf: ret; .cfi_endproc
inner: .cfi_startproc; {RECORD}; in_prologue: mov x29, sp; in_body: bl leaf; in_inner: nop; ret
    .cfi_endproc
outer: .cfi_startproc; {RECORD}; mov x29, sp; bl inner; in_outer: ret; .cfi_endproc
libffi: .cfi_startproc; stp x29, x30, [x1]; mov x29, x1; .cfi_def_cfa 29, 0; .cfi_offset 29, 0
    .cfi_offset 30, 8; blr x0; in_libffi: ret; .cfi_endproc
root: .cfi_startproc; .cfi_undefined 30; bl outer; in_root: nop; .cfi_endproc
"""
BUILD_ID, START, SIZE = "ab" * 20, 1 << 30, 1 << 12


@pytest.fixture(scope="module")
def trusted(tmp_path_factory):
    source = tmp_path_factory.mktemp("chains") / "code.s"
    source.write_text(SOURCE)
    flags = ["-nostdlib", f"-Wl,--build-id=0x{BUILD_ID}"]
    path = source.with_suffix(".so")
    compile_library(path, source, flags=flags, compiler="aarch64-linux-gnu-gcc")
    with open(path, "rb") as file:
        symbols = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        labels = {symbol.name: START + symbol["st_value"] for symbol in symbols}
    places = {at - back: name for name, at in labels.items() if "in_" in name for back in (0, 1)}
    space = NativeUnwinder()([Code(START, START + SIZE, 0, LibraryFile(str(path), BUILD_ID))])
    chains = UserChains(lambda address: 0 if 0 <= address - START < SIZE else None, space)

    def check(chain, link):
        entries = chains.trusted(tuple(labels[name] for name in chain.split()), labels.get(link, 0))
        return " ".join(places[entry] if isinstance(entry, int) else "gap" for entry in entries)

    return check


@pytest.mark.parametrize(
    ("chain", "link", "expected"),
    [
        ("in_leaf in_outer in_root", "in_inner", "in_leaf in_inner in_outer in_root"),
        ("in_leaf in_outer in_root", "in_outer", "in_leaf in_outer in_outer in_root"),
        ("in_leaf in_outer in_root", "in_libffi", "in_leaf in_libffi in_outer in_root"),
        ("in_prologue in_root", "in_outer", "in_prologue in_outer in_root"),
    ],
    ids=["leaf", "one call site twice", "libffi", "prologue"],
)
def test_the_link_register_gives_the_skipped_caller(trusted, chain, link, expected):
    assert trusted(chain, link) == expected


@pytest.mark.parametrize(
    ("pc", "link"),
    [("in_body", "in_outer"), ("in_inner", "in_inner"), ("in_body", "inner"), ("in_body", None)],
    ids=["saved", "after a call", "a function pointer", "data"],
)
def test_it_adds_nothing_once_the_leaf_has_its_record(trusted, pc, link):
    assert trusted(f"{pc} in_outer in_root", link) == f"{pc} in_outer in_root"


def test_without_the_register_the_skipped_caller_is_a_gap(trusted):
    chain = "in_leaf in_outer in_outer in_root"
    assert trusted(chain, None) == "in_leaf gap in_outer in_outer in_root"
