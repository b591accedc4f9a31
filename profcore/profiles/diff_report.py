"""A comparison as text, and as data for JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from attrs import asdict, evolve

from profcore.formats.report.captions import Captions
from profcore.formats.report.data import SCHEMA, Data, function_data
from profcore.formats.report.style import Style
from profcore.model.series import Unit
from profcore.model.tables import Tables
from profcore.model.workers import SPINNING
from profcore.profiles.changes import Change, Difference, ranked
from profcore.views.text import plural, wrapped
from profcore.views.units import heading, measure


class Sides(NamedTuple):
    before: Sequence[Tables]
    after: Sequence[Tables]
    left_out: Mapping[str, Difference]
    """By the pattern that was ignored."""


def lines(
    total: Difference, changes: Sequence[Change], sides: Sides, limit: int, style: Style
) -> Iterator[str]:
    unit = Unit(total.unit)
    style = evolve(style, total=round(max(total.before, total.after) / unit.amount(1)), unit=unit)
    before, after, delta = _texts(total, style)
    what = " to ".join(dict.fromkeys(heading(side[0]) for side in (sides.before, sides.after)))
    title = f"{what}: {before} before, {after} after, {delta} ({_percent(total)})"
    for line in wrapped(title + ", within noise" * total.within_noise, 0, style.width):
        yield style.paint(line, "bold")
    for remark in _left_out(sides, style):
        yield from (style.paint(line, "dim") for line in wrapped(remark, 0, style.width))
    least = max(total.before, total.after) / 500
    tables = {
        sign: [
            c
            for c in ranked(changes, sign)
            if c._beyond_noise(sign) or (_is_noise(c) and c.own.delta * sign > least)
        ]
        for sign in (1, -1)
    }
    captions = Captions([c._function for rows in tables.values() for c in rows[:limit]], style)
    width = max(9, len(style.number(style.total)) + 1)
    for title, rows, colour in (("Grew", tables[1], "red"), ("Shrank", tables[-1], "green")):
        if rows:
            own, *others = (name.rjust(width) for name in ("self", "before", "after", "total"))
            yield from (
                *style.heading(title),
                style.paint(" ".join([own, " " * 8, *others]), "dim"),
            )
            yield from (style.fitted(_row(c, style, captions, colour, width)) for c in rows[:limit])
        if len(rows) > limit:
            yield f"  [{len(rows) - limit:,} more]"
    yield ""
    has_spread = len(sides.before) + len(sides.after) > 2
    if all(map(_is_noise, changes)):
        yield f"No function changed by more than {'' if has_spread else 'sampling '}noise."
    yield from wrapped(_basis(sides, has_spread, unit), 0, style.width)


def _left_out(sides: Sides, style: Style) -> Iterator[str]:
    for pattern, amounts in sides.left_out.items():
        before, after, _ = _texts(amounts, style)
        what = "pools' spinning" if pattern == SPINNING.name else pattern
        if amounts.before or amounts.after:
            yield f"Left out: {what}, {before} before and {after} after."
        elif pattern != SPINNING.name:
            yield f"Nothing is left out for {pattern!r}: no sampled function or file has that name."


def _basis(sides: Sides, has_spread: bool, unit: Unit) -> str:
    before, after = (
        plural(sum(len(run.samples) for run in side), "sample")
        + f" in {plural(len(side), 'run')}" * has_spread
        for side in (sides.before, sides.after)
    )
    if has_spread:
        return f"{before} before, {after} after. Figures are means, and their spread is noise."
    caveat = " Changes in machine speed count as real: several runs a side tell them apart."
    return f"{before} before, {after} after.{caveat * (unit is Unit.SECONDS)}"


def as_data(total: Difference, changes: Sequence[Change], sides: Sides) -> Data:
    def figures(amounts: Difference) -> Data:
        plain = asdict(amounts, filter=lambda field, _: field.name != "unit")
        return plain | {"delta": amounts.delta, "within_noise": amounts.within_noise}

    return {
        "schema": SCHEMA,
        "measure": measure(sides.after[0]),
        "unit": total.unit,
        "samples": {
            name: [len(run.samples) for run in side]
            for name, side in (("before", sides.before), ("after", sides.after))
        },
        "total": figures(total),
        "left_out": {pattern: figures(amounts) for pattern, amounts in sides.left_out.items()},
        "changes": [
            function_data(c._function) | {"own": figures(c.own), "total": figures(c.total)}
            for c in changes
        ],
    }


def _texts(amounts: Difference, style: Style) -> list[str]:
    return [f"{figure} {style.scale.symbol}".rstrip() for figure in _figures(amounts, style)]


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


def _row(change: Change, style: Style, captions: Captions, colour: str, width: int) -> str:
    own, total = change.own, change.total
    before, after, delta = (figure.rjust(width) for figure in _figures(own, style))
    delta += f" {_percent(own) if own.before or own.after else '':>8}"
    by_total = own.within_noise and not total.within_noise
    remark = "  [noise]" if _is_noise(change) else "  [by its total]" * by_total
    delta = style.paint(delta, "dim" if own.within_noise else colour)
    start = f"{delta} {before} {after} {_figures(total, style)[2]:>{width}}  "
    caption = captions.function(change._function, style.room_after(start + remark))
    return start + caption + style.paint(remark, "dim")
