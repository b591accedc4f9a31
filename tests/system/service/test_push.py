"""What servers get, decoded by others' code, and what becomes of it when they misbehave."""

import base64
import re
import socket
import ssl
import sys
import uuid
from itertools import pairwise

import pytest
import trustme
from helpers.machine import tool
from helpers.samples import diagnostics
from helpers.sink import Sink, answer, otlp_profile, otlp_seconds, pyroscope_series, service
from helpers.tolerances import about
from programs.processes import wait_until

import profcore

WORK = """
    with profcore.labels(route="/a/{id}"):
        burn_a(0.3)
    with profcore.labels(route="/b", **{"odd name": "é"}):
        thread = threading.Thread(target=profcore.labels(route="/b")(burn_b), args=(0.2,))
        thread.start(), thread.join()
        sum(range(3_000_000))
"""
WAITING = "burn_a(0.3); print(flush=True); sys.stdin.read()"


@pytest.fixture
def run(continuous):
    continuous.variables |= {"PROFCORE_OUTPUT": "", "PROFCORE_RATE": 1000}
    return continuous


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


def start(run, source=WAITING, **variables):
    process = run.start(sys.executable, run.write(source), stdin=-1, **variables)
    process.stdout.readline()
    return process


def pprof(run, bodies, *flags):
    paths = [run.folder / f"{number}.pb" for number in range(len(bodies))]
    for path, body in zip(paths, bodies, strict=True):
        path.write_bytes(pyroscope_series(body).pprof)
    return tool("go", "tool", "pprof", "-symbolize=none", *flags, *paths)


def test_otlp_gets_each_interval_with_its_labels_and_resource(run, sink):
    variables = {
        "PROFCORE_OTLP_URL": f" {sink.url}/base/ ",
        "OTEL_SERVICE_NAME": "shop",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment=eu%2Cwest, service.name=outranked",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-key=a%20b",
    }
    assert run(WORK, **variables).stderr == ""
    assert list(run.cwd.iterdir()) == list(run.tmp.iterdir()) == []
    for request in sink.requests:
        assert request.path == "/base/v1development/profiles"
        assert request.headers["content-type"] == "application/x-protobuf"
        assert request.headers["x-key"] == "a b"
    assert otlp_seconds(sink.accepted(), "burn_a", "route") == {"/a/{id}": about(0.3)}
    assert otlp_seconds(sink.accepted(), "burn_b", "route") == {"/b": about(0.2)}
    profiles = list(map(otlp_profile, sink.accepted()))
    assert len({profile.raw.profile_id for profile in profiles}) == len(profiles) > 1
    for a, b in pairwise(profile.raw for profile in profiles):
        assert a.time_unix_nano + a.duration_nano <= b.time_unix_nano
    for profile in profiles:
        assert profile.kind == ("cpu", "nanoseconds")
        assert profile.resource["service.name"] == "shop"
        assert profile.resource["deployment.environment"] == "eu,west"
        for table in ("mapping", "location", "function", "attribute", "stack"):
            assert getattr(profile.tables, f"{table}_table")[0].ByteSize() == 0
    samples = [sample for profile in profiles for sample in profile.samples]
    assert {name for sample in samples for name in sample.labels} == {"route", "odd name"}
    assert {"cpython", "native"} <= {kind for sample in samples for kind in sample.stack.values()}
    for order in (list(sample.stack) for sample in samples if "burn_a" in sample.stack):
        assert order.index("burn_a") < order.index("<module>")


def test_pyroscope_gets_what_its_own_client_sends(run, sink):
    theirs = f"""
        import pyroscope
        pyroscope.configure(
            application_name="shop", server_address="{sink.url}", tags={{"env": "eu"}},
            basic_auth_username="me", basic_auth_password="p@ss/word", tenant_id="tenant",
        )
        with pyroscope.tag_wrapper({{"route": "/a/{{id}}"}}):
            burn_a(0.5)
        pyroscope.shutdown()
    """
    run(theirs, PROFCORE="")
    model, sink.requests = sink.requests[0], []
    variables = {
        "PROFCORE_PYROSCOPE_URL": sink.url.replace("//", "//me:p@ss/word@"),
        "PROFCORE_PYROSCOPE_HEADERS": "X-Scope-OrgID=tenant",
        "PROFCORE_SERVICE": "shop",
        "OTEL_RESOURCE_ATTRIBUTES": "env=eu",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-key=for another server",
    }
    run(WORK, PROFCORE_RATE="", PROFCORE_INTERVAL="", **variables)
    (ours,) = sink.requests
    assert ours.path == model.path and "x-key" not in ours.headers
    for name in ("content-type", "content-encoding", "authorization", "x-scope-orgid"):
        assert ours.headers[name] == model.headers[name] is not None
    series, model_series = pyroscope_series(ours.body), pyroscope_series(model.body)
    assert series.labels.keys() == model_series.labels.keys() | {"host.name"}
    for name in ("__name__", "service_name", "env", "process.runtime.version"):
        assert series.labels[name] == model_series.labels[name]
    assert uuid.UUID(series.id) and uuid.UUID(model_series.id)

    def outline(request):
        raw = pprof(run, [request.body], "-raw")
        head = re.search(r"PeriodType.*\nPeriod.*\n", raw)[0], re.search(r"Samples:\n.*", raw)[0]
        return head, "route:[/a/{id}]" in raw

    assert outline(ours) == outline(model)


def test_pprof_finds_each_routes_time_in_what_pyroscope_gets(run, sink):
    run(WORK, PROFCORE_PYROSCOPE_URL=sink.url)
    for route, function, seconds in ("/a/.id.", "burn_a", 0.3), ("/b", "burn_b", 0.2):
        top = pprof(run, sink.accepted(), "-top", "-unit=ms", f"-tagfocus=route={route}")
        found = re.search(rf"([\d.]+)ms +[\d.]+% +{function}\n", top)
        assert float(found[1]) / 1000 == about(seconds)
    assert set(re.findall(r"^ *(\w+): Total", pprof(run, sink.accepted(), "-tags"), re.M)) == {
        "route",
        "odd_name",
    }


def test_both_servers_can_link_samples_to_spans(run, sink):
    source = """
        from opentelemetry.sdk.trace import TracerProvider
        with TracerProvider().get_tracer("test").start_as_current_span("request") as span:
            burn_a(0.1)
        context = span.get_span_context()
        hand_over(ids=(context.trace_id, context.span_id), attributes=dict(span.attributes))
    """
    with Sink() as other:
        result = run(source, PROFCORE_OTLP_URL=sink.url, PROFCORE_PYROSCOPE_URL=other.url)
    samples = [s for body in sink.accepted() for s in otlp_profile(body).samples]
    links = {(s.link.trace_id, s.link.span_id) for s in samples if "burn_a" in s.stack}
    assert links == {(result.ids[0].to_bytes(16), result.ids[1].to_bytes(8))}
    assert result.attributes == {"pyroscope.profile.id": f"{result.ids[1]:016x}"}
    assert f"span_id:[{result.ids[1]:016x}]" in pprof(run, other.accepted(), "-raw")


def test_nothing_is_sent_without_a_url_of_profcores_own(run, sink):
    names = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT", "http_proxy"
    run("burn_a(0.3)", **{name.upper(): sink.url for name in names})
    assert sink.requests == []


def test_a_redirection_is_not_followed(run, sink):
    with Sink() as elsewhere:
        sink.answer = answer(307, location=elsewhere.url)
        assert "307" in run("burn_a(0.1)", PROFCORE_OTLP_URL=sink.url).stderr
    assert elsewhere.requests == []


@pytest.mark.parametrize("fault", [None, "authority", "name"])
def test_tls_is_verified_both_ways(run, fault):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("other.example" if fault == "name" else "127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    client = authority.issue_cert("client.example")
    files = {
        "CERTIFICATE": (trustme.CA() if fault == "authority" else authority).cert_pem,
        "CLIENT_CERTIFICATE": client.cert_chain_pems[0],
        "CLIENT_KEY": client.private_key_pem,
    }
    for name, blob in files.items():
        blob.write_to_path(run.cwd / name)
        run.variables[f"OTEL_EXPORTER_OTLP_{name}"] = name
    with Sink(tls) as sink:
        result = run("burn_a(0.3); time.sleep(0.3)", PROFCORE_OTLP_URL=sink.url)
    assert ("certificate is not trusted" in result.stderr) == bool(fault)
    assert otlp_seconds(sink.accepted(), "burn_a") == ({} if fault else {None: about(0.3)})


def test_a_busy_server_gets_everything_later_and_no_sooner_than_it_asks(run, sink):
    sink.answers = [answer(429, retry_after=2), answer(503)]
    process = start(run, PROFCORE_OTLP_URL=sink.url)
    sink.await_requests(4)
    process.finish()
    first, second, third = sink.requests[:3]
    assert first.body == second.body == third.body and second.time - first.time >= 2
    assert otlp_seconds(sink.accepted(), "burn_a") == {None: about(0.3)}


def test_a_server_that_comes_up_late_gets_everything(run, cli):
    with socket.socket() as unheard:
        unheard.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        process = start(run, PROFCORE_OTLP_URL=f"http://127.0.0.1:{port}")
        wait_until(lambda: re.search(f"{port}.*refused", cli("ps").stdout))
        with Sink(port=port) as sink:
            sink.await_requests(1)
            process.finish()
    assert otlp_seconds(sink.accepted(), "burn_a") == {None: about(0.3)}


REJECTION = service.ExportProfilesServiceResponse(
    partial_success={"rejected_profiles": 1, "error_message": "too old"}
).SerializeToString()


@pytest.mark.parametrize(
    ("reply", "word"),
    [
        (answer(500), "500"),
        (answer(400, b"bad \x1b[2J\xff label"), "label"),
        (answer(200, b"<html>", content_type="text/html"), "not that of OTLP"),
        (answer(200, REJECTION), "too old"),
    ],
    ids=["500", "400", "a page", "rejected"],
)
def test_what_a_server_refuses_is_sent_once_and_counted(run, sink, reply, word):
    sink.answer = reply
    source = "burn_a(0.3); await_files(3)"
    result = run(source, PROFCORE_OTLP_URL=sink.url, PROFCORE_OUTPUT="out")
    assert len({request.body for request in sink.requests}) == len(sink.requests)
    (line,) = [line for line in result.stderr.splitlines() if word in line]
    assert f" {len(sink.requests)} " in line and "\x1b" not in line
    profile = profcore.load(run.cwd / "out")
    assert profile.total_seconds("burn_a") == about(0.3)
    assert word in diagnostics(profile, "push-failed")[0].message


@pytest.mark.parametrize("reply", [None, b"\x00\xffgarbage\r\n" * 1000], ids=["mute", "garbage"])
def test_a_mute_or_babbling_server_holds_up_neither_the_files_nor_the_exit(run, sink, reply):
    sink.answer = reply
    variables = {"PROFCORE_OUTPUT": "out", "OTEL_EXPORTER_OTLP_TIMEOUT": 1_000_000}
    result = run("burn_a(0.3); await_files(3)", PROFCORE_PYROSCOPE_URL=sink.url, **variables)
    assert sink.requests and "Pyroscope" in result.stderr
    assert profcore.load(run.cwd / "out").total_seconds("burn_a") == about(0.3)


@pytest.mark.parametrize("by_argument", [False, True])
def test_credentials_reach_the_server_and_nothing_else(run, sink, cli, by_argument):
    url, secrets = sink.url.replace("//", "//me:hunter2@"), [b"hunter2", b"s3cr3t-token"]
    basic = base64.b64encode(b"me:hunter2")
    sink.answer = answer(400, b"you sent hunter2, s3cr3t-token and " + basic)
    (run.folder / "url").write_text(url)
    variables = {"PROFCORE_OUTPUT": "out", "OTEL_EXPORTER_OTLP_HEADERS": "x-key=s3cr3t-token"}
    variables |= {"PROFCORE": ""} if by_argument else {"PROFCORE_OTLP_URL": url}
    source = (
        "with profcore.profile(enabled=True): reader_pid()\n"  # It began before it knew of them.
    )
    source += "profcore.start_continuous(enabled=True, otlp_url=open('../url').read()); "
    process = start(run, source + f"await_files(3); {WAITING}", **variables)
    wait_until(lambda: "you sent" in cli("ps").stdout)  # The files do not wait for the server.
    texts = [cli("ps").stdout.encode()]
    texts += [
        path.read_bytes() for path in run.tmp.rglob("*") if path.suffix in (".order", ".spool")
    ]
    texts += [open(f"/proc/{process.readers()[0]}/cmdline", "rb").read()]  # noqa: SIM115
    texts.append(process.finish().stderr.encode())
    texts += [d.message.encode() for d in profcore.load(run.cwd / "out").diagnostics]
    assert b"you sent" in texts[0] and len(texts) > 5
    assert not [text for text in texts for secret in (*secrets, basic) if secret in text]
    assert sink.requests[0].headers["authorization"] == f"Basic {basic.decode()}"
    assert sink.requests[0].headers["x-key"] == "s3cr3t-token"


def test_names_that_no_server_gets_are_counted_without_any_file(run, sink):
    source = """
        for first in range(0, 80, 16):
            with profcore.labels(**{f"name{first + n}": 1 for n in range(16)}):
                burn_a(0.05)
    """
    (line,) = run(source, PROFCORE_OTLP_URL=sink.url).stderr.splitlines()
    assert "over 64 names" in line and "left out" in line
    samples = [sample for body in sink.accepted() for sample in otlp_profile(body).samples]
    assert len({name for sample in samples for name in sample.labels}) == 64
