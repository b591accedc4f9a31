"""What grew and shrank between two profiles."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from functools import partial
from math import sqrt
from typing import NamedTuple

from attrs import evolve, field, frozen

from profcore.errors import ConfigError
from profcore.formats.destination import Destination, name_of, write
from profcore.formats.report.options import check_limit
from profcore.formats.report.style import Style, checked_width
from profcore.formats.save import with_masked_commands
from profcore.model.select import select_contexts
from profcore.model.series import Unit
from profcore.model.tables import Tables
from profcore.model.values import State
from profcore.model.workers import SPINNING
from profcore.options.format_names import format_of
from profcore.options.own_imports import own_imports
from profcore.profiles import diff_report
from profcore.profiles.align import align
from profcore.profiles.changes import Change, Difference, ranked
from profcore.profiles.ignoring import without
from profcore.profiles.merge import merge_tables
from profcore.profiles.profile import Profile, tables_of
from profcore.views.calltree import outermost, own_by_frame, sum_upwards
from profcore.views.functions import Function
from profcore.views.noise import DEVIATIONS, shared_blocks, spread_noise, variances_beside
from profcore.views.own import Names, checked_names
from profcore.views.stacks import Stacks
from profcore.views.text import WIDTH
from profcore.views.units import measure


@frozen(eq=False)
class Diff:
    """Get one from `diff`: the constructor is private."""

    total: Difference
    changes: tuple[Change, ...] = field(repr=False)
    """Every function of either profile, the largest change of its own first."""
    _sides: diff_report.Sides = field(repr=False)

    def regressions(self, percent: float = 0.0) -> tuple[Change, ...]:
        """The functions that grew beyond noise, by over `percent` of the whole earlier profile."""
        if not isinstance(percent, int | float) or not percent >= 0:
            raise ConfigError(f"percent must be a number of at least 0, not {percent!r}")
        allowed = self.total.before * percent / 100
        return tuple(c for c in ranked(self.changes, 1) if c._beyond_noise(1) > allowed)

    def report(
        self,
        *,
        limit: int = 15,
        full_names: bool = False,
        width: int | None = None,
        color: bool = False,
    ) -> str:
        """The functions that grew and shrank most, `limit` of each."""
        check_limit(limit)
        style = Style(color, width=checked_width(width), full_names=full_names)
        return "\n".join(diff_report.lines(self.total, self.changes, self._sides, limit, style))

    def save(self, path: Destination, format: str | None = None, *, source: bool = True) -> None:
        """Writes a differential flame graph (`.html`) or the report (`.txt`).

        `source=False` leaves out the text of source lines.
        """
        name = name_of(path, format)
        try:
            format = format_of(name, format)
        except ConfigError:
            format = None
        if format == "html":
            with own_imports():
                from profcore.formats.html.page import render_diff

                sides = (_mean_run(side) for side in (self._sides.before, self._sides.after))
                shown = (side if source else evolve(side, sources={}) for side in sides)
                text = render_diff(*map(with_masked_commands, shown))
        elif format == "txt":
            text = self.report(width=WIDTH) + "\n"
        else:
            raise ConfigError(f"cannot save a diff as {name!r}: use .html or .txt")
        write(path, [text.encode(errors="backslashreplace")])


def diff(
    before: Profile | Iterable[Profile], after: Profile | Iterable[Profile], *, ignore: Names = ()
) -> Diff:
    """Compares by function, across changed lines, paths and addresses.

    With several runs for a side it compares means, and counts their spread as noise. It leaves out
    pools' spinning, and the samples in the functions, packages or files that `ignore` names. Unless
    all profiles are in wall mode, it compares running time.
    """
    patterns = dict.fromkeys((SPINNING.name, *checked_names("ignore", ignore)))
    old = _runs("before", before)
    runs, count = _comparable(old + _runs("after", after)), len(old)
    unit = runs[0].samples.unit
    difference = partial(_difference, unit, count)
    left_out = {}
    for pattern in patterns:
        parts = [without(run, pattern) for run in runs]
        runs = [rest for rest, _ in parts]
        left_out[pattern] = difference([weight for _, weight in parts], [0] * len(runs))
    runs = align(runs)
    shared = shared_blocks(runs[0], runs[-1])
    sums, variances = zip(*(_measure(run, shared) for run in runs), strict=True)
    changes = [
        Change(
            function.kind,
            function.name,
            function.path,
            own=difference(*([run.own[function] for run in each] for each in (sums, variances))),
            total=difference(
                *([run.total[function] for run in each] for each in (sums, variances))
            ),
            function=function,
        )
        for function in dict.fromkeys(function for run in reversed(sums) for function in run.total)
    ]
    changes.sort(key=lambda c: (-abs(c.own.delta), -abs(c.total.delta)))
    total = difference(*([run.whole for run in each] for each in (sums, variances)))
    return Diff(total, tuple(changes), diff_report.Sides(runs[:count], runs[count:], left_out))


def _runs(side: str, profiles: Profile | Iterable[Profile]) -> list[Tables]:
    is_several = isinstance(profiles, Iterable) and not isinstance(profiles, str | bytes)
    listed: Iterable[object] = profiles if is_several else [profiles]  # type: ignore[assignment]
    if not (runs := list(map(tables_of, listed))):
        raise ConfigError(f"{side} is empty: give a Profile, or several")
    return runs


def _comparable(runs: list[Tables]) -> list[Tables]:
    for run in runs:
        if run.samples.unit is not runs[0].samples.unit:
            raise ConfigError(
                f"cannot compare {measure(runs[0])} with {measure(run)}, whose unit is another: "
                "take the same event() of both profiles"
            )
    runs = [run.only(run.samples) for run in runs]
    return runs if all(run.mode == "wall" for run in runs) else list(map(_running, runs))


def _mean_run(runs: Sequence[Tables]) -> Tables:
    if len(runs) == 1:
        return runs[0]
    tables = merge_tables(run.only(evolve(run.samples, name=runs[0].samples.name)) for run in runs)
    weights = array("q", (round(weight / len(runs)) for weight in tables.samples.weight))
    return tables.only(evolve(tables.samples, weight=weights))


def _running(tables: Tables) -> Tables:
    """As if it had been recorded in CPU mode."""
    windows = tuple(evolve(window, mode="cpu") for window in tables.windows)
    return evolve(select_contexts(tables, lambda c: c.state is State.RUNNING), windows=windows)


class _Sums(NamedTuple):
    whole: int
    own: Counter[Function]
    total: Counter[Function]


def _measure(tables: Tables, shared: Container[Hashable]) -> tuple[_Sums, _Sums]:
    """Weights, and their variances."""
    stacks = Stacks(tables, plumbing=False)
    series = stacks.samples
    variances: dict[tuple[int, int], int] = defaultdict(int)
    each = variances_beside(stacks.tables, shared)
    for context, stack, variance in zip(series.context, series.stack, each, strict=True):
        variances[context, stack] += variance
    counted_once = list(outermost(stacks.node_parent, stacks.function))

    def sums(values: Mapping[tuple[int, int], int]) -> _Sums:
        by_node = stacks.by_node(values)
        result = _Sums(sum(by_node), Counter(), Counter())
        by_stack = {node: value for node, value in enumerate(by_node) if value}
        for index, value in own_by_frame(stacks.tree, by_stack).items():
            result.own[Function.of(stacks.frames[index])] += value
        below = sum_upwards(stacks.node_parent, by_node)
        for node, function in counted_once:
            if below[node]:
                result.total[function] += below[node]
        return result

    return sums(stacks.totals), sums(variances)


def _difference(
    unit: Unit, count: int, weights: Sequence[int], variances: Sequence[int]
) -> Difference:
    """Of means. Both have a figure for each run, and the first `count` are of the earlier side."""
    before, after = weights[:count], weights[count:]
    variance = sum(variances[:count]) / count**2 + sum(variances[count:]) / len(after) ** 2
    noise = max(DEVIATIONS * sqrt(variance), spread_noise(before, after))
    old, new = (sum(side) / len(side) if len(side) > 1 else side[0] for side in (before, after))
    return Difference(unit.amount(old), unit.amount(new), unit.amount(noise), unit.value)
