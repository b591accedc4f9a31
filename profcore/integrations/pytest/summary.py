"""The slowest tests of a suite, and where their time went; and those that took most memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from heapq import nlargest
from typing import NamedTuple

from profcore.formats.report.memory import place_of
from profcore.formats.report.style import Style
from profcore.model.heap import LIVE, PEAK
from profcore.model.select import select_windows
from profcore.model.tables import Tables, TablesBuilder
from profcore.model.values import Frame, FrameKind, State
from profcore.profiles import Profile
from profcore.views.functions import Function
from profcore.views.memory import Amount, own_lines
from profcore.views.own import OwnCode
from profcore.views.plumbing import fold_stacks
from profcore.views.quality import quality_of
from profcore.views.stacks import STATE_NOTES
from profcore.views.text import plural, printable

_PLACES = 3
_SMALLEST_SHARE = 0.1
_RUNNER_FOLDERS = ("/_pytest/", "/pluggy/")


class _Place(NamedTuple):
    functions: tuple[Function, ...]
    """The innermost Python function after its caller, or else the leaf."""
    state: State
    remark: str


def summary(profile: Profile, tests: Container[str], top: int, *, color: bool) -> list[str]:
    """No lines, if none of `tests` has a window."""
    elapsed: Counter[str] = Counter()
    for window in profile.windows:
        if window.name is not None and window.name in tests:
            elapsed[window.name] += window.end_ns - window.start_ns
    if not elapsed:
        return []
    style = Style(color)
    lines = [style.paint(f"{'elapsed':>9} {'CPU':>9}", "dim")]
    for nodeid, elapsed_ns in elapsed.most_common(top):
        places = _places(profile.filter(window=nodeid)._tables)
        cpu_ns = sum(ns for place, ns in places.items() if place.state is State.RUNNING)
        name = style.paint(printable(nodeid, 200), "bold")
        lines.append(f"{elapsed_ns / 1e9:8.3f}s {cpu_ns / 1e9:8.3f}s  {name}")
        lines += _place_lines(places, style)
    return [*lines, *_footer(profile, len(elapsed))]


def peaks(profile: Profile, tests: Container[str], top: int, *, color: bool) -> list[str]:
    """No lines, if none of `tests` has recorded memory."""
    windows = defaultdict(list)
    for window in profile.windows:
        if window.memory and window.name is not None and window.name in tests:
            windows[window.name].append(window)
    tables, style = profile._tables, Style(color)
    parts = ((nodeid, select_windows(tables, its)) for nodeid, its in windows.items())
    found = ((nodeid, part.find(PEAK), part.find(LIVE)) for nodeid, part in parts)
    events = ((n, peak, live) for n, peak, live in found if peak is not None and live is not None)
    lines, own = [], OwnCode(tables)
    for nodeid, peak, live in nlargest(top, events, key=lambda event: sum(event[1].weight)):
        name = style.paint(printable(nodeid, 200), "bold")
        lines.append(f"{Amount.of(peak)!s:>17} {Amount.of(live)!s:>17}  {name}")
        for rank, (frame, amount) in enumerate(own_lines(tables, peak, own)[:_PLACES]):
            if (share := amount.size / sum(peak.weight)) >= _SMALLEST_SHARE or not rank:
                place = style.paint(place_of(frame), "dim")
                lines.append(f"{share:41.0%}  {printable(frame.name, 60)}  {place}")
    return [style.paint(f"{'peak':>17} {'still live':>17}", "dim"), *lines] if lines else []


def _places(tables: Tables) -> Counter[_Place]:
    """Waiting counts only in the thread that runs the test: xdist's own threads always wait."""
    totals, builder = tables.samples.totals(), TablesBuilder()
    folded = fold_stacks(tables, (stack for _, stack in totals), builder)
    tree, runners = builder.tables(), {window.process.pid for window in tables.windows}
    places: Counter[_Place] = Counter()
    for (index, stack), weight in totals.items():
        context = tables.contexts[index]
        if context.state is State.RUNNING or context.tid in runners:
            frames = [tables.frames[frame] for frame in tree.frame_indexes(folded[stack])]
            places[_place(frames, context.state)] += weight
    return places


def _place(frames: list[Frame], state: State) -> _Place:
    leaf = frames[-1]
    functions = [Function.of(frame) for frame in frames if frame.kind is FrameKind.PYTHON]
    remark = leaf.name if functions and leaf.kind is FrameKind.NOTE else STATE_NOTES.get(state, "")
    return _Place(_without_runner(functions[-2:]) or (Function.of(leaf),), state, remark)


def _without_runner(functions: list[Function]) -> tuple[Function, ...]:
    """Drops a caller that says nothing: pytest itself, or one that the callee's name holds."""
    if len(functions) == 2:
        caller, callee = functions
        is_repeated = f"{callee.name}.".startswith(f"{caller.name}.")
        if is_repeated or any(folder in (caller.path or "") for folder in _RUNNER_FOLDERS):
            return (callee,)
    return tuple(functions)


def _place_lines(places: Counter[_Place], style: Style) -> Iterator[str]:
    for rank, ((functions, _, remark), weight) in enumerate(places.most_common(_PLACES)):
        share = weight / (places.total() or 1)
        if not rank or share >= _SMALLEST_SHARE:
            callers = "".join(f"{printable(caller.name, 60)} > " for caller in functions[:-1])
            yield f"{share:25.0%}  {callers}{style.function(functions[-1])}  {remark}".rstrip()


def _footer(profile: Profile, tests: int) -> Iterator[str]:
    quality = quality_of(profile._tables)
    line = f"{plural(tests, 'test')} profiled, {plural(quality.samples, 'sample')}."
    if codes := dict.fromkeys(problem.code for problem in quality.problems):
        line += f" The profile's report explains: {', '.join(codes)}."
    yield line
    if quality.hints and profile.mode == "cpu":
        yield "The tests were mostly not running. To see what they waited for: --profcore-mode wall"
