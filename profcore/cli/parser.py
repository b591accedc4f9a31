"""The commands, their flags and their help. A command's code is imported only to run it."""

from __future__ import annotations

import argparse
import sys
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from importlib import import_module
from os.path import expanduser
from typing import Any, NoReturn

import profcore
from profcore.errors import ConfigError
from profcore.integrations.flags import add_recording_flags, split_flags
from profcore.options.durations import seconds_of
from profcore.options.format_names import FORMATS, SUFFIXES

_PROFILE = "a .profcore file, a continuous recording's directory, or a spool that was left"
_SUFFIXES = f"Its suffix chooses the format: {' '.join(SUFFIXES)}"
_EXAMPLES = """examples:
  profcore run -o app.profcore app.py --size 100
  profcore report app.profcore
  profcore view app.profcore
  profcore diff before.profcore after.profcore --fail-above 5
  profcore dump 4242

`profcore COMMAND --help` describes a command."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message} (see {self.prog} --help)")


def _percent(text: str) -> float:
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = -1
    if not 0 <= value < float("inf"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 5 or 2.5")
    return value


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _seconds(text: str) -> float:
    if not (seconds := seconds_of(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a length of time such as 30, 90s or 5m")
    return seconds


def _add_times(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("span of time").add_argument
    add("--last", type=_seconds, metavar="LENGTH", help="up to the profile's end, such as 5m")
    add("--since", metavar="TIME", help="such as 14:05, 2027-01-31T14:05Z, or 10m before the end")
    add("--until", metavar="TIME", help="as --since")


def _label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.strip(), value


def _add_event(parser: argparse._ActionsContainer) -> None:
    text = "in place of time: allocated, live, peak, resident, or one of perf's events"
    parser.add_argument("--event", type=str.strip, metavar="NAME", help=text)


def _add_filters(parser: ArgumentParser) -> None:
    series = parser.add_mutually_exclusive_group()
    _add_event(series)
    series.add_argument("--tasks", action="store_true", help="the wall time of asyncio tasks")
    add = parser.add_argument_group("filters").add_argument
    add("--window", metavar="NAME", help="the windows of this name, such as a test's node id")
    add("--process", type=int, metavar="ID", help="one process, by the id that `info` shows")
    add("--pid", type=int, help="the processes with this pid")
    add("--tid", type=int, help="one thread")
    add("--state", type=str.lower, choices=("running", "waiting", "gil"), help="one state")
    add("--task", metavar="NAME", help="the tasks of this name")
    add("--host", metavar="NAME", help="one machine")
    add("--worker", metavar="NAME", help="one worker of a cluster")
    add("--label", type=_label, action="append", default=[], metavar="NAME=VALUE", help="a label")
    add("--python-only", action="store_true", help="count native time as its Python caller's")
    _add_times(parser)


def _add_printing(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--full-names", action="store_true", help="shorten no name, and cut no line")
    add("--width", type=_count, metavar="COLUMNS", help="in place of the terminal's, or of 100")
    add("--json", action="store_true", help="print the same as data")


def _add_names(parser: ArgumentParser, flag: str, help: str) -> None:
    parser.add_argument(flag, action="append", default=[], metavar="NAME", help=help)


def _add_saving(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-f", "--format", help=f"whatever the suffix, one of: {', '.join(FORMATS)}")
    add("--plumbing", action="store_true", help="keep the interpreter's call machinery")
    _add_source(parser)


def _add_source(parser: ArgumentParser) -> None:
    text = "leave out source text"
    parser.add_argument("--no-source", dest="source", action="store_false", help=text)


def _add_path(parser: ArgumentParser, *names: str, **options: Any) -> None:
    parser.add_argument(*names, type=expanduser, **{"help": _PROFILE, **options})


def _add_output(parser: ArgumentParser, help: str, *, required: bool = False) -> None:
    _add_path(parser, "-o", "--output", metavar="FILE", help=help, required=required)


def _add_limit(parser: ArgumentParser, rows: int | None) -> None:
    text = "the length of each table"
    parser.add_argument("--limit", type=_count, default=rows, metavar="ROWS", help=text)


def _run(parser: ArgumentParser) -> None:
    parser.usage = "profcore run [flags] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"
    _add_output(parser, f"where to save (default: profcore-PROGRAM-PID.profcore). {_SUFFIXES}")
    add_recording_flags(parser)


def _report(parser: ArgumentParser) -> None:
    _add_path(parser, "file")
    add = parser.add_argument
    groups = "a tree for each process, window, thread, task, host or worker, or value of a label"
    add("--group-by", type=str.strip, metavar="NAME", help=groups)
    add("--min-percent", type=_percent, metavar="PERCENT", help="all calls of this share or more")
    _add_limit(parser, 10)
    _add_names(parser, "--own", "a package, file or folder that is yours, though it is installed")
    _add_names(parser, "--not-own", "one that is a library, though it is not")
    add("--libraries", action="store_true", help="show the calls inside libraries, and all tables")
    add("--plumbing", action="store_true", help="also the interpreter's frames, and idle threads")
    _add_printing(parser)
    _add_filters(parser)


def _view(parser: ArgumentParser) -> None:
    _add_path(parser, "file")
    _add_output(parser, "where to write the page (default: a temporary file)")
    _add_filters(parser)


def _convert(parser: ArgumentParser) -> None:
    _add_path(parser, "file")
    _add_path(parser, "output", help=f"the file to write, or - for stdout. {_SUFFIXES}")
    _add_saving(parser)
    _add_filters(parser)


def _info(parser: ArgumentParser) -> None:
    _add_path(parser, "file")
    parser.add_argument("--json", action="store_true", help="print everything, as JSON")
    _add_event(parser)


def _merge(parser: ArgumentParser) -> None:
    _add_path(parser, "files", nargs="+", metavar="file")
    _add_output(parser, f"the file to write. {_SUFFIXES}", required=True)
    _add_saving(parser)
    _add_event(parser)
    _add_times(parser)


def _diff(parser: ArgumentParser) -> None:
    _add_path(parser, "files", nargs="*", metavar="file", help="the earlier profile, and the later")
    for side in ("before", "after"):
        text = "several runs for this side, whose spread counts as noise"
        _add_path(
            parser, f"--{side}", nargs="+", action="extend", default=[], metavar="FILE", help=text
        )
    _add_names(
        parser, "--ignore", "leave out the time in a function, package or file; * is any text"
    )
    text = "take the span of the first profile this much earlier"
    parser.add_argument("--earlier", type=_seconds, metavar="LENGTH", help=text)
    _add_output(parser, "also write a flame graph (.html) or text (.txt)")
    _add_source(parser)
    parser.add_argument(
        "--fail-above",
        type=_percent,
        metavar="PERCENT",
        help="exit with 1 if the total or a function grew beyond noise, by more than this share "
        "of the earlier total",
    )
    _add_limit(parser, 15)
    _add_printing(parser)
    _add_filters(parser)


def _add_pid(parser: ArgumentParser) -> None:
    parser.add_argument("pid", type=_count, help="a process that profcore ps lists")


def _dump(parser: ArgumentParser) -> None:
    _add_pid(parser)
    parser.add_argument("--json", action="store_true", help="print everything, as JSON")
    parser.add_argument(
        "--plumbing", action="store_true", help="show the frames that are folded away"
    )


def _add_visit(parser: ArgumentParser) -> None:
    _add_pid(parser)
    parser.add_argument(
        "--seconds", type=_seconds, metavar="N", help="end by itself, and not by Ctrl-C"
    )
    add_recording_flags(parser)


def _top(parser: ArgumentParser) -> None:
    _add_visit(parser)
    _add_limit(parser, None)


def _attach(parser: ArgumentParser) -> None:
    _add_visit(parser)
    _add_output(parser, f"where to save (default: profcore-PROGRAM-PID.profcore). {_SUFFIXES}")


_COMMANDS: dict[str, tuple[str, str, Callable[[ArgumentParser], None] | None, str]] = {
    "run": (
        "launch",
        "profile a Python program and its children",
        _run,
        """
        profcore run app.py --size 100
        profcore run -o app.html --mode wall -m package.tool
        profcore run --memory app.py
        profcore run --perf-flags '-e page-faults' app.py

        Everything after the script or module goes to the program, and its exit status is kept.""",
    ),
    "report": (
        "profiles",
        "print your hottest lines, the call tree and the hottest functions",
        _report,
        """
        profcore report app.profcore --own myapp --group-by thread
        profcore report app.profcore --libraries --full-names
        profcore report profiles/ --last 5m --group-by route
        profcore report suite.profcore --window tests/test_io.py::test_read""",
    ),
    "view": ("profiles", "open a profile in the browser", _view, "profcore view app.profcore"),
    "convert": (
        "profiles",
        "write a profile in another format",
        _convert,
        """
        profcore convert app.profcore app.html --no-source
        profcore convert app.profcore - --format folded""",
    ),
    "info": (
        "info",
        "list a profile's processes, windows, libraries and diagnostics",
        _info,
        "profcore info app.profcore --json",
    ),
    "merge": (
        "profiles",
        "make one profile of many",
        _merge,
        "profcore merge rank-*.profcore -o job.profcore",
    ),
    "diff": (
        "compare",
        "show what grew and shrank between two profiles",
        _diff,
        """
        profcore diff before.profcore after.profcore -o diff.html
        profcore diff before.profcore after.profcore --fail-above 5
        profcore diff --before old-*.profcore --after new-*.profcore --ignore load_data
        profcore diff profiles/ --last 5m --earlier 1h
        profcore diff profiles/ --last 1m --earlier 1h --event live""",
    ),
    "ps": ("visit.ps", "list the running processes whose gate is open", None, "profcore ps"),
    "dump": (
        "visit.dump",
        "show where each thread and task of a running process is",
        _dump,
        """
        profcore dump 4242
        profcore dump 4242 --json""",
    ),
    "top": (
        "visit.top",
        "show the hottest functions of a running process, each second",
        _top,
        "profcore top 4242 --mode wall",
    ),
    "attach": (
        "visit.attach",
        "record a running process and its children",
        _attach,
        "profcore attach 4242 --seconds 30 -o app.html",
    ),
    "doctor": ("doctor", "try what works on this machine", None, "profcore doctor"),
}
"""The module that has the command's function, its summary, its flags and its examples."""


def build() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    """The main parser, and that of each command."""
    parser = _Parser(
        prog="profcore",
        description="A sampling profiler for Python, C and kernel code in every thread and child.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"profcore {profcore.__version__}")
    commands = parser.add_subparsers(dest="name", metavar="COMMAND", title="commands")
    for name, (_, summary, add_flags, examples) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog="examples:\n" + textwrap.indent(textwrap.dedent(examples).strip(), "  "),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if add_flags:
            add_flags(command)
    return parser, dict(commands.choices)


def parse(arguments: Sequence[str]) -> Namespace:
    """The flags, with the function that carries them out as `command`."""
    parser, commands = build()
    name, *words = arguments or ["--help"]
    if name not in commands:
        if name.endswith((".py", ".profcore")):
            command = "run" if name.endswith(".py") else "report"
            parser.error(f"give a command first, as in: profcore {command} {name}")
        parser.parse_args([name])
        parser.error("give a command first")
    if name == "run":
        words, program = split_flags(words)
        flags = commands[name].parse_args(words, Namespace(program=program))
    else:
        flags = commands[name].parse_intermixed_args(words)
    if _COMMANDS[name][0].startswith("visit.") and sys.platform != "linux":
        raise ConfigError(f"profcore {name} needs Linux: run it where the process is")
    flags.command = getattr(import_module(f"profcore.cli.{_COMMANDS[name][0]}"), name)
    return flags
