"""Time and peak memory of loading, reporting, exporting and merging generated profiles.

    python benchmarks/reading.py [OPERATION ...]

Each figure comes from a process of its own. Times are CPU time, and peak memory includes the load.
`filter` selects a name that has a window in every 10 ms. `long` writes 10 million samples as a
recording does, and runs the commands `report` and `convert` to `.html` on them, start-up included.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from array import array
from itertools import accumulate
from pathlib import Path

from attrs import evolve

from profcore.formats.profcore.chunks import END, HEADER, ChunkWriter
from profcore.model.context import Context
from profcore.model.series import Series
from profcore.model.tables import ROOT, TablesBuilder
from profcore.model.values import Frame, FrameKind, Process, Window
from profcore.options.format_names import FORMATS
from profcore.profiles import Profile, diff, load, merge, read_info

MS = 1_000_000
START = 1_700_000_000 * 10**9
OPERATIONS = ("load", "read_info", "report", *FORMATS, "diff", "filter", "merge", "long")
LONG_SAMPLES, CHUNK_SAMPLES, CHUNKS_OF_A_WRITER = 10_000_000, 8_000, 50


def generate(samples, samples_of_a_stack=20):
    """Four threads, 2,000 functions, and a distinct stack about 30 deep for every 20 samples."""
    dice, builder = random.Random(1), TablesBuilder()
    process = Process(0, 100, 1, "host", "python app.py")
    for tid in range(100, 104):
        builder.context(Context(process, tid, f"Thread-{tid}"))

    def frame():
        n = dice.randrange(2000)
        if n % 4 == 0:
            return Frame(FrameKind.NATIVE, f"native_{n}", library=f"/lib/lib{n % 20}.so")
        line = n + dice.randrange(5)
        return Frame(FrameKind.PYTHON, f"function_{n}", True, f"/app/m{n % 97}.py", line, None, n)

    leaves = [builder.stack((frame() for _ in range(12)), ROOT)]
    while len(leaves) < samples // samples_of_a_stack:
        leaves.append(
            builder.stack((frame() for _ in range(dice.randint(1, 4))), dice.choice(leaves))
        )
    steps = (MS + dice.randrange(-MS // 10, MS // 10) for _ in range(samples - 1))
    weights = (MS if dice.random() < 0.9 else dice.randrange(4 * MS) for _ in range(samples))
    popularity = [1 / rank for rank in range(10, len(leaves) + 10)]
    series = Series(
        time_ns=array("q", accumulate(steps, initial=START + MS)),
        weight=array("q", weights),
        stack=array("i", dice.choices(leaves, popularity, k=samples)),
        context=array("i", dice.choices(range(4), k=samples)),
    )
    window = Window("all", process, "cpu", START, series.time_ns[-1])
    return evolve(
        builder.tables(), series=(series,), processes=(process,), windows=(window,), rate=1000
    )


def write_in_chunks(path, samples_of_a_stack):
    tables = generate(LONG_SAMPLES, int(samples_of_a_stack))
    seconds = 0
    with open(path, "wb") as file:
        file.write(HEADER)
        for number, start in enumerate(range(0, LONG_SAMPLES, CHUNK_SAMPLES)):
            if number % CHUNKS_OF_A_WRITER == 0:
                writer = ChunkWriter()
            part = tables.samples.part(start, start + CHUNK_SAMPLES)
            window = evolve(tables.windows[0], end_ns=part.time_ns[-1])
            before = time.process_time()
            chunk = writer.chunk(evolve(tables, series=(part,), windows=(window,)))
            seconds += time.process_time() - before
            file.write(chunk)
        file.write(END)
        print(
            f"{LONG_SAMPLES:,} samples of up to {LONG_SAMPLES // int(samples_of_a_stack):,} stacks:"
            f" {file.tell() / LONG_SAMPLES:.1f} bytes and"
            f" {seconds / LONG_SAMPLES * 1e6:.1f} µs of writing a sample"
        )


def measure_command(*arguments):
    command = [sys.executable, "-m", "profcore", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"profcore {arguments[0]} failed")
    return f"{usage.ru_utime + usage.ru_stime:9.3f} s{usage.ru_maxrss * 1024 / 1e6:7.0f} MB"


def measure_long(folder):
    path, page = Path(folder, "long.profcore"), Path(folder, "long.html")
    for samples_of_a_stack in ("200", "20"):
        # In a child, since a command's peak memory starts from that of this process.
        subprocess.check_call([sys.executable, __file__, "--write", path, samples_of_a_stack])
        print(f"{'report':12}{measure_command('report', path)}")
        figures = measure_command("convert", path, page)
        print(f"{'html':12}{figures}, a page of {page.stat().st_size / 1e6:.0f} MB", flush=True)


def prepare(operation, path):
    """What to time."""
    if operation in ("load", "read_info"):
        return lambda: (load if operation == "load" else read_info)(path)
    if operation == "merge":
        parts = [load(path) for _ in range(int(path.stem))]
        return lambda: merge(parts)
    profile = load(path)
    if operation == "filter":
        whole = profile.windows[0]
        starts = range(whole.start_ns, whole.end_ns, 10 * MS)
        calls = tuple(evolve(whole, start_ns=start, end_ns=start + 9 * MS) for start in starts)
        return lambda: Profile._of(evolve(profile._tables, windows=calls)).filter(window="all")
    if operation == "diff":
        return lambda: diff(profile, profile).report()
    if operation == "report":
        return profile.report
    return lambda: profile.save(path.with_name("output"), operation)


def measure_here(operation, path):
    work = prepare(operation, Path(path))
    start = time.process_time()
    work()
    seconds = time.process_time() - start
    peak_kb = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(seconds, int(peak_kb) / 1000)


def measure(operation, path):
    output = subprocess.check_output([sys.executable, __file__, "--measure", operation, path])
    return tuple(map(float, output.split()))


def compare(operation, small, large):
    (short, _), (long, megabytes) = measure(operation, small), measure(operation, large)
    print(f"{operation:12}{short:9.3f} s{long:9.3f} s{long / short:7.1f}x{megabytes:7.0f} MB")


def main(operations):
    with tempfile.TemporaryDirectory() as folder:

        def saved(name, samples):
            path = Path(folder, f"{name}.profcore")
            Profile._of(generate(samples)).save(path)
            return path

        if each := [operation for operation in operations if operation not in ("merge", "long")]:
            small, large = saved("small", 100_000), saved("large", 1_000_000)
            print(f"{large.stat().st_size / 1e6:.1f} bytes a sample")
            print(f"{'samples':12}{'100,000':>11}{'1,000,000':>11}")
            for operation in each:
                compare(operation, small, large)
        if "merge" in operations:
            print(f"{'profiles':12}{'100':>11}{'1,000':>11}  of 10,000 samples each")
            compare("merge", saved("100", 10_000), saved("1000", 10_000))
        if "long" in operations:
            measure_long(folder)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure_here(*sys.argv[2:])
    elif sys.argv[1:2] == ["--write"]:
        write_in_chunks(*sys.argv[2:])
    elif set(sys.argv[1:]) <= set(OPERATIONS):
        main(sys.argv[1:] or OPERATIONS)
    else:
        sys.exit(f"usage: reading.py [{' '.join(OPERATIONS)}]")
