"""Times the HTML export of a generated profile, and the viewer on it in headless Chromium.

python benchmarks/viewer.py [--samples 1000000] [--stacks 30000] [--keep page.html]
"""

import argparse
import random
import resource
import shutil
import statistics
import tempfile
import time
from itertools import accumulate
from pathlib import Path

from attrs import evolve
from playwright.sync_api import sync_playwright

from profcore.formats.html.page import render
from profcore.model.context import Context
from profcore.model.series import Series
from profcore.model.tables import ROOT, TablesBuilder
from profcore.model.values import Frame, FrameKind, Process, Window

START_NS = 1_800_000_000 * 10**9
THREADS_EACH = 4
WINDOWS = 10_000
LOADS = 5

PAINTED = (
    "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
)


def generate(samples, stacks):
    """Stacks that branch off one another, of which a few are hot and most are rare."""
    rng = random.Random(1)
    builder = TablesBuilder()

    def frame():
        n = int(5000 * rng.random() ** 2)
        if n % 3:
            file = f"/srv/app/module_{n % 200}.py"
            return Frame(
                FrameKind.PYTHON, f"function_{n}", file=file, line=rng.randint(2, 9), first_line=1
            )
        return Frame(FrameKind.NATIVE, f"routine_{n}", library=f"/usr/lib/libpart{n % 20}.so")

    leaves = [builder.stack([frame() for _ in range(12)], ROOT)]
    while len(leaves) < stacks:
        parent = rng.randrange(len(builder.node_frame))
        leaves.append(builder.stack([frame() for _ in range(rng.randint(1, 8))], parent))
    processes = tuple(
        Process(n, 100 + n, None, "host", "python app.py", 0 if n else None) for n in range(4)
    )
    contexts = [
        builder.context(Context(process, process.pid * 10 + n, f"worker-{n}"))
        for process in processes
        for n in range(THREADS_EACH)
    ]
    series, now = Series(), START_NS
    popularity = list(accumulate(1 / rank for rank in range(1, stacks + 1)))
    for leaf in rng.choices(leaves, cum_weights=popularity, k=samples):
        now += rng.randint(1, 2_000_000 // len(contexts))
        series.append(now, rng.randint(990_000, 1_010_000), leaf, rng.choice(contexts))
    step = (now - START_NS) // WINDOWS + 1
    windows = tuple(
        Window(f"test_{n}", processes[0], "cpu", START_NS + n * step, START_NS + (n + 1) * step)
        for n in range(WINDOWS)
    )
    return evolve(
        builder.tables(), series=(series,), processes=processes, windows=windows, rate=1000
    )


def measure_viewer(path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        loads = []
        for _ in range(LOADS):
            for context in browser.contexts:
                context.close()
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.goto(path.as_uri())
            page.wait_for_selector("body[data-ready]")
            loads.append(page.evaluate(PAINTED) / 1000)
        spread = f"from {min(loads):.2f} to {max(loads):.2f}"
        print(f"usable after: {statistics.median(loads):.2f} s ({spread})")
        actions = {
            "invert": ["i"],
            "call tree": ["2"],
            "functions": ["3"],
            "plumbing": ["1", "p"],
            "select a range": ["r", "ArrowRight"],
            "clear the range": ["Escape"],
            "search": ["/", "7"],
            "select a match": ["Enter"],
            "zoom": ["Enter"],
            "turn it upright": ["i"],
            "reset": ["0"],
        }
        for name, keys in actions.items():
            began = time.perf_counter()
            for key in keys:
                page.keyboard.press(key)
            page.evaluate(PAINTED)
            print(f"{name}: {time.perf_counter() - began:.2f} s")
        browser.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--stacks", type=int, default=30_000)
    parser.add_argument("--keep", type=Path, help="where to leave the page")
    options = parser.parse_args()

    tables = generate(options.samples, options.stacks)
    print(f"{len(tables.samples):,} samples, {len(tables.node_frame):,} nodes, {WINDOWS:,} windows")
    began, cpu_began = time.perf_counter(), time.process_time()
    page = render(tables)
    elapsed, cpu = time.perf_counter() - began, time.process_time() - cpu_began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"export: {elapsed:.2f} s ({cpu:.2f} s of CPU), peak {peak:.0f} MB")
    print(f"file: {len(page) / 1e6:.1f} MB")
    with tempfile.TemporaryDirectory() as folder:
        path = (options.keep or Path(folder, "profile.html")).resolve()
        path.write_text(page, encoding="utf-8")
        measure_viewer(path)


if __name__ == "__main__":
    main()
