"""The names of the formats in which a profile can be saved, and their suffixes."""

from profcore.errors import ConfigError
from profcore.options import real

SUFFIXES = {
    ".profcore": "profcore",
    ".html": "html",
    ".speedscope.json": "speedscope",
    ".json": "firefox",
    ".json.gz": "firefox",
    ".pprof": "pprof",
    ".pb.gz": "pprof",
    ".folded": "folded",
    ".pstats": "pstats",
    ".prof": "pstats",
    ".txt": "txt",
}
FORMATS = tuple(dict.fromkeys(SUFFIXES.values()))
PARTIAL = ".partial"
"""Follows an output's name in that of the file which has its chunks so far."""


def format_of(path: "real.Path", format: str | None = None) -> str:
    """The name of `format` or, without one, of the format that the suffix of `path` stands for."""
    if format is not None:
        name = str(format).lower().removeprefix(".")
        if name in FORMATS or f".{name}" in SUFFIXES:
            return SUFFIXES.get(f".{name}", name)
        raise ConfigError(f"unknown format {format!r}: use one of {', '.join(FORMATS)}")
    text = real.fsdecode(path)
    matches = [suffix for suffix in SUFFIXES if text.lower().endswith(suffix)]
    if not matches:
        raise ConfigError(
            f"cannot tell a format from the name {text!r}: end it in one of {', '.join(SUFFIXES)}"
        )
    return SUFFIXES[max(matches, key=len)]
