"""What a continuous recording delivers, and where: from arguments, then from variables."""

from profcore.errors import ConfigError
from profcore.options import config, outputs, real, servers
from profcore.options.durations import seconds_of
from profcore.options.format_names import SUFFIXES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.1, 1800
"""Pyroscope refuses a profile that began over an hour ago."""
_LONGEST_SERVICE = 200
_URL_ARGUMENTS = {servers.PYROSCOPE: "pyroscope_url", servers.OTLP: "otlp_url"}


def _is_interval(value: object) -> bool:
    return SHORTEST_INTERVAL <= (seconds_of(value) or 0) <= LONGEST_INTERVAL


def _is_service(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value.strip()) <= _LONGEST_SERVICE


_RULES = {
    "interval": config.Rule(
        10, f"seconds from {SHORTEST_INTERVAL} to {LONGEST_INTERVAL}, as 10 or 1m", _is_interval
    ),
    "service": config.Rule("", f"a name of up to {_LONGEST_SERVICE} characters", _is_service, str),
    "keep_mb": config.whole_number(256, 100_000_000),
}


def check_arguments(arguments: "Mapping[str, Any]", options: "Mapping[str, object]") -> None:
    """Raises ConfigError for a bad one. It touches neither the environment nor the disk."""
    config.check_arguments(None, {**options, "output": arguments["output"]})
    for name in ("interval", "service"):
        if arguments[name] is not None and not _RULES[name].accepts(arguments[name]):
            raise ConfigError(f"{name} must be {_RULES[name].allowed}, not {arguments[name]!r}")
    for kind, name in _URL_ARGUMENTS.items():
        try:
            if arguments[name] is not None:
                servers.split_url(kind, str(arguments[name]))
        except ConfigError as error:
            raise ConfigError(f"{name} is no server's URL: {error}") from None
    if options.get("perf") or options.get("scope") not in (None, "process"):
        raise ConfigError(
            "a continuous recording covers the whole process, without perf: leave out perf and "
            "scope, and use them in a profile() block"
        )


def window_request(options: "Mapping[str, object]") -> config.Request:
    """perf hands in its samples only while it is paused, and so would hold up every interval."""
    defaults = {"perf": False, "rate": config.from_variable("rate", config.CONTINUOUS_RATE)}
    return config.Request(None, defaults | {k: v for k, v in options.items() if v is not None})


def _servers(arguments: "Mapping[str, Any]") -> "list[dict[str, Any]]":
    found = []
    for kind, name in _URL_ARGUMENTS.items():
        variable, is_argument = servers.URL_VARIABLES[kind], arguments.get(name) is not None
        text = str(arguments[name]) if is_argument else (real.getenv(variable) or "").strip()
        if not text:
            continue
        try:
            url, login = servers.split_url(kind, text)
            tls_files = servers.tls_files() if url.startswith("https") else []
        except ConfigError as error:
            config.warn_once(f"{name if is_argument else variable} is ignored: {error}")
            continue
        found.append(
            {
                "kind": kind,
                "url": url,
                "has_secrets": servers.keep_secrets(kind, url, login),
                "tls_files": tls_files,
                "timeout": servers.timeout_seconds(),
                "compresses": kind != servers.OTLP or servers.compresses_otlp(),
            }
        )
    return found


def _directory_by_variable(program: str) -> str | None:
    """Unless the gate says `continuous`, a name with a format's suffix is the run's file."""
    template = (real.getenv("PROFCORE_OUTPUT") or "").strip()
    is_a_file = template.lower().endswith(tuple(SUFFIXES))
    if not template or (is_a_file and config.read_gate() is not config.CONTINUOUS):
        return None
    try:
        if is_a_file and not template.lower().endswith(".profcore"):
            raise ConfigError("a continuous recording needs a directory, and not one file")
        return outputs.made_directory(outputs.fill_in(template, program))
    except ConfigError as error:
        config.warn_once(f"PROFCORE_OUTPUT is ignored, and the default applies: {error}")
        return None


def _default_directory(program: str) -> str:
    name = outputs.default_name(program, real.getpid()).removesuffix(".profcore")
    try:
        return outputs.made_directory(real.abspath(name))
    except (ConfigError, OSError):
        path = outputs.made_directory(
            real.abspath(real.join(real.getenv("TMPDIR") or "/tmp", name))
        )
    config.warn_once(
        f"the working directory cannot be written, so profiles go to {path}. Set PROFCORE_OUTPUT "
        "to choose a directory"
    )
    return path


def decide(arguments: "Mapping[str, Any]") -> "tuple[str, dict[str, Any]]":
    """The directory, which it makes, or "" for none; and the fields of `reader.orders.Plan`."""
    program = outputs.program_name()
    chosen: dict[str, Any] = {
        name: arguments.get(name) or config.from_variable(name, rule)
        for name, rule in _RULES.items()
    }
    pushed_to = _servers(arguments)
    if arguments.get("output") is not None:
        directory = outputs.made_directory(outputs.fill_in(arguments["output"], program))
    else:
        directory = _directory_by_variable(program) or ""
    resource = servers.pairs_in("OTEL_RESOURCE_ATTRIBUTES")
    names = chosen["service"], real.getenv("OTEL_SERVICE_NAME"), dict(resource).get("service.name")
    return directory or ("" if pushed_to else _default_directory(program)), {
        "interval_ns": round((seconds_of(chosen["interval"]) or 0) * 1e9),
        "keep_bytes": chosen["keep_mb"] << 20,
        "service": next(filter(None, (f"{name or ''}".strip() for name in names)), program),
        "servers": pushed_to,
        "resource": resource if pushed_to else [],
    }
