"""Colours, columns of figures, and the width of lines."""

from __future__ import annotations

import re
from collections.abc import Sequence

from attrs import frozen

from profcore.errors import ConfigError
from profcore.formats.report.tree import STATES
from profcore.model.series import Unit
from profcore.model.values import FrameKind, State
from profcore.options import real
from profcore.views.functions import Function
from profcore.views.text import WIDTH, columns, head, printable
from profcore.views.units import Scale

NARROWEST = 60

_COLOUR = re.compile("(\x1b\\[\\d+m)")
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "magenta": 35, "cyan": 36}
_KIND_COLOURS = {FrameKind.NATIVE: "cyan", FrameKind.KERNEL: "magenta", FrameKind.NOTE: "yellow"}


def _terminal_columns() -> int:
    """As `shutil.get_terminal_size` finds them, which a program's mocks would reach."""
    if (given := (real.getenv("COLUMNS") or "").strip()).isdecimal():
        return int(given)
    try:
        return real.posix.get_terminal_size(1).columns
    except OSError:
        return 0


def checked_width(width: int | None) -> int:
    """Without one, the terminal's."""
    if width is None:
        return max(_terminal_columns() or WIDTH, NARROWEST)
    if not isinstance(width, int) or width < NARROWEST:
        raise ConfigError(f"width must be a whole number of at least {NARROWEST}, not {width!r}")
    return width


@frozen
class Style:
    color: bool
    total: int = 0
    """The weight that is 100%."""
    unit: Unit = Unit.SECONDS
    states: tuple[State, ...] = ()
    """The states that get a column of their own."""
    width: int = WIDTH
    full_names: bool = False
    """No name is shortened, and no line is cut."""

    def room_after(self, start: str) -> int:
        return 10**6 if self.full_names else self.width - columns(_COLOUR.sub("", start))

    def fitted(self, line: str) -> str:
        """Cut at the width, with its colours intact."""
        if self.room_after(line) >= 0:
            return line
        pieces, kept = _COLOUR.split(line), head(_COLOUR.sub("", line), self.width)
        for index in range(0, len(pieces), 2):
            pieces[index], kept = kept[: len(pieces[index])], kept[len(pieces[index]) :]
        return "".join(pieces)

    def paint(self, text: str, colour: str | None) -> str:
        return f"\x1b[{_CODES[colour]}m{text}\x1b[0m" if self.color and colour and text else text

    def function(self, function: Function) -> str:
        return self.named(function.kind, printable(function.name, WIDTH), function.place)

    def named(self, kind: FrameKind, name: str, place: str) -> str:
        name = self.paint(name, _KIND_COLOURS.get(kind))
        return f"{name}  {self.paint(place, 'dim')}" if place else name

    @property
    def scale(self) -> Scale:
        return Scale.of(self.unit, self.total)

    def number(self, weight: int) -> str:
        return self.scale.number(weight)

    def cell(self, text: str) -> str:
        return text.rjust(max(7, len(self.number(self.total))))

    def amount(self, weight: int) -> str:
        """A weight and its share of the total."""
        share = weight / self.total
        heat = "red" if share >= 0.5 else "yellow" if share >= 0.2 else "green"
        text = f"{self.cell(self.number(weight))} {share:6.1%}"
        return self.paint(text, heat if share >= 0.05 else "dim")

    def by_state(self, weights: Sequence[int]) -> str:
        """The sum of `weights`, which are in the order of STATES, and then its parts."""
        parts = (weights[STATES.index(state)] for state in self.states)
        cells = [self.cell(self.number(part) if part else "-") for part in parts]
        return "  ".join([self.amount(sum(weights)), *cells])

    def heading(self, title: str, *columns: str, states: bool = False) -> list[str]:
        """A title, and the names of columns made by `amount` or, with `states`, `by_state`."""
        cells = [name.rjust(len(self.cell("")) + 7) for name in columns]
        if states and self.states:
            names = (("GIL" if state is State.GIL else state.value) for state in self.states)
            cells = ["total".rjust(len(self.cell("")) + 7), *map(self.cell, names)]
        lines = ["", self.paint(title, "bold")]
        return [*lines, self.paint("  ".join(cells), "dim")] if cells else lines
