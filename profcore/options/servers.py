"""The servers that profiles are pushed to. Their secrets are kept apart, and in memory alone."""

from profcore.errors import ConfigError
from profcore.options import real
from profcore.options.config import warn_once

PYROSCOPE, OTLP = "Pyroscope", "OTLP"
PATHS = {PYROSCOPE: "/push.v1.PusherService/Push", OTLP: "/v1development/profiles"}
URL_VARIABLES = {PYROSCOPE: "PROFCORE_PYROSCOPE_URL", OTLP: "PROFCORE_OTLP_URL"}
_HEADER_VARIABLES = {PYROSCOPE: "PROFCORE_PYROSCOPE_HEADERS", OTLP: "OTEL_EXPORTER_OTLP_HEADERS"}
"""Each server gets only its own: they hold the keys to different accounts."""
_TLS_FILES = ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")
_LONGEST_URL = 2000
_TIMEOUT_MS = 10_000

Secrets = dict[str, tuple[str, list[tuple[str, str]]]]
"""By a server's `key`: the `user:password` of its URL, and its headers. All are %-encoded."""

_given: Secrets = {}


def key(kind: str, url: str) -> str:
    return f"{kind} {url}"


def _is_address(address: str) -> bool:
    host, colon, port = address.rpartition(":")
    if not colon or address.endswith("]"):
        host, port = address, "80"
    is_ipv6 = host.startswith("[") and host.endswith("]")
    allowed = ":." if is_ipv6 else "-._"
    name = host[1:-1] if is_ipv6 else host
    is_name = bool(name) and all(char.isalnum() or char in allowed for char in name)
    return is_name and port.isascii() and port.isdigit() and 0 < int(port) < 65536


def split_url(kind: str, text: str) -> tuple[str, str]:
    """The base URL without its login, and that. No ConfigError quotes the text."""
    scheme, _, rest = text.strip().strip("'\"").partition("://")
    if len(text) > _LONGEST_URL:
        raise ConfigError(f"it is longer than {_LONGEST_URL} characters")
    if scheme.lower() not in ("http", "https"):
        raise ConfigError("begin it with http:// or https://")
    # People leave `@` and `/` in a password unescaped, so the last `@` ends it.
    login, _, rest = rest.rpartition("@")
    address, slash, path = rest.partition("/")
    if "/" in login.partition(":")[0] or not _is_address(address):
        raise ConfigError("give a host's name or address, and perhaps a port from 1 to 65535")
    if not path.isprintable() or {" ", "?", "#"} & set(path):
        raise ConfigError("a base URL has no space, query or fragment. Put a token in a header")
    path = (slash + path).rstrip("/").removesuffix(PATHS[kind])
    return f"{scheme.lower()}://{address}{path}", login


def pairs_in(variable: str) -> list[tuple[str, str]]:
    """Of a list such as `name=value,other=value`, as OpenTelemetry's variables have."""
    items = [item.partition("=") for item in (real.getenv(variable) or "").split(",")]
    pairs = [(name.strip(), value.strip()) for name, sign, value in items if sign and name.strip()]
    if len(pairs) < sum(bool("".join(item).strip()) for item in items):
        warn_once(f"a part of {variable} is ignored: write it as name=value,other=value")
    return pairs


def keep_secrets(kind: str, url: str, login: str) -> bool:
    """For the reader's environment. Returns whether there are any."""
    headers = pairs_in(_HEADER_VARIABLES[kind])
    if login or headers:
        _given[key(kind, url)] = login, headers
    return bool(login or headers)


def secrets() -> Secrets:
    """All that this process knows of. Any process of a tree may have to start a new reader."""
    for kind, variable in URL_VARIABLES.items():
        try:
            url, login = split_url(kind, real.getenv(variable) or "")
        except ConfigError:
            continue
        if key(kind, url) not in _given:
            keep_secrets(kind, url, login)
    return _given


def tls_files() -> list[str | None]:
    """The trusted certificates, the client's own and its key."""
    paths: list[str | None] = []
    for variable in (f"OTEL_EXPORTER_OTLP_{name}" for name in _TLS_FILES):
        text = (real.getenv(variable) or "").strip()
        paths.append(path := real.abspath(real.expanduser(text)) if text else None)
        if path and not (real.kind_of(path) == real.S_IFREG and real.access(path, real.posix.R_OK)):
            raise ConfigError(f"{variable} names {path!r}, which is no file that can be read")
    return paths


def timeout_seconds() -> float:
    text = (real.getenv("OTEL_EXPORTER_OTLP_TIMEOUT") or "").strip() or str(_TIMEOUT_MS)
    if text.isdecimal() and len(text) < 8 and int(text):
        return int(text) / 1000
    warn_once(f"OTEL_EXPORTER_OTLP_TIMEOUT={text!r} is ignored: set it to whole milliseconds")
    return _TIMEOUT_MS / 1000


def compresses_otlp() -> bool:
    return (real.getenv("OTEL_EXPORTER_OTLP_COMPRESSION") or "").strip().lower() != "none"
