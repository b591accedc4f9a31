"""Builds the unwinder on its own, for this machine or another, and reads what it prints."""

import contextlib
import ctypes
import functools
import os
import re
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from helpers.compiling import compile_library
from helpers.machine import ARCH, OTHER_ARCH, require, tool
from helpers.paths import NATIVE, PROGRAMS

C_FILES = PROGRAMS / "unwinder"
SOURCES = [*NATIVE.glob("elf/*.c"), *NATIVE.glob("unwind/**/*.c")]
C_FLAGS = ["-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-iquote", NATIVE]

FRAME_POINTERS = ("-fno-omit-frame-pointer",)
NO_FRAME_POINTERS = ("-fomit-frame-pointer",)
NO_TABLES = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")


class Stack(NamedTuple):
    end: str
    names: list[str]  # leaf first; "[libc.so.6]" for an address in no symbol
    files: list[str]
    offsets: list[int | None]  # from the start of each function


@functools.cache
def functions_of(path):
    with open(path, "rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        return [
            (symbol["st_value"], symbol["st_size"], symbol.name)
            for symbol in (table.iter_symbols() if table else ())
            if symbol["st_info"]["type"] == "STT_FUNC" and "$plt" not in symbol.name
        ]


class Toolchain:
    """One C compiler and library, with the means to run what it builds."""

    def __init__(self, name, directory):
        self.directory = directory
        self.arch = OTHER_ARCH if name == "other" else ARCH
        compilers = {"glibc": "gcc", "musl": "musl-gcc", "other": f"{OTHER_ARCH}-linux-gnu-gcc"}
        self.compiler = require(compilers[name])
        self.runner = []
        if name == "other":
            self.runner = [require(f"qemu-{OTHER_ARCH}"), "-L", f"/usr/{OTHER_ARCH}-linux-gnu"]
        flags = [*C_FLAGS, "-O1", *FRAME_POINTERS, "-fPIC", "-c"]
        sources = [*SOURCES, C_FILES / "process.c", C_FILES / "driver.c"]
        tool(self.compiler, *flags, *sources, cwd=directory)
        self.objects = [directory / f"{source.stem}.o" for source in sources]
        self.programs = {}

    def build(self, flags, linked_in, source="subject.c"):
        """The driver and the file that holds the subject, which `flags` apply to.

        If the first of them is "clang", that compiles the subject.
        """
        if (flags, linked_in, source) not in self.programs:
            driver = subject = self.directory / f"driver{len(self.programs)}"
            inputs = [C_FILES / source, "-O2", *flags]
            if flags[:1] == ("clang",):
                inputs = [driver.with_suffix(".o")]
                options = [f"--target={self.arch}-linux-gnu", "-O2", "-fPIC", *flags[1:]]
                tool("clang", *options, "-c", "-o", *inputs, C_FILES / source)
            if not linked_in:
                subject = driver.with_suffix(".so")
                inputs = [compile_library(subject, *inputs, compiler=self.compiler)]
            tool(self.compiler, "-pthread", "-rdynamic", "-o", driver, *self.objects, *inputs)
            self.programs[flags, linked_in, source] = driver, subject
        return self.programs[flags, linked_in, source]

    def sample(
        self, scene, flags=NO_FRAME_POINTERS, linked_in=False, subject="subject.c", **settings
    ):
        driver, subject = self.build(tuple(flags), linked_in, subject)
        if scene == "steps":
            with open(subject, "rb") as file:
                code = [s for s in ELFFile(file).iter_sections() if s.name in (".plt", ".text")]
            settings["code_start"] = min(s["sh_addr"] for s in code)
            settings["code_end"] = max(s["sh_addr"] + s["sh_size"] for s in code)
        variables = {name.upper(): str(value) for name, value in settings.items()}
        output = tool(*self.runner, driver, env={**os.environ, "SCENE": scene, **variables})
        return [self.parse(line) for line in output.splitlines()]

    def parse(self, line):
        end, *frames = line.split("\t")
        names, files, offsets = [], [], []
        for path, _, address in (frame.rpartition("@") for frame in frames):
            ours = Path(path).parent == self.directory
            found = (
                (name.partition(".")[0], int(address, 16) - start)
                for start, size, name in (functions_of(path) if ours else ())
                if 0 <= int(address, 16) - start < size
            )
            name, offset = next(found, (f"[{Path(path).name}]", None))
            names.append(name)
            offsets.append(offset)
            files.append(path if ours else "")
        return Stack(end, names, files, offsets)


class Rule(ctypes.Structure):
    """See programs/unwinder/probe.c."""

    _fields_ = (
        ("kind", ctypes.c_int),
        ("cfa_register", ctypes.c_int),
        ("cfa_offset", ctypes.c_int),
        ("kinds", ctypes.c_int * 32),
        ("operands", ctypes.c_int * 32),
    )


def load_probe(directory):
    path = compile_library(directory / "probe.so", *SOURCES, C_FILES / "probe.c", flags=C_FLAGS)
    probe = ctypes.CDLL(str(path))
    pointer, number, text = ctypes.c_void_p, ctypes.c_uint64, ctypes.c_char_p
    for name, result, arguments in (
        ("probe_load", pointer, [text, number]),
        ("pc_image_free", None, [pointer]),
        ("probe_has_build_id", ctypes.c_bool, [pointer]),
        ("probe_fingerprint", ctypes.c_size_t, [pointer, pointer, text]),
        ("probe_row", Rule, [pointer, number]),
        ("probe_rule", Rule, [pointer, number]),
        ("probe_forget_tables", None, [pointer, text, number]),
        ("probe_length", number, [text, number]),
        ("probe_evaluate", ctypes.c_bool, [text, number, pointer]),
        ("probe_keep", ctypes.c_bool, [text, number, ctypes.c_bool, ctypes.c_int]),
    ):
        getattr(probe, name).restype, getattr(probe, name).argtypes = result, arguments
    return probe


@contextlib.contextmanager
def loaded_image(probe, data):
    image = probe.probe_load(data, len(data))
    try:
        yield image
    finally:
        probe.pc_image_free(image)


def mapped_file(pattern):
    """The path of a file that this process has mapped."""
    return Path(re.search(rf"/\S*{pattern}\S*", Path("/proc/self/maps").read_text())[0])
