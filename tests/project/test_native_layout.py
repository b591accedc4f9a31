"""The folders of the C code: each uses only those before it, and a path tells where code runs."""

import re
import sysconfig
from pathlib import Path

import pytest
from helpers.call_graph import HANDLER, reached_from
from helpers.machine import tool
from helpers.paths import NATIVE

ORDER = [
    *("base", "elf", "unwind", "os", "spool", "cpython"),
    *("capture", "heap", "stacks", "asyncio", "collector", "gil"),
]


def rank(path):
    return ORDER.index(Path(path).relative_to(NATIVE).parts[0])


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """Source -> object, unoptimized, so that an inline function is one too."""
    folder = tmp_path_factory.mktemp("objects")
    sources = sorted(NATIVE.rglob("*.c"))
    flags = ["-c", "-O0", "-g", "-fPIC", "-fvisibility=hidden", "-D_GNU_SOURCE", "-iquote", NATIVE]
    tool("gcc", *flags, "-I", sysconfig.get_path("include"), *sources, cwd=folder)
    return {source: folder / f"{source.stem}.o" for source in sources}


@pytest.fixture(scope="module")
def library(objects, tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "core.so"
    tool("gcc", "-shared", "-o", path, *objects.values())
    return path


def test_a_file_includes_no_later_folder():
    includes = [
        (path, NATIVE / name)
        for path in NATIVE.rglob("*.[ch]")
        for name in re.findall(r'#include "(.+)"', path.read_text())
    ]
    assert {rank(path) for path, _ in includes} == set(range(len(ORDER)))
    assert [(path, header) for path, header in includes if rank(header) > rank(path)] == []


def test_an_object_needs_no_symbol_of_a_later_folder(objects):
    def symbols(source, which):
        return tool("nm", "-gj", which, objects[source]).split()

    homes = {name: source for source in objects for name in symbols(source, "--defined-only")}
    needs = [(source, name) for source in objects for name in symbols(source, "-u")]
    ours = [(source, name) for source, name in needs if name in homes]
    assert ours
    assert [(source, name) for source, name in ours if rank(homes[name]) > rank(source)] == []


def test_just_what_the_handler_reaches_outside_capture_is_marked(library):
    reached, _ = reached_from(library, HANDLER)
    functions = re.findall(r"^(\w+) [tT] (\S+)\t(.+):", tool("nm", "-l", library), re.MULTILINE)
    outside = {
        name
        for address, name, file in functions
        if int(address, 16) in reached
        and Path(file).is_relative_to(NATIVE)
        and rank(file) != ORDER.index("capture")
    }
    marked = {
        name
        for path in NATIVE.rglob("*.[ch]")
        for name in re.findall(r"^PC_SIGNAL_SAFE [^(]*?(\w+)\(", path.read_text(), re.MULTILINE)
    }
    assert outside - marked == set()
    assert marked - outside <= {"pc_base_frame"}  # Python 3.11 has no use for it.


def test_a_reset_after_a_fork_takes_no_lock_and_allocates_nothing(library):
    _, imports = reached_from(library, r"reset_\w+_after_fork")
    assert "close" in imports
    assert imports <= {
        *("__stack_chk_fail", "close", "fstat", "getpid", "memset", "mmap", "syscall"),
        *("pthread_getspecific", "pthread_setspecific"),
    }
