"""What a profile measures, and its weights, in words."""

from __future__ import annotations

from typing import NamedTuple

from profcore.errors import ProfcoreError
from profcore.model.series import Unit
from profcore.model.tables import Tables
from profcore.views.text import printable


class Scale(NamedTuple):
    """One way to write all the weights of a report."""

    size: int
    """The weight that is written as 1."""
    digits: int
    symbol: str

    @classmethod
    def of(cls, unit: Unit, total: int) -> Scale:
        if unit is Unit.SECONDS:
            return cls(10**9, 3 if total >= 10**8 else 6, "s")
        if unit is Unit.COUNT:
            return cls(1, 0, "")
        sizes = ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"))
        return next((cls(size, 3, name) for size, name in sizes if total >= size), cls(1, 0, "B"))

    def number(self, weight: float, sign: str = "") -> str:
        return f"{weight / self.size:{sign},.{self.digits}f}"

    def text(self, weight: float, sign: str = "") -> str:
        return f"{self.number(weight, sign)} {self.symbol}".rstrip()


def size_text(size: int, error: float = 0) -> str:
    """Three digits, in its own unit. An error too small for those is left out."""
    scale = Scale.of(Unit.BYTES, size)
    digits = (size < 100 * scale.size) + (size < 10 * scale.size) if scale.size > 1 else 0
    scale = scale._replace(digits=digits)
    is_shown = round(error / scale.size, digits)
    return f"{scale.number(size)} ± {scale.text(error)}" if is_shown else scale.text(size)


def measure(tables: Tables) -> str:
    """`CPU time`, `wall time`, or the name of an event."""
    if tables.samples.is_event:
        return printable(tables.samples.name)
    return "wall time" if tables.mode == "wall" else "CPU time"


def heading(tables: Tables) -> str:
    """`measure` at the start of a line. An event's name stays as it is typed."""
    text = measure(tables)
    return text if tables.samples.is_event else text[0].upper() + text[1:]


def check_seconds(unit: str, asked: str, instead: str) -> None:
    if unit != Unit.SECONDS:
        raise ProfcoreError(
            f"{asked} needs a profile of time, and this unit is {unit}: use {instead}"
        )
