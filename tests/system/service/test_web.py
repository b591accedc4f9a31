"""Real frameworks under real servers, set up as docs/servers.md says."""

import http.client
import os
import signal
import socket
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers.machine import require, unshare
from helpers.paths import PROGRAMS
from helpers.running import PROFCORE
from helpers.samples import codes, labels_in, names, samples_in
from helpers.tolerances import about
from programs.processes import wait_until

import profcore

GUNICORN = "gunicorn --workers=2 --bind=fd://{fd}"
UVICORN = "uvicorn --fd={fd} --factory"
UWSGI = f"uwsgi --master --die-on-term --processes=2 --http-socket=fd://{{fd}} -H {sys.prefix}"
BRACES = "/orders/{id}", "/invoices/{id}", "/shops/{shop}/reports/{id}"
ANGLES = "/orders/<int:id>", "/invoices/<id>", "/shops/<shop>/reports/<id>"


@pytest.fixture
def run(continuous):
    folders = f"{PROGRAMS}:{Path(__file__).parent}"
    continuous.variables |= {"PYTHONPATH": folders, "HOME": continuous.folder}
    continuous.variables |= {"PROFCORE_RATE": 1000, "PROFCORE_INTERVAL": 1}
    return continuous


def installed(program):
    return require(str(Path(sys.executable).with_name(program)))


class Service:
    def __init__(self, run, command, prefix=(), **variables):
        listener = run.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = listener.getsockname()
        program, *words = command.format(fd=listener.fileno()).split()
        descriptors = [listener.fileno()]
        self.process = run.start(
            *prefix, installed(program), *words, pass_fds=descriptors, **variables
        )

    def ask(self, request):
        connection = http.client.HTTPConnection(*self.address, timeout=100)
        try:
            connection.request(*request.split())
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def stop(self):
        """uvicorn ends by the signal that stopped it."""
        time.sleep(0.3)  # uWSGI kills a worker that it still counts as busy.
        self.process.terminate()
        status = self.process.wait()
        assert status in (0, -signal.SIGTERM)
        return self.process.finish(status)


@pytest.mark.parametrize(
    ("command", "routes"),
    [
        (f"{UVICORN} apps:fastapi", BRACES),
        (f"{UVICORN} --workers=2 apps:fastapi", BRACES),
        (f"{UVICORN} apps:django_asgi", ANGLES),
        (f"{GUNICORN} --preload --max-requests=4 apps:django()", ANGLES),
        (f"{GUNICORN} --threads=3 apps:flask()", ANGLES),
        (f"{GUNICORN} --worker-class=gevent apps:flask()", ANGLES),
        (f"{UWSGI} --threads=2 --module=apps:flask()", ANGLES),
    ],
    ids=["FastAPI", "workers", "Django by ASGI", "Django", "Flask", "gevent", "uWSGI"],
)
def test_time_is_split_by_route(run, command, routes):
    service = Service(run, command)
    requests = ["GET /orders/{}", "POST /invoices/{}", "GET /shops/s{}/reports/0"]
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(service.ask, [r.format(n) for n in range(5) for r in requests]))
    assert {status for status, _ in answers} == {200}
    assert [service.ask(f"GET /secret/{n}")[0] for n in range(20)] == [404] * 20
    service.stop()
    profile = profcore.load(run.cwd / "out")
    functions = "burn_a", "burn_b", "burn_child"
    for function, request, route in zip(functions, requests, routes, strict=True):
        assert labels_in(profile, function) == {"method": request.split()[0], "route": route}
        assert profile.total_seconds(function) == about(0.25, 5)
    for pid, count in Counter(int(body) for _, body in answers).items():
        assert profile.filter(pid=pid).total_seconds("burn") == about(0.05 * count, count)
    assert {s.labels.get("route") for s in profile.samples} <= {None, "[unmatched]", *routes}
    assert "samples-lost" not in codes(profile)
    assert list(run.tmp.iterdir()) == []


@pytest.mark.parametrize(
    "command",
    [f"{UVICORN} apps:fastapi", f"{GUNICORN} --threads=3 apps:flask()"],
    ids=["ASGI", "WSGI"],
)
def test_only_slow_requests_are_saved_each_with_its_own_time(run, command):
    service = Service(run, command, PROFCORE=1, PROFCORE_OUTPUT="", SAVE=1)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(service.ask, ["GET /orders/1"] * 4))
        early = set(run.cwd.glob("slow-*"))
        slow = pool.submit(service.ask, "GET /shops/s/reports/10")
        while not slow.done():
            service.ask("POST /invoices/1")
    wait_until(lambda: list(run.cwd.glob("slow-*reports*.profcore")))
    service.stop()
    (path,) = run.cwd.glob("slow-*reports*")
    profile = profcore.load(path)
    assert all("burn_child" in names(sample) for sample in samples_in(profile, "burn"))
    assert [profile.total_seconds(name) for name in ("burn", "burn_child")] == [about(0.05)] * 2
    assert profile.windows[0].name.startswith("GET /shops/")
    for other in set(run.cwd.glob("slow-*")) - early:
        assert profcore.load(other).duration_seconds > 0.3
    assert list(run.cwd.glob("profcore-*")) == []


@pytest.mark.parametrize(
    "command",
    [
        f"{GUNICORN} --env=PROFCORE=continuous apps:flask()",
        f"{UWSGI} --env=PROFCORE=continuous --module=apps:flask()",
    ],
    ids=["gunicorn", "uWSGI"],
)
def test_the_server_itself_may_set_the_variable(run, command):
    service = Service(run, command, PROFCORE="")
    for _ in range(4):
        service.ask("GET /orders/1")
    service.stop()
    assert profcore.load(run.cwd / "out").total_seconds("burn_a") == about(0.2, 4)


def test_a_containers_first_process_is_recorded_and_visited_from_both_sides(run):
    prefix = unshare("--pid", "--fork", "--mount-proc")
    service = Service(run, f"{UVICORN} apps:fastapi", prefix=prefix)
    assert [service.ask("GET /orders/1") for _ in range(5)] == [(200, b"1")] * 5
    pid = Path(f"/proc/{service.process.pid}/task/{service.process.pid}/children").read_text()
    inside = [require("nsenter"), "--pid", "--mount", "--target", pid.strip()]
    assert "Server.main_loop" in run.command(*inside, PROFCORE, "dump", "1").stdout
    assert "Server.main_loop" in run.profcore("dump", pid.strip()).stdout
    os.kill(int(pid), signal.SIGTERM)
    service.process.finish()
    assert profcore.load(run.cwd / "out").total_seconds("burn_a") == about(0.25, 5)


def test_with_the_gate_closed_the_middleware_only_passes_requests_on(run):
    service = Service(run, f"{UVICORN} apps:fastapi", PROFCORE="", SAVE=1)
    assert service.ask("GET /shops/s/reports/4") == (200, str(service.process.pid).encode())
    assert "profcore/_native" not in Path(f"/proc/{service.process.pid}/maps").read_text()
    service.stop()
    assert list(run.cwd.iterdir()) == list(run.tmp.iterdir()) == []


def test_a_wsgi_body_is_closed_once_and_its_labels_stay_out_of_the_server(run):
    source = """
        from wsgiref.validate import validator
        from wsgiref.util import setup_testing_defaults
        closed = []
        def app(environ, start_response):
            start_response("200 OK", [("Content-Type", "text/plain")])
            try:
                burn_a(0.05), (yield b"one"), (yield b"two")
            finally:
                closed.append(burn_child(0.05))
        setup_testing_defaults(environ := {"QUERY_STRING": ""})
        body = validator(profcore.web.WSGIMiddleware(app))(environ, lambda *_: print)
        first = next(body)
        burn_b(0.05)
        body.close()
        hand_over(first=first, closed=len(closed))
    """
    result = run(source)
    assert (result.first, result.closed) == (b"one", 1)
    profile = profcore.load(run.cwd / "out")
    labels = {"method": "GET", "route": "[unmatched]"}
    assert labels_in(profile, "burn_a") == labels_in(profile, "burn_child") == labels
    assert labels_in(profile, "burn_b") == {}


TASKS = """
from celery import Celery
from work import burn_a, burn_b
app = Celery(broker="redis+socket://{0}", backend="redis+socket://{0}")
@app.task(name="mail")
def mail(): burn_a(0.1)
@app.task(name="resize")
def resize(): burn_b(0.1)
"""


@pytest.mark.parametrize("pool", ["--max-tasks-per-child=2", "--pool=threads"])
def test_celerys_tasks_are_labelled_with_their_names(run, pool):
    address = run.tmp.parent / "r"
    words = ["--port", "0", "--unixsocket", address, "--save", ""]
    run.start(require("redis-server"), *words, cwd=run.folder)
    wait_until(address.exists)
    (run.cwd / "tasks.py").write_text(TASKS.format(address))
    words = ["-A", "tasks", "worker", "--concurrency=2", "--without-mingle", "--without-gossip"]
    worker = run.start(installed("celery"), *words, pool)
    source = (
        "from tasks import app\nfor r in list(map(app.send_task, ['mail', 'resize'] * 3)): r.get()"
    )
    run.python("-c", source, PROFCORE="")
    worker.terminate()
    worker.finish()
    profile = profcore.load(run.cwd / "out")
    for function, name in ("burn_a", "mail"), ("burn_b", "resize"):
        assert labels_in(profile, function) == {"celery_task": name}
        assert profile.total_seconds(function) == about(0.3, 3)
