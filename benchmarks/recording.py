"""Fixed costs, each in a new interpreter: python benchmarks/recording.py [NAME...]

compare.py measures the slowdown, and accuracy.py the shares.
"""

import contextlib
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "peers"))

import workloads
from subject import resident_mb
from table import MEASUREMENTS, measurement, show

import profcore


def window(**options):
    return profcore.profile(enabled=True, **options)


def burn(seconds, work=lambda: workloads.many_calls(2000)):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        work()


def seconds_of(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def median_seconds(function, repeats):
    return statistics.median(seconds_of(function) for _ in range(repeats))


def collector_cpu():
    for task in Path("/proc/self/task").iterdir():
        if (task / "comm").read_text() == "profcore\n":
            return int((task / "schedstat").read_text().split()[0]) / 1e9
    raise LookupError("no collector")


@measurement
def whole_stacks():
    for label, work in ("NumPy", workloads.numpy()), ("40 callbacks", workloads.callbacks(40)):
        with window() as session:
            burn(1.5, work)
        samples = session.profile.samples
        whole = sum(sample.complete for sample in samples)
        show(f"Stacks that reach the root, {label}", f"{whole} of {len(samples)}")


@measurement
def short_windows():
    counts = []
    for _ in range(20):
        with window() as session:
            burn(0.03)
        counts.append(len(session.profile.samples))
    show("Samples in a block of 30 ms", f"{min(counts)} to {max(counts)}")

    def empty():
        with window():
            pass

    show("An empty window, right after another", f"{median_seconds(empty, 1000) * 1e3:.3f} ms")
    cold = [(time.sleep(0.12), seconds_of(empty))[1] for _ in range(15)]
    show("An empty window, after a pause", f"{statistics.median(cold) * 1e3:.2f} ms")


@measurement
def closed_gate():
    code = "import time; t = time.perf_counter(); import profcore; print(time.perf_counter() - t)"
    imports = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(15)]
    show("`import profcore`", f"{statistics.median(imports) * 1e3:.2f} ms")
    names = {"profile": profcore.profile, "nullcontext": contextlib.nullcontext}
    ours, null = (
        min(timeit.repeat(f"with {name}(): pass", globals=dict(names), number=50_000)) / 50_000
        for name in names
    )
    show("A closed `with` block, beyond `nullcontext`", f"{(ours - null) * 1e6:.2f} µs")


@measurement
def installed():
    """Both files are processed by site.addpackage, as at start-up, in a new interpreter."""
    ours = Path(profcore.__file__).parent / "integrations" / "profcore.pth"
    code = "import site, sys, time; t = time.perf_counter(); site.addpackage(*sys.argv[1:], set())"
    command = [sys.executable, "-S", "-c", f"{code}; print(time.perf_counter() - t)"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "plain.pth").write_text("import os\n")
        differences = [
            float(subprocess.check_output([*command, ours.parent, ours.name]))
            - float(subprocess.check_output([*command, folder, "plain.pth"]))
            for _ in range(41)
        ]
    extra = statistics.median(differences)
    show("Python's start, beyond a `.pth` of `import os`", f"{extra * 1e3:.3f} ms")


@measurement
def decorated():
    def work():
        return workloads.many_calls(40)

    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "calls.profcore")
        wrapped = window(output=output)(work)
        plain = timeit.timeit(work, number=1_000_000)
        wrapped()
        memory = resident_mb("self")
        profiled = timeit.timeit(wrapped, number=1_000_000)
        grown = resident_mb("self") - memory
        profcore.shutdown()
        sampled = profcore.load(output).total_seconds("decorated.<locals>.work")
    show("A decorated function, a million calls", f"{profiled - plain:.1f} µs a call")
    show("Memory that they add", f"{grown:.1f} MB")
    show("Their sampled time against the plain calls' time", f"{sampled / plain:.2f}")


@measurement
def steady():
    work = workloads.calls()
    memory = resident_mb("self")
    with window() as session:
        burn(0.5, work)
        start = collector_cpu()
        elapsed = seconds_of(lambda: burn(4, work))
        busy = collector_cpu()
        time.sleep(2)
        idle = collector_cpu() - busy
        show("Memory added while recording one thread", f"{resident_mb('self') - memory:.1f} MB")
    show("The collector, one busy thread", f"{100 * (busy - start) / elapsed:.2f}% of a core")
    show("The collector, an idle program", f"{100 * idle / 2:.2f}% of a core")
    with tempfile.TemporaryDirectory() as folder:
        session.profile.save(path := Path(folder, "steady.profcore"))
        size = path.stat().st_size / len(session.profile.samples)
    show("A `.profcore` file", f"{size:.1f} bytes a sample")


def stop_and_report(label, work, seconds):
    profcore.start_profiling(enabled=True)
    burn(seconds, work)
    show(label, f"{seconds_of(lambda: profcore.stop_profiling().report()):.2f} s")


@measurement
def numpy_report():
    stop_and_report("Stop and report, after 10 s of NumPy work", workloads.numpy(), 10)


@measurement
def scipy_report():
    import numpy as np
    from scipy import fft, linalg, signal, sparse

    matrix = np.random.default_rng(0).random((200, 200))

    def work():
        linalg.svd(matrix), fft.fft2(matrix), signal.medfilt2d(matrix)
        return sparse.csr_array(matrix) @ matrix

    stop_and_report("First report, with NumPy and SciPy", work, 1)


def fork_child(seconds):
    """Returns how long the parent spent in fork, and the child's CPU time."""
    start = time.perf_counter()
    if not (child := os.fork()):
        burn(seconds)
        os._exit(0)
    elapsed = time.perf_counter() - start
    usage = os.wait4(child, 0)[2]
    return elapsed, usage.ru_utime + usage.ru_stime


def cpu_at_start_of_child():
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.write(writing, b"%d" % time.process_time_ns())
        os._exit(0)
    os.waitpid(child, 0)
    os.close(writing)
    with open(reading) as answer:
        return int(answer.read()) / 1e9


@measurement
def child_start():
    added = []
    for _ in range(10):
        plain = statistics.median(cpu_at_start_of_child() for _ in range(15))
        with window():
            burn(0.3)
            added.append(statistics.median(cpu_at_start_of_child() for _ in range(15)) - plain)
        profcore.shutdown()
    show(
        "CPU time of a forked child's recorder, until it runs",
        f"{statistics.median(added) * 1e3:.2f} ms",
    )


@measurement
def deep_collector():
    for work in workloads.recursion, workloads.callbacks:
        with window():
            burn(0.5, deep := work())
            start = collector_cpu()
            elapsed = seconds_of(lambda deep=deep: burn(4, deep))
            share = (collector_cpu() - start) / elapsed
        show(f"The collector, {work.__doc__}", f"{100 * share:.2f}% of a core")


@measurement
def forks():
    for megabytes in 0, 500:
        ballast = b"x" * (megabytes << 20)
        differences = []
        for _ in range(6):
            plain = statistics.median(fork_child(0)[0] for _ in range(7))
            with window():
                burn(0.02)
                differences.append(statistics.median(fork_child(0)[0] for _ in range(7)) - plain)
            profcore.shutdown()
        added = statistics.median(differences) * 1e3
        show(f"Added to a `fork` of a parent with {len(ballast) >> 20} MB more", f"{added:.2f} ms")


@measurement
def short_children():
    with window() as session:
        used = sum(fork_child(0.05)[1] for _ in range(200))
    children = [sample for sample in session.profile.samples if sample.pid != os.getpid()]
    off = 100 * (sum(sample.weight_ns for sample in children) / 1e9 / used - 1)
    found = len({sample.pid for sample in children})
    show("200 children of 50 ms: found, and weight against CPU time", f"{found}, {off:+.1f}%")


def in_threads(count):
    threads = [threading.Thread(target=burn, args=(0.05,)) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


GROWING = {
    "duration": lambda size: burn(0.5 * size),
    "threads": lambda size: in_threads(6 * size),
    "processes": lambda size: [fork_child(0.05) for _ in range(6 * size)],
}


def cost_of(kind, size):
    """The CPU time of the collector and of the report, and the growth of the peak memory."""
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with window() as session:
        GROWING[kind](int(size))
    seconds = collector_cpu() + seconds_of(lambda: session.profile.report())
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory)


@measurement
def growth():
    for kind in GROWING:
        commands = ([sys.executable, __file__, "--cost", kind, size] for size in ("1", "10"))
        small, large = (map(float, subprocess.check_output(c).split()) for c in commands)
        seconds, memory = (b / a for a, b in zip(small, large, strict=True))
        show(f"Ten times the {kind}", f"{seconds:.1f} times the time, {memory:.1f} the memory")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--cost", kind, size]:
            cost_of(kind, size)
        case [name]:
            MEASUREMENTS[name]()
        case names:
            for name in names or MEASUREMENTS:
                subprocess.run([sys.executable, __file__, name], check=True)
