"""What naming native code costs, and how right it is: python benchmarks/naming.py [NAME...]

It needs g++, clang++, rustc, dwz, llvm-symbolizer, NumPy and SciPy.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import table
from table import measurement, show

from profcore.model.values import OR
from profcore.symbols import Symbolizer
from profcore.symbols.demangle import display_name
from profcore.symbols.elf import Elf

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from helpers.binaries import functions, mapped, mapping
from helpers.places import build_stages, frames, frames_by_llvm

ADDRESSES = 5000
BUILDS = {
    "g++": "g++",
    "g++, DWARF 4": "g++ -gdwarf-4",
    "clang++": "clang++",
    "rustc": "rustc",
}
RECORD = """
import ctypes, json, os, sys, time, profcore
from profcore.symbols import NativeFrames

sys.base_exec_prefix = sys.executable = sys._base_executable = ""  # Name the samples here.
seen, expand = {}, NativeFrames.expand
def expand_and_note(self, location):
    seen.setdefault(getattr(location.code, "path", ""), set()).add(location.address)
    return expand(self, location)
NativeFrames.expand = expand_and_note
with profcore.profile(enabled=True) as session:
    for path in sys.argv[1:]:
        library = ctypes.CDLL(path)
        library.run(ctypes.c_long(20_000_000))
        if hasattr(library, "order"):
            library.order(ctypes.c_long(3_000_000))
    end = time.thread_time() + 5
    while time.thread_time() < end:
        text = json.dumps([{"n": n, "text": f"{n / 7:e}"} for n in range(2000)], indent=1)
        sorted(json.loads(text), key=repr), compile(open(os.__file__).read(), "os", "exec")
session.profile.report()
print(json.dumps({path: list(addresses) for path, addresses in seen.items()}))
"""
REPORT = """
import os, time, numpy, profcore, scipy.fft, scipy.linalg, scipy.ndimage, scipy.spatial
values = numpy.random.default_rng(0).random((300, 300))
with profcore.profile(enabled=True) as session:
    end = time.monotonic() + 0.5
    while time.monotonic() < end:
        scipy.linalg.svd(values), scipy.fft.fft2(values), scipy.ndimage.median_filter(values, 3)
        scipy.spatial.KDTree(values[:, :3]).query(values[:, 3:6]), sorted(map(str, values[0]))
    start = time.monotonic()
session.profile.report()
waited = time.monotonic() - start
from profcore.native import lib
ticks = open(f"/proc/{lib.pc_control_first_page().reader_pid}/stat").read().split()[13:17]
print(waited, sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"))
"""


def libraries(folder):
    """By name: each library, and one with the same code for LLVM to read."""
    found = {}
    for name, command in BUILDS.items():
        build_stages(path := folder / f"{len(found)}.so", *command.split())
        found[name] = path, path
    copies = [shutil.copy(found["g++"][0], folder / name) for name in ("one.so", "two.so")]
    subprocess.run(["dwz", "-m", folder / "shared.debug", "-r", *copies], check=True)
    found["g++, then dwz"] = Path(copies[0]), found["g++"][0]
    maps = Path("/proc/self/maps").read_text()
    interpreter = Path(mapping("libpython")[1] if "libpython" in maps else sys.executable).resolve()
    if Elf(str(interpreter)).section(b".debug_info"):
        found[interpreter.name] = interpreter, interpreter
    return found


def as_frames(places):
    """From each function's symbol, file and line, the innermost first."""
    return [
        (n and display_name(symbol), os.path.normpath(file) if line else None, line or None)
        for n, (symbol, file, line) in enumerate(reversed(places or [("", "", 0)]))
    ]


def by_addr2line(path, addresses):
    question = "\n".join(map(hex, addresses))
    text = subprocess.check_output(["addr2line", "-afi", "-e", path], input=question, text=True)
    answers, lines = [], iter(text.splitlines())
    for name in lines:
        if name.startswith("0x"):
            answers.append([])
        else:
            file, _, line = next(lines).partition(" (discriminator")[0].rpartition(":")
            answers[-1].append((name, file, int(line.strip("?") or 0)))
    return list(map(as_frames, answers))


def by_symbolic(path, addresses):
    from symbolic.debuginfo import Archive

    archive = Archive.open(str(path))
    cache = next(archive.iter_objects()).make_symcache()
    found = ([(p.symbol, p.full_path, p.line) for p in cache.lookup(a)] for a in addresses)
    return list(map(as_frames, found))


def by_profcore(path, addresses):
    symbolizer = Symbolizer(may_fork=True)
    library = symbolizer.library(mapped(path))
    found = [None if OR in library.function(a).name else frames(library, a) for a in addresses]
    symbolizer.trim()
    return found


def agreement(reader, path, reference, addresses):
    expected, start = frames_by_llvm(reference, addresses), sum(os.times()[:4])
    found = reader(path, addresses)
    seconds = sum(os.times()[:4]) - start
    pairs = [(one, other) for one, other in zip(found, expected, strict=True) if one]
    share = sum(one == other for one, other in pairs) / len(pairs)
    folded = f", {len(found) - len(pairs)} folded" * (len(pairs) < len(found))
    return f"{share:.2%}, {seconds:.2f} s{folded}"


@measurement
def readers(folder):
    """The share of random addresses with LLVM's frames, and the CPU time for all of them."""
    show("Library", "`addr2line` | `symbolic` | profcore")
    for name, (path, reference) in libraries(folder).items():
        code = sorted({address for each in functions(reference).values() for address in each})
        addresses = random.Random(0).sample(code, min(len(code), ADDRESSES))
        each = (by_addr2line, by_symbolic, by_profcore)
        show(name, " | ".join(agreement(reader, path, reference, addresses) for reader in each))


@measurement
def sampled(folder):
    """The same for every address of a recording's stacks."""
    known = {str(path): reference for path, reference in libraries(folder).values()}
    own = [path for path in known if path.startswith(str(folder))]
    seen = json.loads(subprocess.check_output([sys.executable, "-c", RECORD, *own]))
    pairs = [
        pair
        for path, addresses in seen.items()
        if path in known or "/libc." in path
        for pair in zip(
            by_profcore(path, addresses),
            frames_by_llvm(known.get(path, path), addresses),
            strict=True,
        )
    ]
    same = sum(one == other for one, other in pairs)
    show("Sampled addresses with LLVM's frames", f"{same:,} of {len(pairs):,}")


@measurement
def first_report(folder):
    """From a block's end to its report, in a new process."""
    for cache in ("", str(folder)):
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PROFCORE_SYMBOL_CACHE": cache}
        command = [sys.executable, "-c", REPORT]
        runs = [subprocess.check_output(command, env=environment).split() for _ in range(7)]
        waited, used = (statistics.median(map(float, each)) for each in zip(*runs, strict=True))
        label = "First report with NumPy and SciPy" + ", from the cache" * bool(cache)
        show(label, f"{waited:.2f} s, and {used:.2f} s of the reader's CPU time in all")


def main():
    _, chosen = table.parse(argparse.ArgumentParser(description=__doc__), __name__)
    for each in chosen:
        with tempfile.TemporaryDirectory() as folder:
            each(Path(folder))


if __name__ == "__main__":
    main()
