"""A server on loopback that takes pushed profiles, and decoders that are not profcore's."""

import gzip
import http.server
import threading
import time
from collections import Counter
from types import SimpleNamespace

from google.protobuf import empty_pb2, unknown_fields
from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2 as service
from programs.processes import wait_until


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        sink, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body)
        request.time = time.monotonic()
        request.answer = sink.answers.pop(0) if sink.answers else sink.answer
        sink.requests.append(request)
        if request.answer is None:
            sink.closing.wait()
        else:
            self.wfile.write(request.answer)


def answer(status=200, body=b"", **headers):
    lines = [f"HTTP/1.0 {status} Whatever", f"content-length: {len(body)}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Sink(http.server.ThreadingHTTPServer):
    """It sends each of `answers` once, and then `answer`. For None it sends nothing, ever."""

    def __init__(self, tls=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.requests, self.answers, self.answer = [], [], answer()
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client may give up."""

    def await_requests(self, count):
        wait_until(lambda: len(self.requests) >= count)

    def accepted(self):
        return [request.body for request in self.requests if request.answer == answer()]


def _fields(data, number):
    message = empty_pb2.Empty.FromString(data)
    return [f.data for f in unknown_fields.UnknownFieldSet(message) if f.field_number == number]


def pyroscope_series(body):
    """Of a `PushRequest`, for which no package has classes."""
    (series,) = _fields(body, 1)
    (sample,) = _fields(series, 2)
    pairs = [(_fields(p, 1)[0].decode(), _fields(p, 2)[0].decode()) for p in _fields(series, 1)]
    assert len(dict(pairs)) == len(pairs)
    (pprof,), (id,) = _fields(sample, 1), _fields(sample, 2)
    return SimpleNamespace(labels=dict(pairs), pprof=pprof, id=id.decode())


def otlp_profile(body):
    """Each of its `samples` has `stack`, leaf first, `labels`, `link` and `value`."""
    request = service.ExportProfilesServiceRequest.FromString(body)
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size
    tables, (resource,) = request.dictionary, request.resource_profiles
    (scope,) = resource.scope_profiles
    (profile,) = scope.profiles
    text = tables.string_table

    def attributes(indexes):
        entries = map(tables.attribute_table.__getitem__, indexes)
        return {text[entry.key_strindex]: entry.value.string_value for entry in entries}

    def frame(index):
        location = tables.location_table[index]
        name = text[tables.function_table[location.lines[0].function_index].name_strindex]
        return name, attributes(location.attribute_indices).get("profile.frame.type")

    samples = [
        SimpleNamespace(
            stack=dict(map(frame, tables.stack_table[sample.stack_index].location_indices)),
            labels=attributes(sample.attribute_indices),
            link=tables.link_table[sample.link_index],
            value=sum(sample.values),
        )
        for sample in profile.samples
    ]
    kind = text[profile.sample_type.type_strindex], text[profile.sample_type.unit_strindex]
    pairs = {pair.key: pair.value.string_value for pair in resource.resource.attributes}
    return SimpleNamespace(raw=profile, tables=tables, kind=kind, resource=pairs, samples=samples)


def otlp_seconds(bodies, function, label=None):
    """By the label's value."""
    totals = Counter()
    for sample in (sample for body in bodies for sample in otlp_profile(body).samples):
        if function in sample.stack:
            totals[sample.labels.get(label)] += sample.value / 1e9
    return totals
