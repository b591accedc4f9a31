import os
import shutil
import time

import pytest
from helpers.binaries import functions, load
from helpers.places import compile_kernels, cythonize, line_of

NAMES = {
    *("mix", "run", "both", "get_value", "count", "count.<generator>", "count.<genexpr>"),
    *("outer", "outer.inner", "<lambda>", "twice", "größe", "<module>"),
    *("Box.area", "Box.raw", "Box.size.__get__", "Box.tp_new", "Box.tp_dealloc"),
    *("Box.__reduce_cython__", "Box.__setstate_cython__", "__pyx_unpickle_Box"),
    "__pyx_unpickle_Box__set_state",
}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    cythonize(folder := tmp_path_factory.mktemp("generated"))
    return folder


@pytest.fixture
def folder(generated, tmp_path):
    shutil.copytree(generated, tmp_path, dirs_exist_ok=True, copy_function=shutil.copy2)
    # Cython ran after the source was written, which the order of the copies must not hide.
    os.utime(tmp_path / "pkg" / "kernels.c")
    return tmp_path


def places(path, symbol):
    library = load(path)
    (code,) = (code for name, code in functions(path).items() if symbol in name)
    return {(call.name, call.file, call.line) for a in code for call in library.calls(a)[:1]}


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_each_function_has_its_own_name_without_dwarf(folder, compiler):
    path = compile_kernels(folder, "-O0", compiler=compiler)
    library, where = load(path), functions(path)
    calls = {symbol: library.calls(code.start)[0] for symbol, code in where.items() if code}
    assert {call.name for call in calls.values() if call.role} == NAMES
    kinds = ("__pyx_pw_", "__pyx_pf_", "__pyx_f_", "__pyx_gb_", "__pyx_Up")
    assert not [c.name for c in calls.values() if any(kind in c.name for kind in kinds)]
    bodies = {call.name for symbol, call in calls.items() if "__pyx_gb_" in symbol}
    assert bodies == {"count", "count.<generator>"}


@pytest.mark.parametrize("way", ["comments", "directives", "debugger"])
def test_lines_come_from_whatever_the_build_left(folder, way):
    source = folder / "pkg" / "kernels.pyx"
    if way != "comments":
        cythonize(folder, {"directives": "--line-directives", "debugger": "--gdb"}[way])
    path = compile_kernels(folder, "-O0", "-g")
    if way != "comments":
        source.with_suffix(".c").unlink()
    mixing = line_of(source, "mixing")
    found = places(path, "kernels_mix")
    assert {("mix", str(source), line) for line in (mixing - 1, mixing, mixing + 1)} <= found
    assert {line for _, file, line in found if file == str(source)} <= set(range(5, mixing + 2))
    library = load(path)
    for symbol, code in functions(path).items():
        if symbol.startswith(("__Pyx_", "__pyx_tp_", "__pyx_getprop_")):
            files = {library.calls(address)[0].file for address in code[::16]}
            assert files <= {None, str(source.with_suffix(".c"))}, symbol


@pytest.mark.parametrize("change", ["edited", "older copy", "deleted", "other code"])
def test_a_c_file_that_is_not_the_one_compiled_gives_no_line(folder, change):
    path, c_file = compile_kernels(folder, "-O0", "-g"), folder / "pkg" / "kernels.c"
    content, status = c_file.read_bytes(), c_file.stat()
    time.sleep(0.02)  # The clock of files is coarse.
    if change == "deleted":
        c_file.unlink()
    elif change == "other code":
        c_file.write_bytes(b"\n" * 500 + content)
        os.utime(path)
    else:
        c_file.write_bytes(content.replace(b'.pyx":', b'.pyx":1'))
        if change == "older copy":
            os.utime(c_file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert {place[:2] for place in places(path, "kernels_mix")} == {("mix", str(c_file))}


def test_a_library_whose_time_was_cut_to_seconds_keeps_its_lines(folder):
    path, c_file = compile_kernels(folder, "-O0", "-g"), folder / "pkg" / "kernels.c"
    os.utime(path, (int(c_file.stat().st_mtime),) * 2)
    assert str(c_file.with_suffix(".pyx")) in {file for _, file, _ in places(path, "kernels_mix")}
