"""How far a profile can be trusted: the figures of the footer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from attrs import frozen

from profcore.model.tables import Tables
from profcore.model.values import Diagnostic, FrameKind, Stage, State
from profcore.views.calltree import passing_by_frame
from profcore.views.sums import Sums, joined, sums_of
from profcore.views.text import plural

_MOSTLY_WAITING = 0.5
_FEWEST_PERIODS_FOR_HINT = 10
_SHORTEST_FOR_HINT_NS = 50_000_000
FILE_FAULTS = {"file-cut-short": "cut short", "file-damaged": "damaged"}
_LOSSES = ("samples-lost", "write-failed", "analysis-failed", *FILE_FAULTS)
"""Beside these, little sampled time does not show that the program waited."""


@frozen
class Problem:
    """All diagnostics of one code."""

    code: str
    stage: Stage
    count: int
    weight_ns: int | None
    processes: int
    libraries: tuple[str, ...]
    messages: tuple[str, ...]
    """Each different message, the weightiest first."""


@frozen
class Quality:
    """The figures are `None` where there is nothing to take them from."""

    samples: int
    rate_asked: int | None
    rate_reached: float | None
    """Samples for each second that a thread ran."""
    whole_stacks: float | None
    """The share of the weight whose stacks reach the root."""
    named_frames: float | None
    problems: tuple[Problem, ...]
    hints: tuple[str, ...]

    def figures(self) -> list[str]:
        figures = [plural(self.samples, "sample") if self.samples else "no samples"]
        if self.rate_reached is not None:
            asked = f" ({self.rate_asked:,} asked)" if self.rate_asked else ""
            figures.append(f"{self.rate_reached:,.0f} per CPU second{asked}")
        shares = {"stacks whole": self.whole_stacks, "frames named": self.named_frames}
        return figures + [
            f"{'100%' if share == 1 else format(min(share, 0.999), '.1%')} of {what}"
            for what, share in shares.items()
            if share is not None
        ]


def quality_of(tables: Tables, sums: Sums | None = None) -> Quality:
    """Pass the `sums` of `tables` if they are at hand."""
    sums = sums_of(tables) if sums is None else sums
    by_context = sums.by_context
    running = {index for index in by_context if tables.contexts[index].state is State.RUNNING}
    running_ns = sum(by_context[index] for index in running)
    whole_ns = sum(weight for i, weight in by_context.items() if tables.contexts[i].complete)
    running_samples = len(tables.samples)
    if len(running) < len(by_context):
        running_samples = sum(map(running.__contains__, tables.samples.context))
    is_event = tables.samples.is_event
    return Quality(
        samples=len(tables.samples),
        rate_asked=tables.rate,
        rate_reached=None if is_event else _ratio(running_samples * 10**9, running_ns),
        whole_stacks=_ratio(whole_ns, sums.total),
        named_frames=_named_share(tables, joined(sums.by_stack.values())),
        problems=_problems(tables.diagnostics),
        hints=() if is_event else _hints(tables, running_ns),
    )


def file_faults(tables: Tables) -> list[str]:
    """Words for a title, if the profile is only a part of its file."""
    codes = {diagnostic.code for diagnostic in tables.diagnostics}
    faults = " and ".join(fault for code, fault in FILE_FAULTS.items() if code in codes)
    return [f"from a file that was {faults}"] if faults else []


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _named_share(tables: Tables, by_stack: Mapping[int, int]) -> float | None:
    named = every = 0
    for index, weight in passing_by_frame(tables, by_stack).items():
        if (frame := tables.frames[index]).kind is not FrameKind.NOTE:
            every += weight
            named += weight * frame.named
    return _ratio(named, every)


def _problems(diagnostics: tuple[Diagnostic, ...]) -> tuple[Problem, ...]:
    groups: dict[tuple[str, Stage], list[Diagnostic]] = defaultdict(list)
    for diagnostic in sorted(diagnostics, key=lambda d: (-(d.weight_ns or 0), -d.count)):
        groups[diagnostic.code, diagnostic.stage].append(diagnostic)
    problems = []
    for (code, stage), group in groups.items():
        weights = [d.weight_ns for d in group if d.weight_ns is not None]
        # They stand above the first message, which would seem to be about them.
        libraries = [d.library for d in group if d.library] if group[0].library else []
        problems.append(
            Problem(
                code=code,
                stage=stage,
                count=sum(d.count for d in group),
                weight_ns=sum(weights) if weights else None,
                processes=len({d.process.id for d in group if d.process}),
                libraries=tuple(dict.fromkeys(libraries)),
                messages=tuple(dict.fromkeys(d.message for d in group)),
            )
        )
    return tuple(problems)


def _hints(tables: Tables, running_ns: int) -> tuple[str, ...]:
    mode, elapsed_ns = tables.mode, tables.duration_ns
    if mode == "mixed":
        return (
            "This profile has CPU and wall windows, so only running time is counted. "
            "Filter by a wall window to see its waiting.",
        )
    periods = elapsed_ns * (tables.rate or 1000) / 1e9
    long_enough = elapsed_ns >= _SHORTEST_FOR_HINT_NS and periods >= _FEWEST_PERIODS_FOR_HINT
    has_all = all(d.code not in _LOSSES for d in tables.diagnostics)
    if mode == "cpu" and long_enough and has_all and running_ns < elapsed_ns * _MOSTLY_WAITING:
        return (
            f"The sampled code ran for only {running_ns / elapsed_ns:.0%} of the elapsed time. "
            'To see what it waited for, record with mode="wall" or PROFCORE_MODE=wall.',
        )
    return ()
