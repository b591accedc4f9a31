"""What it costs to leave profcore on: python benchmarks/service.py [NAME...] [--seconds N]

Everything that is pushed goes to a server of this script's, on loopback.
"""

import argparse
import contextlib
import http.server
import json
import os
import selectors
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from reader import cpu_of, status_mb
from table import measurement, parse, show

import profcore

SHOP = Path(__file__).resolve().parent / "peers" / "shop.py"
PROFCORE = Path(sys.executable).with_name("profcore")
CONNECTIONS, TURN = 8, 40
WEEK = 7 * 24 * 360


class Sink(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def sink():
    server = http.server.HTTPServer(("127.0.0.1", 0), Sink)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


class Program(contextlib.ExitStack):
    def __init__(self, *words, descriptors=(), **variables):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.output, self.spools = self.folder / "profiles", self.folder / "tmp"
        self.spools.mkdir()
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("PROFCORE", "OTEL"))}
        variables |= {"TMPDIR": self.spools, "PYTHONHASHSEED": 0}
        self.process = subprocess.Popen(
            [sys.executable, *map(str, words)],
            env=kept | {name: str(value) for name, value in variables.items()},
            cwd=self.folder,
            pass_fds=descriptors,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.callback(self.stop)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.communicate()

    def reader(self):
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if os.fsencode(self.spools) in path.read_bytes():
                    return int(path.parent.name)
        return None

    def clocks(self):
        """The CPU time of the process, that of its collector among it, and the reader's."""
        pid, reader, collector = self.process.pid, self.reader(), 0
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                if (task / "comm").read_text() == "profcore\n":
                    collector = int((task / "schedstat").read_text().split()[0]) / 1e9
        return cpu_of(pid), collector, cpu_of(reader) if reader else 0


class Shop(Program):
    def __init__(self, variant, **variables):
        listener = socket.create_server(("127.0.0.1", 0))
        if variant == "profcore":
            variables = {"PROFCORE": "continuous", **variables}
        with listener:
            words = SHOP, variant, listener.fileno()
            super().__init__(*words, descriptors=[listener.fileno()], **variables)
            address = listener.getsockname()
        self.latencies, self._count = [], 0
        self._selector = self.enter_context(selectors.DefaultSelector())
        for _ in range(CONNECTIONS):
            connection = self.enter_context(socket.create_connection(address))
            self._selector.register(connection, selectors.EVENT_READ)

    def ask(self, paths):
        """Each connection has one request on its way. Returns the last answer's body."""
        waiting, free = {}, [key.fileobj for key in self._selector.get_map().values()]
        paths, body = list(paths), b""
        while paths or waiting:
            while paths and free:
                waiting[connection := free.pop()] = time.perf_counter(), b""
                connection.sendall(f"GET {paths.pop()} HTTP/1.1\r\nHost: shop\r\n\r\n".encode())
            for key, _ in self._selector.select():
                start, answer = waiting[connection := key.fileobj]
                head, _, body = (answer := answer + connection.recv(1 << 16)).partition(b"\r\n\r\n")
                waiting[connection] = start, answer
                if body and len(body) >= int(head.split(b"content-length: ")[1].split()[0]):
                    self.latencies.append(time.perf_counter() - waiting.pop(connection)[0])
                    free.append(connection)
        return body

    def take_turn(self):
        self._count += TURN
        self.ask(f"/{'orders' if n % 4 else 'invoices'}/{self._count + n}" for n in range(TURN))


def take_turns(shops, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for shop in shops:
            shop.take_turn()
        shops = shops[::-1]


def compared(variant, seconds, **variables):
    """Beside a plain service: percent more CPU time, its collector's and reader's, and p99."""
    with Shop("plain") as plain, Shop(variant, **variables) as other:
        take_turns([plain, other], 45)  # The first intervals read symbols and source files.
        plain.latencies, other.latencies = [], []
        before = plain.clocks(), other.clocks()
        take_turns([plain, other], seconds)
        (base, _, _), (own, collector, reader) = (
            [now - then for now, then in zip(shop.clocks(), clocks, strict=True)]
            for shop, clocks in zip((plain, other), before, strict=True)
        )
        p99 = [statistics.quantiles(shop.latencies, n=100)[-1] for shop in (plain, other)]
        shares = (own + reader) / base - 1, collector / base, reader / base, p99[1] / p99[0] - 1
        return *(100 * share for share in shares), base / len(plain.latencies), base / seconds


def with_error(values):
    return f"{statistics.mean(values):+.1f} ± {statistics.stdev(values) / len(values) ** 0.5:.1f}"


@measurement
def load():
    """Two services take turns at the same requests, so each is busy less than half of the time."""
    url = sink()
    variants = {
        "nothing": ("plain", {}),
        "PROFCORE=1, and no labels": ("plain", {"PROFCORE": 1}),
        "continuous, and no labels": ("plain", {"PROFCORE": "continuous"}),
        "profcore, to files": ("profcore", {}),
        "profcore, to a server": ("profcore", {"PROFCORE_PYROSCOPE_URL": url}),
        "Pyroscope's SDK": ("pyroscope", {"SHOP_SERVER": url}),
    }
    for name, (variant, variables) in variants.items():
        if OPTIONS.only in name:
            rounds = [
                compared(variant, OPTIONS.seconds or 20, **variables) for _ in range(OPTIONS.rounds)
            ]
            total, collector, reader, p99, request, busy = zip(*rounds, strict=True)
            mean = statistics.mean
            parts = f"collector {mean(collector):.2f}, reader {mean(reader):.2f}"
            show(f"More CPU time with {name}", f"{with_error(total)}% ({parts})")
            show("    p99 latency", f"{with_error(p99)}%")
            show(
                "    A plain request",
                f"{mean(request) * 1e6:.0f} µs; {mean(busy):.0%} of a core in all",
            )


@measurement
def idle():
    seconds = OPTIONS.seconds or 60
    variants = {"PROFCORE=continuous": {}, "PROFCORE=1": {"PROFCORE": 1}}
    with contextlib.ExitStack() as stack:
        shops = {name: stack.enter_context(Shop("profcore", **v)) for name, v in variants.items()}
        take_turns(list(shops.values()), 2)
        time.sleep(12)
        before = [shop.clocks() for shop in shops.values()]
        time.sleep(seconds)
        for (name, shop), clocks in zip(shops.items(), before, strict=True):
            own, collector, reader = (
                100 * (a - b) / seconds for a, b in zip(shop.clocks(), clocks, strict=True)
            )
            parts = f"collector {collector:.3f}, reader {reader:.3f}; uvicorn {own - collector:.3f}"
            show(f"An idle service with {name}", f"{collector + reader:.3f}% of a core ({parts})")


@measurement
def routes():
    with Shop("profcore", PROFCORE_OUTPUT="profiles") as shop:
        end = time.monotonic() + (OPTIONS.seconds or 60)
        while time.monotonic() < end:
            shop.ask(["/async/200", "/sync/300"] * 8)
        clocks = json.loads(shop.ask(["/clocks"]))
        shop.process.send_signal(signal.SIGINT)
        shop.process.wait()
        profile = profcore.load(shop.output)
        for route, seconds in clocks.items():
            found = profile.filter(labels={"route": route}).total_seconds("work")
            show(
                f"Time of {route}, against {seconds:.1f} s by its threads' clocks",
                f"{found / seconds - 1:+.1%}",
            )


TIMING = """
import timeit, profcore
def block():
    with profcore.labels(route="/orders/{id}", user=42): pass
print(min(timeit.repeat(block, number=20_000, repeat=15)) / 20_000 * 1e6, flush=True)
"""


@measurement
def labels():
    for name, gate in ("open", "continuous"), ("closed", ""):
        with Program("-c", TIMING, PROFCORE=gate) as program:
            show(
                f"`labels()` with the gate {name}",
                f"{float(program.process.stdout.readline()):.2f} µs",
            )


THREADS = """
import threading, time
def nested(depth): return nested(depth - 1) if depth else threading.Event().wait()
for n in range(199): threading.Thread(target=nested, args=(n % 30,), daemon=True).start()
print(flush=True)
while True: sum(range(1000))
"""


@measurement
def dump():
    for gate in "1", "continuous":
        with Program("-c", THREADS, PROFCORE=gate) as program:
            program.process.stdout.readline()
            times = []
            for _ in range(7):
                time.sleep(0.3)
                start = time.perf_counter()
                text = subprocess.check_output([PROFCORE, "dump", str(program.process.pid)])
                times.append(time.perf_counter() - start)
                assert b"200 threads" in text
            figures = f"median {statistics.median(times):.2f} s, at most {max(times):.2f} s"
            show(f"`profcore dump` of 200 threads, with PROFCORE={gate}", figures)


RECYCLING = """
import os, sys, time, profcore
from profcore.options import continuous
continuous.SHORTEST_INTERVAL = 0
profcore.start_continuous(output="profiles", interval=0.01, otlp_url=sys.argv[1], rate=1000)
for worker in range(10**9):
    if not (pid := os.fork()):
        for request in range(30):
            with profcore.labels(route=f"/{request % 7}", user=worker * 30 + request):
                sum(range(100_000))
            time.sleep(0.005)
        os._exit(0)
    os.waitpid(pid, 0)
"""


def megabytes(folder):
    blocks = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            blocks += path.stat().st_blocks
    return blocks * 512 / 1e6


@measurement
def week():
    """Each interval is 10 ms, and a worker lives for about 25 of them."""
    seconds, moments = OPTIONS.seconds or WEEK / 100, []
    with Program("-c", RECYCLING, sink(), PROFCORE=1, PROFCORE_KEEP_MB=8) as program:
        pid, end = program.process.pid, time.monotonic() + seconds
        time.sleep(2)
        while time.monotonic() < end:
            reader = program.reader()
            own = sum(
                len(list((task / "fd").iterdir())) for task in Path(f"/proc/{pid}/task").iterdir()
            )
            sizes = status_mb(pid, "VmRSS"), status_mb(reader, "VmRSS")
            counts = own, len(os.listdir(f"/proc/{reader}/fd"))
            moments.append((*sizes, *counts, megabytes(program.spools), megabytes(program.output)))
            time.sleep(1)
        intervals = max(
            int(path.stem.rpartition("-")[2]) for path in program.output.glob("*.profcore")
        )
    show("Intervals delivered", f"{intervals:,}; a week has {WEEK:,}")
    names = ["The program, MB", "The reader, MB", "The program's descriptors", "The reader's"]
    for name, column in zip(
        [*names, "The spool, MB", "The directory, MB"], zip(*moments, strict=True), strict=True
    ):
        size = len(column) // 4
        peaks = (max(column[n * size : (n + 1) * size]) for n in range(4))
        show(f"{name}: the most in each quarter", ", ".join(f"{peak:.3g}" for peak in peaks))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="a part of the name of one of load's rows")
    OPTIONS, chosen = parse(parser, __name__)
    for each in chosen:
        each()
