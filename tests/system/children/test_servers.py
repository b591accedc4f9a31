"""Real servers whose master forks the workers."""

import os
import signal
import socket
import sys
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers.machine import require
from helpers.samples import codes, names, samples_in
from helpers.tolerances import about

import profcore

APP = """
import os, profcore, work
def application(environ, start_response):
    with profcore.profile("request"):
        work.burn_a(0.04)
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]
"""


class Server:
    """It gets a listening socket, so a request waits until a worker is ready."""

    def __init__(self, run, listener, words, variables):
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        words = [str(word).format(fd=listener.fileno()) for word in words]
        variables = {"PROFCORE_OUTPUT": "out.profcore", **variables}
        self.process = run.start(*words, pass_fds=[listener.fileno()], **variables)
        self.served = Counter()

    def ask_until(self, workers):
        """Until so many different workers have answered."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + 60
        with ThreadPoolExecutor(4) as pool:
            while len(self.served) < workers:
                assert time.monotonic() < deadline
                answers = pool.map(lambda _: opener.open(self.url, timeout=60).read(), range(4))
                self.served.update(map(int, answers))

    def stop(self, number):
        time.sleep(0.2)  # uWSGI skips the exit handlers of a worker that it still counts as busy.
        self.process.send_signal(number)
        return self.process.finish()


@pytest.fixture
def serve(run):
    (run.cwd / "app.py").write_text(APP)

    def serve(program, *words, **variables):
        path = require(str(Path(sys.executable).with_name(program)))
        listener = run.enter_context(socket.create_server(("127.0.0.1", 0)))
        return Server(run, listener, [path, *words], variables)

    return serve


@pytest.mark.parametrize(
    ("gate", "flags"),
    [
        ("1", []),
        ("1", ["--lazy-apps"]),
        ("all", []),
        ("all", ["--lazy-apps"]),
        ("1", ["--threads=2"]),
        ("1", ["--py-call-osafterfork"]),
        ("all", ["--py-call-uwsgi-fork-hooks"]),
    ],
)
def test_each_worker_of_uwsgi_is_a_process_of_its_own(run, serve, gate, flags):
    words = ["--master", "--processes=2", "--http-socket=fd://{fd}", "--wsgi-file=app.py"]
    server = serve("uwsgi", *words, f"--virtualenv={sys.prefix}", *flags, PROFCORE=gate)
    server.ask_until(workers=2)
    assert "profcore: saved" in server.stop(signal.SIGINT).stderr
    assert [path.name for path in run.cwd.glob("*.profcore")] == ["out.profcore"]
    profile = profcore.load(run.cwd / "out.profcore")
    for pid, requests in server.served.items():
        assert profile.filter(pid=pid).total_seconds("burn_a") == about(0.04 * requests, requests)
    stacks = {tuple(names(sample, "python")) for sample in samples_in(profile, "burn")}
    assert stacks == {("application", "burn_a", "burn")}
    assert not codes(profile) & {"samples-lost", "process-cut-short"}
    assert list(run.tmp.iterdir()) == []


@pytest.mark.parametrize("gate", ["1", "all"])
def test_a_reader_writes_the_file_of_a_uwsgi_that_is_killed(run, serve, gate):
    words = ["--master", "--processes=2", "--http-socket=fd://{fd}", "--wsgi-file=app.py"]
    server = serve("uwsgi", *words, f"--virtualenv={sys.prefix}", PROFCORE=gate)
    server.ask_until(workers=2)
    time.sleep(0.2)
    for pid in (server.process.pid, *server.served):
        os.kill(pid, signal.SIGKILL)
    server.process.finish(-signal.SIGKILL)
    assert [path.name for path in run.cwd.glob("*.profcore*")] == ["out.profcore"]
    profile, requests = profcore.load(run.cwd / "out.profcore"), server.served.total()
    assert profile.total_seconds("burn_a") == about(0.04 * requests, requests)
    assert list(run.tmp.iterdir()) == []


def test_gunicorns_workers_are_not_blamed_for_profcores_own_time(run, serve):
    (run.cwd / "app.py").write_text(APP.replace('"request"', '"request", output="{pid}.html"'))
    words = ["--workers=2", "--bind=fd://{fd}", "--max-requests=2", "app:application"]
    server = serve("gunicorn", *words, PROFCORE="all", HOME=run.folder)
    server.ask_until(workers=3)
    server.stop(signal.SIGTERM)
    profile = profcore.load(run.cwd / "out.profcore")
    requests = server.served.total()
    assert profile.total_seconds("burn_a") == about(0.04 * requests, requests)
    assert "uncaptured-child" not in codes(profile)


def test_uwsgis_request_threads_are_sampled_without_a_window_of_their_own(run, serve):
    (run.cwd / "app.py").write_text(APP.replace('"request"', "enabled=False"))
    words = ["--master", "--processes=2", "--threads=4", "--http-socket=fd://{fd}"]
    words += ["--wsgi-file=app.py", f"--virtualenv={sys.prefix}"]
    server = serve("uwsgi", *words, PROFCORE="all")
    server.ask_until(workers=2)
    server.stop(signal.SIGINT)
    profile, requests = profcore.load(run.cwd / "out.profcore"), server.served.total()
    assert profile.total_seconds("burn_a") == about(0.04 * requests, requests)
