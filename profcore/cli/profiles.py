"""The commands that read samples: report, view, convert and merge."""

from __future__ import annotations

import difflib
import json
import os
import sys
import tempfile
import webbrowser
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import profcore
from profcore.cli.terminal import wants_color
from profcore.errors import ConfigError
from profcore.formats.profcore.framing import SIGNATURE
from profcore.formats.report import Options, Style
from profcore.formats.report import report as report_text
from profcore.formats.report.content import Content
from profcore.formats.report.data import as_data
from profcore.formats.report.style import checked_width
from profcore.formats.save import with_masked_commands
from profcore.model.values import State
from profcore.options.config import BUILT_IN_LABELS
from profcore.options.format_names import format_of
from profcore.options.times import TimeFilter
from profcore.profiles import Profile
from profcore.profiles.files import load_span
from profcore.record.stderr import say
from profcore.views.progress import progress
from profcore.views.quality import FILE_FAULTS
from profcore.views.text import printable

_FILTERS = ("window", "process", "pid", "tid", "state", "task", "host", "worker")
_ALL_TIMES = TimeFilter()
_STDOUT = "/dev/stdout"


def _load_span(path: str, times: TimeFilter, earlier: float | None) -> Profile:
    profile = load_span(path, times, round((earlier or 0) * 1e9))
    if times.is_given and not (profile.windows or profile.samples):
        windows = profcore.read_info(path).windows
        edges = (
            min((w.start_ns for w in windows), default=0),
            max((w.end_ns for w in windows), default=0),
        )
        first, last = (
            f"{datetime.fromtimestamp(ns / 1e9).astimezone():%Y-%m-%dT%H:%M:%S%z}" for ns in edges
        )
        raise ConfigError(
            f"{path!r} has nothing of that time" + f": it has {first} to {last}" * bool(windows)
        )
    return profile


def load_event(
    path: str, event: str | None, times: TimeFilter = _ALL_TIMES, earlier: float | None = None
) -> Profile:
    """The whole profile, if no event is named."""
    profile = _load_span(path, times, earlier)
    try:
        return profile if event is None else profile.event(event)
    except ConfigError as error:
        raise ConfigError(str(error).replace("the profile", repr(path), 1)) from None


def _times(flags: Namespace) -> TimeFilter:
    return TimeFilter(flags.since, flags.until, flags.last)


def _faults(path: str, profile: Profile) -> list[str]:
    """What to say of a file that is not whole: most outputs have no place for it."""
    return [
        f"{path!r}: {printable(d.message)}" for d in profile.diagnostics if d.code in FILE_FAULTS
    ]


def load_filtered(
    path: str, flags: Namespace, *, warn: bool = True, earlier: float | None = None
) -> Profile:
    filters = {name: value for name in _FILTERS if (value := getattr(flags, name)) is not None}
    labels = dict(flags.label)
    if len(labels) < len(set(flags.label)):
        raise ConfigError("no sample has two values of one label: give each --label name once")
    with progress(f"reading {path}"):
        profile = load_event(path, flags.event, _times(flags), earlier)
        for name, wanted in filters.items():
            _check_filter(path, name, str(wanted), _values(profile, name))
        for name, wanted in labels.items():
            _check_filter(path, name, wanted, _label_values(profile, name))
        profile = profile.filter(**filters, labels=labels, python_only=flags.python_only)
    for fault in _faults(path, profile) if warn else ():
        say(fault)
    return profile.tasks() if flags.tasks else profile


def _label_values(profile: Profile, name: str) -> Iterable[object]:
    return (context.labels.get(name) for context in profile._tables.contexts)


def _values(profile: Profile, name: str) -> Iterable[object]:
    """Those that the filter of this name can select."""
    if name == "window":
        return (window.name for window in profile.windows)
    if name == "state":
        return State
    if name in ("tid", "task"):
        return _label_values(profile, name)
    return (getattr(process, "id" if name == "process" else name) for process in profile.processes)


def _check_filter(path: str, name: str, wanted: str, values: Iterable[object]) -> None:
    """A mistyped name must not pass for code that took no time."""
    known = [str(value) for value in dict.fromkeys(values) if value is not None]
    if wanted not in known:
        near = [value for value in known if wanted in value]
        near = near or difflib.get_close_matches(wanted, known) or known
        has = ", ".join(map(repr, near[:3])) or "none"
        more = f" and {len(known) - len(near[:3]):,} more" * (len(known) > len(near[:3]))
        raise ConfigError(f"{path!r} has no {name} {wanted!r}: it has {has}{more}")


def _destination(flags: Namespace) -> tuple[str, str]:
    """The path and the format, decided before any long work."""
    if flags.output != "-":
        return flags.output, format_of(flags.output, flags.format)
    if flags.format is None:
        raise ConfigError("give --format to write to stdout")
    format = format_of("", flags.format)
    if format in ("profcore", "pprof", "pstats") and sys.stdout.isatty():
        raise ConfigError(f"the {format} format is binary: send it to a file or a pipe")
    return _STDOUT, format


def _save(profile: Profile, path: str, format: str, flags: Namespace) -> None:
    with progress(f"writing {path}"):
        profile.save(path, format, plumbing=flags.plumbing, source=flags.source)


def report(flags: Namespace) -> None:
    style = Style(wants_color(), width=checked_width(flags.width), full_names=flags.full_names)
    if (group_by := flags.group_by) and group_by.lower() in ("process", "window", *BUILT_IN_LABELS):
        group_by = group_by.lower()
    options = Options(
        group_by,
        flags.min_percent,
        flags.limit,
        flags.own,
        flags.not_own,
        flags.libraries,
        flags.plumbing,
    )
    tables = with_masked_commands(load_filtered(flags.file, flags, warn=False)._tables)
    with progress("adding up"):
        if flags.json:
            text = json.dumps(as_data(Content(tables, options)), indent=2)
        else:
            text = report_text(tables, options, style)
    print(text)


def view(flags: Namespace) -> None:
    profile = load_filtered(flags.file, flags)
    path = flags.output
    if path is None:
        # It outlives this command, as the browser reads it later.
        descriptor, path = tempfile.mkstemp(prefix="profcore-", suffix=".html")
        os.close(descriptor)
    elif format_of(path) != "html":
        raise ConfigError(f"the viewer is a page: end {path!r} in .html, or use profcore convert")
    with progress(f"writing {path}"):
        profile.save(path)
    print(printable(os.path.abspath(path)), flush=True)
    # Without a display, webbrowser would settle for a text browser, which cannot run the viewer.
    has_browser = sys.platform != "linux" or any(
        map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))
    )
    if not (has_browser and webbrowser.open(Path(path).absolute().as_uri())):
        say("no browser could be opened here. The page needs no other file: open it anywhere")


def _is_a_profile(path: str) -> bool:
    if not os.path.isfile(path) or path == _STDOUT:
        return False
    if path.lower().endswith(".profcore"):
        return True
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE
    return False


def convert(flags: Namespace) -> None:
    path, format = _destination(flags)
    # `profcore convert *.profcore` names a second profile without meaning it as the output.
    if (flags.format is None or format != "profcore") and _is_a_profile(path):
        raise ConfigError(
            f"{path!r} is a profile, which convert would replace: name another output, "
            "or give -f profcore to replace it"
        )
    _save(load_filtered(flags.file, flags), path, format, flags)


def merge(flags: Namespace) -> None:
    path, format = _destination(flags)
    if twice := first_repeated(flags.files):
        raise ConfigError(f"{twice!r} is given twice, and would count twice")
    faults = []
    with progress("merging") as state:

        def profiles() -> Iterator[Profile]:
            for number, file in enumerate(flags.files, 1):
                state.step = f"reading {number} of {len(flags.files)}: {file}"
                profile = load_event(file, flags.event, _times(flags))
                faults.extend(_faults(file, profile))
                yield profile
            state.step = "merging"

        merged = profcore.merge(profiles())
    for fault in faults:
        say(fault)
    _save(merged, path, format, flags)


def first_repeated(paths: Iterable[str]) -> str | None:
    seen = set()
    for path in paths:
        if (real := os.path.realpath(path)) in seen:
            return path
        seen.add(real)
    return None
