"""Colours and columns of figures."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from profcore.errors import ConfigError
from profcore.model.series import Unit
from profcore.model.values import FrameKind, State
from profcore.views.functions import Function
from profcore.views.text import printable
from profcore.views.units import Scale

STATES = (State.RUNNING, State.WAITING, State.GIL)
NAME_WIDTH = 100

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "magenta": 35, "cyan": 36}
_KIND_COLOURS = {FrameKind.NATIVE: "cyan", FrameKind.KERNEL: "magenta", FrameKind.NOTE: "yellow"}


def check_limit(limit: int) -> None:
    if not isinstance(limit, int) or limit < 1:
        raise ConfigError(f"limit must be a whole number of at least 1, not {limit!r}")


@frozen
class Style:
    color: bool
    total: int = 0
    """The weight that is 100%."""
    unit: Unit = Unit.SECONDS
    states: tuple[State, ...] = ()
    """The states that get a column of their own."""

    def paint(self, text: str, colour: str | None) -> str:
        return f"\x1b[{_CODES[colour]}m{text}\x1b[0m" if self.color and colour and text else text

    def function(self, function: Function) -> str:
        name = self.paint(printable(function.name, NAME_WIDTH), _KIND_COLOURS.get(function.kind))
        return f"{name}  {self.paint(function.place, 'dim')}" if function.place else name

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
