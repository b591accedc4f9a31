"""Libraries with inlined code, and what profcore and LLVM say of their addresses."""

import json
import os
import shutil
import sys
import sysconfig

from helpers.machine import tool
from helpers.paths import PROGRAMS
from profcore.symbols.demangle import display_name


def lines(library, addresses):
    """The innermost file and line of those addresses that have one."""
    innermost = {address: library.calls(address)[-1] for address in addresses}
    return {address: (call.file, call.line) for address, call in innermost.items() if call.line}


def frames(library, address):
    """The outermost first. That one is without its name, which is the symbol table's."""
    calls = enumerate(library.calls(address))
    return [(n and call.name, call.line and call.file, call.line) for n, call in calls]


def frames_by_llvm(path, addresses):
    """As `frames`, for each address."""
    words = f"--obj={path}", "--output-style=JSON", "--no-demangle"
    answers = tool("llvm-symbolizer", *words, input="\n".join(map(hex, addresses)))
    return [
        [
            (
                n and display_name(each["FunctionName"]),
                os.path.normpath(each["FileName"]) if each["Line"] else None,
                each["Line"] or None,
            )
            for n, each in enumerate(reversed(json.loads(answer)["Symbol"]))
        ]
        for answer in answers.splitlines()
    ]


def line_of(source, mark):
    """The number of the line that ends in that comment."""
    numbered = enumerate(source.read_text().splitlines(), 1)
    return next(number for number, text in numbered if text.endswith(f" {mark}"))


def build_stages(output, compiler, *flags, folder=PROGRAMS, **options):
    """stages.rs or stages.cc, as people build for speed. Returns the source."""
    if compiler == "rustc":
        source, kind = folder / "stages.rs", ["-O", "--crate-type=cdylib"]
    else:
        source, kind = folder / "stages.cc", ["-O2", "-shared", "-fPIC", "-Wl,--build-id"]
    tool(compiler, *kind, "-g", *flags, source, "-o", output, **options)
    return source


def cythonize(folder, *flags):
    """Writes pkg/kernels.c from the copy of kernels.pyx beside it, which it returns."""
    source = folder / "pkg" / "kernels.pyx"
    if not source.exists():
        source.parent.mkdir(parents=True)
        (source.parent / "__init__.py").touch()
        shutil.copy(PROGRAMS / source.name, source)
    tool(sys.executable, "-m", "cython", *flags, "pkg/kernels.pyx", cwd=folder)
    return source


def compile_kernels(folder, *flags, compiler="gcc"):
    headers = f"-I{sysconfig.get_path('include')}"
    words = "-shared", "-fPIC", headers, *flags, "pkg/kernels.c", "-o", "pkg/kernels.so"
    tool(compiler, *words, cwd=folder)
    return folder / "pkg" / "kernels.so"
