"""What grew and shrank between two profiles."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from math import sqrt
from typing import NamedTuple

from attrs import field, frozen

from profcore.errors import ConfigError
from profcore.formats.atomic import write_file
from profcore.formats.report.style import Style
from profcore.formats.save import with_masked_commands
from profcore.model.select import select_contexts
from profcore.model.tables import Tables
from profcore.model.values import FrameKind, State
from profcore.options.format_names import format_of
from profcore.profiles.align import align
from profcore.profiles.profile import Profile, tables_of
from profcore.views.calltree import outermost, own_by_frame, sum_upwards
from profcore.views.functions import Function
from profcore.views.noise import DEVIATIONS, LONGEST_WAIT_STEP_NS
from profcore.views.stacks import Stacks
from profcore.views.text import plural


@frozen
class Difference:
    """A time in two profiles. `noise_seconds` is the change that sampling alone could explain."""

    before_seconds: float
    after_seconds: float
    noise_seconds: float

    @property
    def delta_seconds(self) -> float:
        return self.after_seconds - self.before_seconds

    @property
    def within_noise(self) -> bool:
        return abs(self.delta_seconds) <= self.noise_seconds


@frozen
class Change:
    """One function: `own` is its time as `self_seconds` counts it, `total` as `total_seconds`."""

    kind: FrameKind
    name: str
    file: str | None
    """Its Python file or its library."""
    own: Difference
    total: Difference
    _function: Function = field(repr=False, eq=False)

    def _beyond_noise(self, sign: int) -> float:
        """By how much its own or total time surely grew (1) or shrank (-1), or else 0.

        The report and `regressions` both go by this alone.
        """
        times = (time for time in (self.own, self.total) if not time.within_noise)
        return max([0.0, *(time.delta_seconds * sign for time in times)])


@frozen(eq=False)
class Diff:
    """Get one from `diff`: the constructor is private."""

    total: Difference
    changes: tuple[Change, ...] = field(repr=False)
    """Every function of either profile, the largest change in own time first."""
    _before: Tables = field(repr=False)
    _after: Tables = field(repr=False)

    def regressions(self, percent: float = 0.0) -> tuple[Change, ...]:
        """The functions that grew beyond noise, by over `percent` of the whole earlier profile."""
        if not isinstance(percent, int | float) or not percent >= 0:
            raise ConfigError(f"percent must be a number of at least 0, not {percent!r}")
        allowed = self.total.before_seconds * percent / 100
        return tuple(change for change in self._ranked(1) if change._beyond_noise(1) > allowed)

    def _ranked(self, sign: int) -> list[Change]:
        """Those whose own time changed, then their callers, then what noise could explain."""

        def rank(change: Change) -> tuple[bool, bool, float]:
            real = change._beyond_noise(sign)
            is_own = not change.own.within_noise and change.own.delta_seconds * sign > 0
            return not real, not is_own, 0 if is_own else -real

        return sorted(self.changes, key=rank)

    def report(self, *, limit: int = 15, color: bool = False) -> str:
        """The functions that grew and shrank most, `limit` of each."""
        if not isinstance(limit, int) or limit < 1:
            raise ConfigError(f"limit must be a whole number of at least 1, not {limit!r}")
        style, total = Style(color, 0), self.total
        what = "Wall" if self._before.mode == self._after.mode == "wall" else "CPU"
        title = (
            f"{what} time: {total.before_seconds:.3f} s before, {total.after_seconds:.3f} s after, "
            f"{total.delta_seconds:+.3f} s ({_percent(total)})"
        )
        lines = [style.paint(title + ", within noise" * total.within_noise, "bold")]
        least = max(total.before_seconds, total.after_seconds) / 500
        for heading, sign, colour in (("Grew", 1, "red"), ("Shrank", -1, "green")):
            changes = [
                c
                for c in self._ranked(sign)
                if c._beyond_noise(sign) or (_is_noise(c) and c.own.delta_seconds * sign > least)
            ]
            if changes:
                columns = f"{'self':>9} {'':>8} {'before':>9} {'after':>9} {'total':>9}"
                lines += [*style.heading(heading), style.paint(columns, "dim")]
                lines += (_row(change, style, colour) for change in changes[:limit])
            if len(changes) > limit:
                lines.append(f"  [{len(changes) - limit:,} more]")
        lines.append("")
        if all(map(_is_noise, self.changes)):
            lines.append("No function changed by more than sampling noise.")
        before, after = (plural(len(t.samples), "sample") for t in (self._before, self._after))
        lines.append(f"{before} before, {after} after. Changes in machine speed count as real.")
        return "\n".join(lines)

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Writes a differential flame graph (`.html`) or the report (`.txt`)."""
        try:
            format = format_of(path, format)
        except ConfigError:
            format = None
        if format == "html":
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
    if not old.mode == new.mode == "wall":
        old, new = (select_contexts(t, lambda c: c.state is State.RUNNING) for t in (old, new))
    old, new = align(old, new)
    (old_time, old_variance), (new_time, new_variance) = _measure(old), _measure(new)
    measures = (old_time, new_time, old_variance, new_variance)
    changes = [
        Change(
            function.kind,
            function.name,
            function.path,
            own=_difference(*(sums.own[function] for sums in measures)),
            total=_difference(*(sums.total[function] for sums in measures)),
            function=function,
        )
        for function in {**new_time.total, **old_time.total}
    ]
    changes.sort(key=lambda c: (-abs(c.own.delta_seconds), -abs(c.total.delta_seconds)))
    return Diff(_difference(*(sums.whole for sums in measures)), tuple(changes), old, new)


class _Sums(NamedTuple):
    whole: int
    own: Counter[Function]
    total: Counter[Function]


def _measure(tables: Tables) -> tuple[_Sums, _Sums]:
    """Weights, and their variances if samples fell at random, which overstates a steady timer's."""
    stacks = Stacks(tables, plumbing=False)
    series = stacks.tables.samples
    running = {i: tables.contexts[i].state is State.RUNNING for i in set(series.context)}
    variances: dict[tuple[int, int], int] = defaultdict(int)
    for context, stack, weight in zip(series.context, series.stack, series.weight, strict=True):
        step = weight if running[context] else min(weight, LONGEST_WAIT_STEP_NS)
        variances[context, stack] += weight * step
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


def _difference(before: int, after: int, before_variance: int, after_variance: int) -> Difference:
    noise = DEVIATIONS * sqrt(before_variance + after_variance)
    return Difference(before / 1e9, after / 1e9, noise / 1e9)


def _percent(time: Difference) -> str:
    if not time.before_seconds:
        return "new" if time.after_seconds else "no samples"
    return f"{time.delta_seconds / time.before_seconds:+.0%}" if time.after_seconds else "gone"


def _is_noise(change: Change) -> bool:
    return not (change._beyond_noise(1) or change._beyond_noise(-1))


def _row(change: Change, style: Style, colour: str) -> str:
    own, total = change.own, change.total
    delta = f"{own.delta_seconds:+9.3f} {_percent(own):>8}"
    by_total = own.within_noise and not total.within_noise
    remark = "  [noise]" if _is_noise(change) else "  [by its total]" * by_total
    return (
        f"{style.paint(delta, 'dim' if own.within_noise else colour)} {own.before_seconds:9.3f} "
        f"{own.after_seconds:9.3f} {total.delta_seconds:+9.3f}  "
        f"{style.function(change._function)}{style.paint(remark, 'dim')}"
    )
