"""The span of time that `since`, `until` and `last` select."""

from __future__ import annotations

import re
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from profcore.errors import ConfigError
from profcore.options.durations import seconds_of

Moment = datetime | date | timedelta | str | float
Duration = timedelta | str | float

_NEVER = 2**63 - 1
_LEAST_NS = 1e14
"""As seconds, a number this large would be millions of years away."""
_CLOCK_TIME = re.compile(r"\d?\d:\d\d.*")


def _ns(moment: datetime) -> int:
    return int(moment.replace(microsecond=0).timestamp()) * 10**9 + moment.microsecond * 1000


def _by_the_clock(text: str, end_ns: int) -> int:
    """The last time up to the end, or a minute after it, at which the clock showed that."""
    clock = time.fromisoformat(text.zfill(len(text) + (text[1] == ":")))
    end = datetime.fromtimestamp(end_ns / 1e9 + 60, clock.tzinfo)
    moment = datetime.combine(end.date(), clock)
    return _ns(moment - timedelta(days=moment > end))


def _time_ns(moment: Moment, end_ns: int) -> int:
    if isinstance(moment, str):
        text = moment.strip().upper().replace(" UTC", "Z")
        if not text.replace(".", "", 1).isdigit() and (
            seconds := seconds_of(text.removesuffix("AGO"))
        ):
            return end_ns - round(seconds * 1e9)
        if _CLOCK_TIME.fullmatch(text):
            return _by_the_clock(text, end_ns)
        if re.fullmatch(r"\d{9,19}(\.\d+)?", text):
            return _time_ns(float(text) if "." in text else int(text), end_ns)
        moment = datetime.fromisoformat(text)
    if isinstance(moment, timedelta):
        return end_ns - round(moment.total_seconds() * 1e9)
    if isinstance(moment, date):
        return _ns(moment if isinstance(moment, datetime) else datetime.combine(moment, time()))
    if isinstance(moment, bool):
        raise TypeError
    return round(moment if moment >= _LEAST_NS else moment * 10**9)


class TimeFilter(NamedTuple):
    since: Moment | None = None
    until: Moment | None = None
    last: Duration | None = None

    @property
    def is_given(self) -> bool:
        return any(value is not None for value in self)

    def span(self, end_ns: int) -> tuple[int, int]:
        """`end_ns` is that of the profile, from which a length of time counts back."""
        if self.since is not None and self.last is not None:
            raise ConfigError("give since or last, not both")
        since_ns = self._moment("since", end_ns, 0)
        until_ns = self._moment("until", end_ns, _NEVER)
        if self.last is not None:
            if not (seconds := seconds_of(self.last)):
                raise ConfigError(f"last must be a length of time such as 5m, not {self.last!r}")
            since_ns = min(until_ns, end_ns) - round(seconds * 1e9)
        return since_ns, until_ns

    def _moment(self, name: str, end_ns: int, default: int) -> int:
        if (value := getattr(self, name)) is None:
            return default
        try:
            return _time_ns(value, end_ns)
        except (ValueError, TypeError, OverflowError, OSError):
            raise ConfigError(
                f"{name} must be a time such as 14:05 or 2027-01-31T14:05Z, or a length of time "
                f"before the profile's end such as 10m, not {value!r}"
            ) from None
