"""One attempt to post a request to a server, and what to make of its answer."""

from __future__ import annotations

import base64
import http.client
import ipaddress
import re
import ssl
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.error import URLError
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from profcore.options import servers
from profcore.reader.orders import Server
from profcore.version import VERSION
from profcore.views.text import printable

_RETRIED = (429, 502, 503, 504)
_EXPLAINED = (400, 413, 422, 429)
"""The answers whose text may tell what to change."""
_LONGEST_ANSWER = 4 << 20
_LONGEST_WAIT = 3600
_HEADER_NAME = re.compile(r"[-\w!#$%&'*+.^`|~]+", re.ASCII)
_ADVICE = {
    401: "Check the credentials",
    403: "Check the credentials",
    404: "Check the URL, and that the server takes profiles",
}


class Failure(NamedTuple):
    reason: str
    """It holds no secret."""
    may_retry: bool = False
    wait: float = 0
    """The seconds that the server has asked for."""


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _tls_context(server: Server) -> ssl.SSLContext:
    """A certificate that OTLP's variable names may be meant for that server alone."""
    trusted, certificate, key = server.tls_files
    context = ssl.create_default_context(cafile=trusted if server.kind == servers.OTLP else None)
    if trusted:
        context.load_verify_locations(trusted)
    if certificate:
        context.load_cert_chain(certificate, key, password="")
    return context


def _retry_after(text: str) -> float:
    with suppress(ValueError, OverflowError):
        seconds = (
            int(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
        )
        return min(max(seconds, 0), _LONGEST_WAIT)
    return 0


class Client:
    """It follows no redirection: nothing goes to a URL that the user has not given."""

    def __init__(
        self,
        server: Server,
        content_type: str,
        secrets: servers.Secrets,
        rejection: Callable[[bytes], str | None],
    ) -> None:
        self._server, self._secrets, self._rejection = server, secrets, rejection
        parts = urlsplit(server.url + servers.PATHS[server.kind])
        self._url = parts._replace(path=quote(parts.path, safe="/%:@")).geturl()
        self._headers = {
            "content-type": content_type,
            "user-agent": f"profcore/{VERSION}",
        }
        self._headers |= {"content-encoding": "gzip"} if server.compresses else {}
        self._opener = urllib.request.OpenerDirector()
        if not _is_loopback(parts.hostname or ""):
            self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(urllib.request.HTTPHandler())
        if parts.scheme == "https":
            self._opener.add_handler(urllib.request.HTTPSHandler(context=_tls_context(server)))

    def post(self, body: bytes) -> Failure | None:
        secrets = self._secrets.get(servers.key(self._server.kind, self._server.url))
        if self._server.has_secrets and not secrets:
            return Failure("the reader was replaced, and lacks the credentials. Restart", True)
        login, given = secrets or ("", [])
        headers = {name.lower(): unquote_to_bytes(value).decode("latin-1") for name, value in given}
        if login:
            basic = base64.b64encode(unquote_to_bytes(login if ":" in login else f"{login}:"))
            headers.setdefault("authorization", f"Basic {basic.decode()}")
        if not all(
            _HEADER_NAME.fullmatch(n) and not {*"\r\n\0"} & {*v} for n, v in headers.items()
        ):
            return Failure("a header has a character that HTTP forbids. Correct its variable")
        if not (failure := self._post(body, headers)):
            return None
        texts = *headers.values(), *(value for _, value in given), login, unquote(login)
        words = {word for text in texts for word in re.split(r"[\s:]", text) if len(word) > 3}
        reason = failure.reason
        for word in sorted(words, key=len, reverse=True):
            reason = reason.replace(word, "***")
        return failure._replace(reason=printable(" ".join(reason.split()), 300))

    def _post(self, body: bytes, headers: dict[str, str]) -> Failure | None:
        request = urllib.request.Request(self._url, body, headers | self._headers)
        try:
            with self._opener.open(request, timeout=self._server.timeout) as response:
                return self._judge(response, self._read(response))
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Failure(
                f"its certificate is not trusted ({cause.verify_message}). Name its authority's in "
                "OTEL_EXPORTER_OTLP_CERTIFICATE"
            )
        if isinstance(cause, OSError):
            return Failure(f"{cause.strerror or cause}. Check the URL and the server", True)
        return Failure("its answer is not HTTP. Check the URL's scheme and port", True)

    def _read(self, response: http.client.HTTPResponse) -> bytes:
        answer, deadline = b"", time.monotonic() + self._server.timeout
        with suppress(OSError, http.client.HTTPException):  # The status tells enough.
            while len(answer) < _LONGEST_ANSWER and time.monotonic() < deadline:
                if not (piece := response.read1(1 << 16)):
                    break
                answer += piece
        return answer

    def _judge(self, response: http.client.HTTPResponse, answer: bytes) -> Failure | None:
        status = response.status
        if 200 <= status < 300:
            try:
                if response.headers.get_content_type() == "text/html":
                    raise ValueError
                rejection = self._rejection(answer)
            except ValueError:
                return Failure(f"its answer is not that of {self._server.kind}. Check the URL")
            return None if rejection is None else Failure(f"it rejected them: {rejection}")
        advice = _ADVICE.get(status, "Give the URL that it names" if status < 400 else "")
        if status in _EXPLAINED:
            advice = answer[:100_000].decode(errors="replace")
        wait = _retry_after(response.headers.get("retry-after", "").strip())
        return Failure(f"it answered {status}. {advice}".rstrip(". "), status in _RETRIED, wait)
