import pytest
from helpers.binaries import build, functions, load, names
from helpers.machine import require

from profcore.symbols.demangle import display_name

TWINS = """
#define OWN __attribute__((noinline)) static
static inline void count(void) { for (volatile long i = 0; i < 99; i++); }
OWN void erase_disk(void) { count(); }
OWN void sum_prices(void) { count(); }
int admin(void) { erase_disk(); return 1; }
int checkout(void) { sum_prices(); return 2; }
"""


def built(tmp_path, name, text, *flags, **options):
    (source := tmp_path / name).write_text(text)
    path = build(tmp_path / "libwork.so", "-g", *flags, source=source, **options)
    return load(path), functions(path)


@pytest.mark.parametrize("linker", ["lld", "mold", "gold"])
def test_folded_code_has_all_of_its_names_and_no_line(tmp_path, linker):
    require(f"ld.{linker}")
    flags = "-O1", "-ffunction-sections", f"-fuse-ld={linker}", "-Wl,--icf=all"
    library, where = built(tmp_path, "twins.c", TWINS, *flags)
    calls = {call[:4] for address in where["erase_disk"] for call in library.calls(address)}
    assert calls == {("erase_disk or sum_prices", True, None, None)}
    (call,) = library.calls(where["admin"].start)
    assert (call.name, call.line) == ("admin", 6)


def test_many_folded_functions_are_counted(tmp_path):
    text = "".join(f"int get_{n}(int *p) {{ return p[3]; }}\n" for n in range(40))
    flags = "-O1", "-ffunction-sections", "-fuse-ld=lld", "-Wl,--icf=all"
    library, where = built(tmp_path, "getters.c", text, *flags)
    assert names(library, where["get_7"]) == {"get_0 or get_1 or 38 others"}


@pytest.mark.parametrize("linker", ["bfd", "lld", "gold"])
def test_aliases_are_one_function(tmp_path, linker):
    text = """
    struct Box { Box(); int size; };
    Box::Box() : size(3) {}
    extern "C" {
    int __lib_open(int x) { return x + 1; }
    int open(int) __attribute__((alias("__lib_open")));
    int PMPI_Send(int x) { return x + 2; }
    int MPI_Send(int) __attribute__((weak, alias("PMPI_Send")));
    }
    """
    library, where = built(tmp_path, "aliases.cc", text, f"-fuse-ld={linker}", compiler="g++")
    for symbol, name in ("_ZN3BoxC2Ev", "Box::Box()"), ("open",) * 2, ("MPI_Send",) * 2:
        (call,) = library.calls(where[symbol].start)
        assert call.name == name and call.line


def test_an_alias_of_any_name_is_one_function_where_the_linker_cannot_fold(tmp_path):
    text = 'int slow(int x) { return x + 1; } int quick(int) __attribute__((alias("slow")));'
    library, where = built(tmp_path, "alias.c", text, "-fuse-ld=bfd")
    assert names(library, where["quick"]) == {"slow"}


@pytest.mark.parametrize(
    "suffix",
    [".warm", ".cold.12", ".org.0", ".icf.0", "/1", ".org.0/1", "/1.cold.0", ".cold.1/lexer.c/2"],
)
def test_the_parts_that_bolt_makes_count_as_their_function(suffix):
    assert display_name(f"parse{suffix}") == "parse"
    assert display_name(f"_ZL5parsei.isra.0{suffix}") == "parse(int)"


@pytest.mark.parametrize("name", ["example.org/x/v2.Parse", "net/http.Get", "main.org"])
def test_a_name_that_only_looks_like_a_part_stays(name):
    assert display_name(name) == name
