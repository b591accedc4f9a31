"""What grew and shrank between two profiles."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Mapping
from math import sqrt
from typing import NamedTuple

from attrs import evolve, field, frozen

from profcore.errors import ConfigError
from profcore.formats.atomic import write_file
from profcore.formats.report.style import Style, check_limit
from profcore.formats.save import with_masked_commands
from profcore.model.select import select_contexts
from profcore.model.series import Unit
from profcore.model.tables import Tables
from profcore.model.values import FrameKind, State
from profcore.options.format_names import format_of
from profcore.options.own_imports import own_imports
from profcore.profiles.align import align
from profcore.profiles.profile import Profile, tables_of
from profcore.views.calltree import outermost, own_by_frame, sum_upwards
from profcore.views.functions import Function
from profcore.views.noise import DEVIATIONS, shared_blocks, variances_beside
from profcore.views.stacks import Stacks
from profcore.views.text import plural
from profcore.views.units import check_seconds, heading, measure


def _in_seconds(name: str) -> property:
    def get(amounts: Difference) -> float:
        check_seconds(amounts.unit, f"{name}_seconds", name)
        return float(getattr(amounts, name))

    return property(get)


@frozen
class Difference:
    """An amount in two profiles. `noise` is the change that sampling alone could explain."""

    before: float
    after: float
    noise: float
    unit: str

    @property
    def delta(self) -> float:
        return self.after - self.before

    @property
    def within_noise(self) -> bool:
        return abs(self.delta) <= self.noise

    before_seconds, after_seconds = _in_seconds("before"), _in_seconds("after")
    delta_seconds, noise_seconds = _in_seconds("delta"), _in_seconds("noise")


@frozen
class Change:
    """One function: `own` is as `Profile.self_total` counts it, `total` as `Profile.total`."""

    kind: FrameKind
    name: str
    file: str | None
    """Its Python file or its library."""
    own: Difference
    total: Difference
    _function: Function = field(repr=False, eq=False)

    def _beyond_noise(self, sign: int) -> float:
        """By how much its own or total surely grew (1) or shrank (-1), or else 0.

        The report and `regressions` both go by this alone.
        """
        return max([0.0, *(d.delta * sign for d in (self.own, self.total) if not d.within_noise)])


@frozen(eq=False)
class Diff:
    """Get one from `diff`: the constructor is private."""

    total: Difference
    changes: tuple[Change, ...] = field(repr=False)
    """Every function of either profile, the largest change of its own first."""
    _before: Tables = field(repr=False)
    _after: Tables = field(repr=False)

    def regressions(self, percent: float = 0.0) -> tuple[Change, ...]:
        """The functions that grew beyond noise, by over `percent` of the whole earlier profile."""
        if not isinstance(percent, int | float) or not percent >= 0:
            raise ConfigError(f"percent must be a number of at least 0, not {percent!r}")
        allowed = self.total.before * percent / 100
        return tuple(change for change in self._ranked(1) if change._beyond_noise(1) > allowed)

    def _ranked(self, sign: int) -> list[Change]:
        """Those that changed themselves, then their callers, then what noise could explain."""

        def rank(change: Change) -> tuple[bool, bool, float]:
            real = change._beyond_noise(sign)
            is_own = not change.own.within_noise and change.own.delta * sign > 0
            return not real, not is_own, 0 if is_own else -real

        return sorted(self.changes, key=rank)

    def report(self, *, limit: int = 15, color: bool = False) -> str:
        """The functions that grew and shrank most, `limit` of each."""
        check_limit(limit)
        total, unit = self.total, self._after.samples.unit
        style = Style(color, round(max(total.before, total.after) / unit.amount(1)), unit)
        before, after, delta = (
            f"{figure} {style.scale.symbol}".rstrip() for figure in _figures(total, style)
        )
        what = " to ".join(dict.fromkeys(map(heading, (self._before, self._after))))
        title = f"{what}: {before} before, {after} after, {delta} ({_percent(total)})"
        lines = [style.paint(title + ", within noise" * total.within_noise, "bold")]
        least = max(total.before, total.after) / 500
        width = max(9, len(style.number(style.total)) + 1)
        for title, sign, colour in (("Grew", 1, "red"), ("Shrank", -1, "green")):
            changes = [
                c
                for c in self._ranked(sign)
                if c._beyond_noise(sign) or (_is_noise(c) and c.own.delta * sign > least)
            ]
            if changes:
                own, *others = (name.rjust(width) for name in ("self", "before", "after", "total"))
                columns = " ".join([own, " " * 8, *others])
                lines += [*style.heading(title), style.paint(columns, "dim")]
                lines += (_row(change, style, colour, width) for change in changes[:limit])
            if len(changes) > limit:
                lines.append(f"  [{len(changes) - limit:,} more]")
        lines.append("")
        if all(map(_is_noise, self.changes)):
            lines.append("No function changed by more than sampling noise.")
        before, after = (plural(len(t.samples), "sample") for t in (self._before, self._after))
        caveat = " Changes in machine speed count as real." * (unit is Unit.SECONDS)
        lines.append(f"{before} before, {after} after.{caveat}")
        return "\n".join(lines)

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Writes a differential flame graph (`.html`) or the report (`.txt`)."""
        try:
            format = format_of(path, format)
        except ConfigError:
            format = None
        if format == "html":
            with own_imports():
                from profcore.formats.html.page import render_diff

                text = render_diff(*map(with_masked_commands, (self._before, self._after)))
        elif format == "txt":
            text = self.report() + "\n"
        else:
            raise ConfigError(f"cannot save a diff as {os.fsdecode(path)!r}: use .html or .txt")
        write_file(path, [text.encode(errors="backslashreplace")])


def diff(before: Profile, after: Profile) -> Diff:
    """Compares by function, across changed lines, paths and addresses.

    Unless both profiles are in wall mode, it compares running time.
    """
    old, new = tables_of(before), tables_of(after)
    if (unit := old.samples.unit) is not new.samples.unit:
        raise ConfigError(
            f"cannot compare {measure(old)} with {measure(new)}, whose unit is another: "
            "take the same event() of both profiles"
        )
    old, new = old.only(old.samples), new.only(new.samples)
    if not old.mode == new.mode == "wall":
        old, new = _running(old), _running(new)
    old, new = align(old, new)
    shared = shared_blocks(old, new)
    (old_sums, old_variance), (new_sums, new_variance) = (
        _measure(old, shared),
        _measure(new, shared),
    )
    measures = (old_sums, new_sums, old_variance, new_variance)
    changes = [
        Change(
            function.kind,
            function.name,
            function.path,
            own=_difference(unit, *(sums.own[function] for sums in measures)),
            total=_difference(unit, *(sums.total[function] for sums in measures)),
            function=function,
        )
        for function in {**new_sums.total, **old_sums.total}
    ]
    changes.sort(key=lambda c: (-abs(c.own.delta), -abs(c.total.delta)))
    return Diff(_difference(unit, *(sums.whole for sums in measures)), tuple(changes), old, new)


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


def _difference(unit: Unit, before: int, after: int, *variances: int) -> Difference:
    noise = DEVIATIONS * sqrt(sum(variances))
    return Difference(unit.amount(before), unit.amount(after), unit.amount(noise), unit.value)


def _figures(amounts: Difference, style: Style) -> tuple[str, str, str]:
    """Before, after and the change, as the report writes them."""
    before, after = (amount / style.unit.amount(1) for amount in (amounts.before, amounts.after))
    number = style.scale.number
    return number(before), number(after), number(after - before, "+")


def _percent(amounts: Difference) -> str:
    if not amounts.before:
        return "new" if amounts.after else "no samples"
    return f"{amounts.delta / amounts.before:+.0%}" if amounts.after else "gone"


def _is_noise(change: Change) -> bool:
    return not (change._beyond_noise(1) or change._beyond_noise(-1))


def _row(change: Change, style: Style, colour: str, width: int) -> str:
    own, total = change.own, change.total
    before, after, delta = (figure.rjust(width) for figure in _figures(own, style))
    delta += f" {_percent(own) if own.before or own.after else '':>8}"
    by_total = own.within_noise and not total.within_noise
    remark = "  [noise]" if _is_noise(change) else "  [by its total]" * by_total
    return (
        f"{style.paint(delta, 'dim' if own.within_noise else colour)} {before} {after} "
        f"{_figures(total, style)[2]:>{width}}  "
        f"{style.function(change._function)}{style.paint(remark, 'dim')}"
    )
