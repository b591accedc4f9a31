import ctypes
import platform
import re

import pytest
from helpers.binaries import (
    build,
    codes,
    functions,
    load,
    mapped,
    mapping,
    names,
    section,
    stripped,
)
from helpers.machine import require, tool

from profcore.symbols import LibraryFile
from profcore.symbols.demangle import display_name
from profcore.symbols.library import Function

LINKERS = {"bfd": "ld.bfd", "lld": "ld.lld", "mold": "mold"}
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86_64 compiler")


@pytest.mark.parametrize("kind", [("-shared", "-fPIC"), ("-no-pie",)], ids=["shared", "fixed"])
@pytest.mark.parametrize("linker", LINKERS)
def test_every_layout_leads_from_a_file_offset_to_the_name(tmp_path, linker, kind):
    require(LINKERS[linker])
    path = build(tmp_path / "work", f"-fuse-ld={linker}", kind=kind)
    library, where = load(path), functions(path)
    address, offset, _ = section(path, ".text")
    for name in ("before", "hidden", "exported"):
        offsets = [byte - address + offset for byte in where[name]]
        assert names(library, (library.elf_address(at, range(0)) for at in offsets)) == {name}
    assert library.elf_address(1 << 40, range(0)) is None
    assert library.problems == []


@pytest.mark.parametrize("flags", [[], ["-Wl,--no-eh-frame-hdr"]], ids=["indexed", "unindexed"])
def test_a_stripped_function_is_the_offset_of_its_start(tmp_path, flags):
    full = build(tmp_path / "full", *flags)
    library, where = load(stripped(full, tmp_path / "libwork.so")), functions(full)
    assert names(library, where["exported"]) == {"exported"}
    assert library.problems == []
    expected = Function(f"libwork.so+{where['hidden'].start:#x}", named=False)
    assert {library.function(address) for address in where["hidden"]} == {expected}
    (problem,) = library.problems
    assert problem.code == "no-symbols"
    assert "libwork.so is stripped" in problem.message
    assert "PROFCORE_DEBUG_DIRS" in problem.message


def test_without_unwind_tables_an_address_stands_for_itself_not_for_its_neighbour(tmp_path):
    flags = "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-fno-toplevel-reorder"
    full = build(tmp_path / "full", *flags)
    library, where = load(stripped(full, tmp_path / "libwork.so")), functions(full)
    assert where["before"].stop <= where["hidden"].start
    for address in where["hidden"]:
        assert library.function(address) == Function(f"libwork.so+{address:#x}", named=False)


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_exports_are_named_without_section_headers(tmp_path, style):
    path = build(tmp_path / "libwork.so", f"-Wl,--hash-style={style}")
    where, content = functions(path), bytearray(path.read_bytes())
    content[0x28:0x30], content[0x3C:0x40] = bytes(8), bytes(4)
    path.write_bytes(content)
    library = load(path)
    for name in ("before", "exported", "calls_out", "calls_taken", "takes_address", "main"):
        assert names(library, where[name]) == {name}
    assert names(library, where["hidden"]) == {f"libwork.so+{where['hidden'].start:#x}"}


def test_the_public_alias_wins(full, where):
    assert names(load(full), where["__libc_aliased"]) == {"aliased"}


@pytest.mark.parametrize("name", ["malloc", "free", "write", "printf", "qsort", "raise"])
def test_the_c_library_goes_by_its_documented_names(name):
    base, path = mapping("/libc.so")
    address = ctypes.cast(ctypes.CDLL(path)[name], ctypes.c_void_p).value
    assert load(path).function(address - base).name == name


def test_assembly_without_sizes_is_named_only_as_far_as_its_unwind_table_proves(tmp_path):
    source = tmp_path / "bare.s"
    source.write_text(
        ".text\n.balign 16\n"
        "framed: .cfi_startproc\n.skip 16\n.cfi_endproc\n.skip 16\n"
        ".type first, %function\n.type second, %function\n"
        "first: .cfi_startproc\n.skip 16\nsecond: .skip 16\n.cfi_endproc\n"
        ".type outer, %function\n.type inner, %function\n"
        "outer: .skip 16\ninner: .skip 16\n.size inner, 16\n.skip 16\n.size outer, 48\n"
        '"$x.1": .cfi_startproc\n.skip 16\n.cfi_endproc\n'
    )
    path = build(tmp_path / "bare.so", "-nostdlib", source=source)
    library, start = load(path), section(path, ".text")[0]
    found = [library.function(start + 16 * block + 8) for block in range(8)]
    expected = ["framed", False, "first", False, "outer", "inner", "outer", False]
    assert [function.named and function.name for function in found] == expected


def assert_stubs_match_their_callers(path, objdump="objdump"):
    """The source says which functions are called, in which order."""
    where, library = functions(path), load(path)
    for caller, callees in {
        "calls_out": ["getenv", "strtol", "strlen"],
        "calls_taken": ["srand", "rand"],
    }.items():
        span = f"--start-address={where[caller].start}", f"--stop-address={where[caller].stop}"
        targets = re.findall(r"\t(?:callq?|bl)\s+(\w+) <", tool(objdump, "-d", *span, path))
        stubs = [int(target, 16) for target in targets]
        found = [names(library, range(stub, stub + 6)) for stub in stubs]
        assert found == [{f"{callee}@plt"} for callee in callees]


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize(
    "flags",
    [[], ["-Wl,-z,now"], pytest.param(["-fcf-protection", "-Wl,-z,ibtplt"], marks=on_x86)],
    ids=["lazy", "now", "ibt"],
)
def test_plt_stubs_are_named_after_their_targets(tmp_path, linker, flags):
    require(LINKERS[linker])
    if linker == "lld":
        flags = [flag.replace("ibtplt", "force-ibt") for flag in flags]
    # Without its symbols, mold's stubs have to be decoded too.
    path = build(tmp_path / "full", f"-fuse-ld={linker}", *flags)
    assert_stubs_match_their_callers(stripped(path, tmp_path / "libwork.so"))


@pytest.mark.parametrize("linker", ["lld", "mold"])
def test_aarch64_stubs_of_other_linkers_are_named(tmp_path, linker):
    flags = "--target=aarch64-linux-gnu", f"--ld-path={require(LINKERS[linker])}"
    path = build(tmp_path / "work", *flags, compiler="clang")
    assert_stubs_match_their_callers(path, "aarch64-linux-gnu-objdump")


@pytest.mark.parametrize("flags", [[], ["-Wl,-z,force-bti,-z,pac-plt"]], ids=["plain", "guarded"])
@pytest.mark.parametrize("kind", [("-shared", "-fPIC"), ("-no-pie",)], ids=["shared", "fixed"])
def test_aarch64_stubs_and_functions_are_named(tmp_path, kind, flags):
    path = build(tmp_path / "work", *flags, compiler="aarch64-linux-gnu-gcc", kind=kind)
    assert_stubs_match_their_callers(path, "aarch64-linux-gnu-objdump")
    library = load(path)
    start, _, size = section(path, ".text")
    assert names(library, functions(path)["hidden"]) == {"hidden"}
    assert not any(name.startswith("$") for name in names(library, range(start, start + size)))


def test_cpp_is_demangled_and_its_cold_part_is_the_same_function(tmp_path):
    source = tmp_path / "shapes.cpp"
    source.write_text(
        "namespace geo { template <class T> struct Box { T area(T); };\n"
        "template <class T> T Box<T>::area(T x) { if (x < 0) throw x; return x * x; }\n"
        'template struct Box<int>; } extern "C" int f(int x) { return x + 1; }'
    )
    path = build(tmp_path / "shapes.so", source=source, compiler="g++")
    found = names(load(path), [r.start for s, r in functions(path).items() if "area" in s])
    assert found == {"geo::Box<int>::area(int)"}
    assert names(load(path), functions(path)["f"]) == {"f"}


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("parse.cold", "parse"),
        ("parse.part.0.isra.0.cold", "parse"),
        ("parse.constprop.12", "parse"),
        ("parse.lto_priv.0", "parse"),
        ("parse.llvm.1234567890", "parse"),
        ("parse._omp_fn.0", "parse._omp_fn.0"),
        ("main.partition", "main.partition"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("_Z3fooi$plt", "foo(int)@plt"),
        ("_Z3fooi.isra.0@V1", "foo(int)"),
        ("_Znonsense", "_Znonsense"),
        ("_Reset", "_Reset"),
        ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.42", "core::fmt::write"),
        (
            "_ZN4core3ptr35drop_in_place$LT$$RF$a..b..C$GT$xxx17h0123456789abcdefE",
            "core::ptr::drop_in_place<&a::b::C>xxx",
        ),
        (
            "_ZN33_$LT$a..B$u20$as$u20$a..Trait$GT$3run28_$u7b$$u7b$closure$u7d$$u7d$"
            "17h0123456789abcdefE",
            "<a::B as a::Trait>::run::{{closure}}",
        ),
        ("_ZN4core3fmt5write17h0123456789abcdefE.7", "core::fmt::write"),
        ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
    ],
)
def test_symbols_read_as_their_source_spells_them(symbol, name):
    assert display_name(symbol) == name


def test_an_absurdly_nested_name_does_not_overflow_the_stack(run):
    code = f"from {display_name.__module__} import *; display_name('_Z1f' + 'P' * 10**6 + 'i')"
    run.python("-c", code)  # It must not crash.


def test_a_name_that_is_not_utf8_stays_text(full, where, tmp_path):
    path = tmp_path / "libwork.so"
    path.write_bytes(full.read_bytes().replace(b"\0hidden\0", b"\0hid\xffen\0"))
    assert names(load(path), where["hidden"]) == {"hid\\xffen"}


def test_the_vdso_is_named_from_this_process_or_from_its_copy(keep, tmp_path):
    kept = keep(mapping("[vdso]")[0], tmp_path / "vdso")
    start = next(r.start for name, r in functions(kept).items() if "clock_getres" in name)
    for file in (
        LibraryFile("[vdso]", None),
        LibraryFile("[vdso]", mapped(kept).build_id),
        LibraryFile("[vdso]", "ab" * 20, symbol_copy=kept),
    ):
        assert load(file).function(start).name.endswith("clock_getres")
    foreign = load(LibraryFile("[vdso]", "ab" * 20))
    assert foreign.function(start) == Function(f"[vdso]+{start:#x}", named=False)
    assert codes(foreign) == ["library-changed"]


def test_a_template_that_the_demangler_refuses_keeps_its_name():
    symbol = "_ZSt3sinIlEN9__gnu_cxx11__enable_ifIXsrSt12__is_integerIT_E7__valueEdE6__typeES3_"
    assert "std::sin<" in display_name(symbol)
