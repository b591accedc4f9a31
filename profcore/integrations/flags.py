"""The recording options as flags, for `profcore run` and `%%profcore`."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from typing import Any

from profcore.options import config


def _size(text: str) -> int:
    try:
        return config.bytes_of(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a size such as 65536 or 64KiB") from None


_SWITCH = {"action": BooleanOptionalAction}
_FLAGS: dict[str, dict[str, Any]] = {
    "mode": {
        "choices": ("cpu", "wall"),
        "type": str.lower,
        "help": "time on a processor (the default), or waiting too",
    },
    "rate": {
        "type": int,
        "metavar": "HZ",
        "help": f"samples a second for each running thread, 1 to {config.MAX_RATE} (default: 1000)",
    },
    "native": {**_SWITCH, "help": "record native frames (the default)"},
    "unwind": {
        "choices": ("auto", "fp"),
        "type": str.lower,
        "help": "by unwind tables (the default), or by frame pointers alone",
    },
    "children": {**_SWITCH, "help": "follow child processes (the default)"},
    "source": {**_SWITCH, "help": "keep the text of sampled lines (the default)"},
    "memory": {**_SWITCH, "help": "also record what is allocated, what stays, and the peak"},
    "memory_interval": {
        "type": _size,
        "metavar": "SIZE",
        "help": "the mean between two samples of memory (default: 512KiB); implies --memory",
    },
    "perf": {**_SWITCH, "help": "also run perf: kernel stacks, counters, any child program"},
    "perf_flags": {"metavar": "FLAGS", "help": "more arguments for perf record; implies --perf"},
}
_TAKE_A_VALUE = {"-o", "--output"} | {
    f"--{option.replace('_', '-')}" for option, flag in _FLAGS.items() if "action" not in flag
}


def add_recording_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("recording")
    for option, flag in _FLAGS.items():
        group.add_argument(f"--{option.replace('_', '-')}", **flag)


def recording_options(flags: Namespace) -> dict[str, Any]:
    """The options that were given, checked. The others are left to their variables."""
    options = {name: value for name in _FLAGS if (value := getattr(flags, name)) is not None}
    if "perf_flags" in options:
        options.setdefault("perf", True)
    if "memory_interval" in options:
        options.setdefault("memory", True)
    config.check_arguments(None, options)
    return options


def split_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our leading flags, and the rest. A value is joined to its flag: it may start with a dash."""
    ours, rest = [], list(words)
    while rest and rest[0].startswith("-") and rest[0][:2] not in ("-", "-m", "-c"):
        word = rest.pop(0)
        if word == "--":
            break
        ours.append(f"{word}={rest.pop(0)}" if word in _TAKE_A_VALUE and rest else word)
    return ours, rest
