"""The figures of a comparison."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import field, frozen

from profcore.model.values import FrameKind
from profcore.views.functions import Function
from profcore.views.units import check_seconds


def _in_seconds(name: str) -> property:
    def get(amounts: Difference) -> float:
        check_seconds(amounts.unit, f"{name}_seconds", name)
        return float(getattr(amounts, name))

    return property(get)


@frozen
class Difference:
    """An amount in two profiles. `noise` is the change that chance could explain."""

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


def ranked(changes: Iterable[Change], sign: int) -> list[Change]:
    """Those that changed themselves, then their callers, then what noise could explain."""

    def rank(change: Change) -> tuple[bool, bool, float]:
        real = change._beyond_noise(sign)
        is_own = not change.own.within_noise and change.own.delta * sign > 0
        return not real, not is_own, 0 if is_own else -real

    return sorted(changes, key=rank)
