"""Lengths of time as people type them: `90`, `1.5s`, `5m`, `1h30m`, `2 days`."""

_SECONDS = {
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 604_800),
}
_DIGITS = "0123456789."
_LONGEST_TEXT = 40


def parse_seconds(text: str) -> float:
    """Raises ValueError for anything else."""
    rest, seconds = text.strip().lower(), 0.0
    if not 0 < len(rest) <= _LONGEST_TEXT:
        raise ValueError(text)
    while rest:
        after = rest.lstrip(_DIGITS)
        number, after = float(rest[: len(rest) - len(after)]), after.lstrip()
        length = next((n for n, char in enumerate(after) if not char.isalpha()), len(after))
        unit, rest = after[:length], after[length:].lstrip()
        if unit not in _SECONDS or (rest and not unit):
            raise ValueError(text)
        seconds += number * _SECONDS[unit]
    return seconds


def seconds_of(value: object) -> float | None:
    """Of such text, a number or a timedelta. None for anything else, and unless it is above 0."""
    try:
        if isinstance(value, str):
            value = parse_seconds(value)
        elif hasattr(value, "total_seconds"):
            value = value.total_seconds()
    except ValueError:
        return None
    is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
    return float(value) if is_number and 0 < value < 1e10 else None  # type: ignore[arg-type, operator]
