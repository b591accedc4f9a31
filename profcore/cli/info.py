"""`profcore info`: what a file holds besides its samples."""

from __future__ import annotations

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence

from attrs import asdict, evolve

from profcore.cli.profiles import load_event
from profcore.cli.terminal import wants_color
from profcore.formats.report.style import Style
from profcore.model.values import Diagnostic, Process, ProfileInfo
from profcore.options.masking import masked_text
from profcore.profiles import read_info
from profcore.views.progress import progress
from profcore.views.text import printable

_ROWS = 40


def info(flags: Namespace) -> None:
    with progress(f"reading {flags.file}"):
        if flags.event is not None:
            load_event(flags.file, flags.event)  # An event shares all of this with its profile.
        contents = read_info(flags.file)
    processes = tuple(evolve(p, command=masked_text(p.command)) for p in contents.processes)
    contents = evolve(contents, processes=processes)
    print(_as_json(contents) if flags.json else "\n".join(_as_lines(contents)).lstrip())


def _as_json(contents: ProfileInfo) -> str:
    """Windows and diagnostics refer to a process by its id."""

    def plain(record: object) -> object:
        fields = asdict(record, recurse=False)  # type: ignore[arg-type]
        return {name: v.id if isinstance(v, Process) else v for name, v in fields.items()}

    return json.dumps(contents, default=plain, indent=2)


def _as_lines(contents: ProfileInfo) -> Iterator[str]:
    style = Style(wants_color())
    elapsed: Counter[tuple[str | None, str]] = Counter()
    calls: Counter[tuple[str | None, str]] = Counter()
    for window in contents.windows:
        elapsed[window.name, window.mode] += window.end_ns - window.start_ns + window.folded_ns
        calls[window.name, window.mode] += window.calls
    yield from _table(
        style,
        "Processes",
        ("id", "pid", "parent", "host", "command"),
        [(p.id, p.pid, p.parent_pid or "-", p.host, p.command) for p in contents.processes],
    )
    yield from _table(
        style,
        "Windows",
        ("seconds", "calls", "mode", "name"),
        [
            (f"{ns / 1e9:.3f}", calls[name, mode], mode, name or "-")
            for (name, mode), ns in elapsed.most_common()
        ],
    )
    yield from _table(
        style,
        "Libraries",
        ("build id", "processes", "path"),
        [((lib.build_id or "-")[:12], len(lib.pids), lib.path) for lib in contents.libraries],
    )
    yield from _table(
        style, "Diagnostics", ("count", "code", "message"), _diagnostics(contents.diagnostics)
    )


def _diagnostics(diagnostics: Sequence[Diagnostic]) -> list[tuple[int, str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for diagnostic in diagnostics:
        counts[diagnostic.code, diagnostic.message] += diagnostic.count
    return [(count, code, message) for (code, message), count in counts.most_common()]


def _table(
    style: Style, title: str, names: Sequence[str], rows: Sequence[Sequence[object]]
) -> Iterator[str]:
    yield from style.heading(f"{title}: {len(rows):,}")
    cells = [[printable(str(cell)) for cell in row] for row in (names, *rows[:_ROWS])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, (*short, last) in enumerate(cells if rows else ()):
        line = "  ".join(["", *map(str.rjust, short, widths), last])
        yield style.paint(line, None if number else "dim")
    if len(rows) > _ROWS:
        yield f"  [{len(rows) - _ROWS:,} more: --json lists all]"
