"""What a report is asked for. `Profile.report` describes each."""

from __future__ import annotations

from attrs import field, frozen

from profcore.errors import ConfigError
from profcore.views.own import Names, checked_names

_USUAL_LIMIT = 10


def check_limit(limit: int) -> None:
    if not isinstance(limit, int) or limit < 1:
        raise ConfigError(f"limit must be a whole number of at least 1, not {limit!r}")


def _own(names: Names) -> tuple[str, ...]:
    return checked_names("own", names)


def _not_own(names: Names) -> tuple[str, ...]:
    return checked_names("not_own", names)


@frozen
class Options:
    group_by: str | None = None
    min_percent: float | None = None
    limit: int = _USUAL_LIMIT
    own: tuple[str, ...] = field(default=(), converter=_own)
    not_own: tuple[str, ...] = field(default=(), converter=_not_own)
    libraries: bool = False
    plumbing: bool = False

    def __attrs_post_init__(self) -> None:
        check_limit(self.limit)
        if not isinstance(percent := self.percent, int | float) or not 0 <= percent <= 100:
            raise ConfigError(f"min_percent must be a number from 0 to 100, not {percent!r}")

    @property
    def percent(self) -> float:
        return 1.0 if self.min_percent is None else self.min_percent

    @property
    def folds_libraries(self) -> bool:
        return not (self.libraries or self.plumbing)

    @property
    def is_brief(self) -> bool:
        """Whether nothing asks for more than a screen."""
        is_usual = self.limit <= _USUAL_LIMIT and self.min_percent is None
        return is_usual and self.folds_libraries and not self.group_by
