"""The names of a recording's events, for a perf before 5.12, which cannot be asked for them."""

from profcore.options import real
from profcore.options.perf_flags import CLOCK_EVENT, parse_flags

_SOFTWARE, _CLOCKS = 1, (0, 1)
_ATTR_SIZE_AT, _ATTRS_AT, _ATTRS_SIZE_AT = 16, 24, 32


class Ambiguous(Exception):
    """perf made several events of one name, as it does of a pattern."""


def _split(events: str) -> list[str]:
    """`{a,b}:u,c/x=1,y=2/` gives `a`, `b` and `c/x=1,y=2/`."""
    names, is_in_terms, is_after_group = [""], False, False
    for char in events:
        # The slash of a breakpoint, `mem:ADDRESS/LENGTH`, has no partner.
        is_in_terms ^= char == "/" and not names[-1].startswith("mem:")
        if char == "," and not is_in_terms:
            names.append("")
            is_after_group = False
        elif char == "{":
            names[-1] = ""
        elif char == "}":
            is_after_group = True
        elif not is_after_group:
            names[-1] += char
    return [name.strip() for name in names]


def _name(event: str, is_clock: bool) -> str:
    for term in event.replace("/", ",").split(","):
        if term.startswith("name="):
            return term.removeprefix("name=").strip("'")
    # Without hardware counters, perf records the clock in place of cycles.
    return "cpu-clock" if is_clock and "-clock" not in event else event


def event_names(flags: tuple[str, ...], data_path: str) -> list[str]:
    """In the order of the file, whose header perf has written by the time it answers."""

    def number(offset: int, size: int = 8) -> int:
        return int.from_bytes(real.read_part(data_path, offset, size), "little")

    asked = [
        e for name, value in parse_flags(flags) if name == "event" for e in _split(value or "")
    ]
    start = number(_ATTRS_AT)
    attrs = range(start, start + number(_ATTRS_SIZE_AT), number(_ATTR_SIZE_AT) or 1)
    added = [CLOCK_EVENT, "dummy"]
    if len(attrs) != len(asked) + len(added):
        raise Ambiguous
    clocks = [number(at, 4) == _SOFTWARE and number(at + 8) in _CLOCKS for at in attrs]
    return [*map(_name, asked, clocks), *added]
