"""`profcore diff`."""

from __future__ import annotations

import json
from argparse import Namespace

import profcore
from profcore.cli.profiles import first_repeated, load_filtered
from profcore.cli.terminal import wants_color
from profcore.errors import ConfigError
from profcore.formats.report.data import function_data
from profcore.formats.report.style import checked_width
from profcore.profiles import Diff, Profile
from profcore.profiles.diff_report import as_data
from profcore.record.stderr import say
from profcore.views.progress import progress
from profcore.views.text import plural, printable

_REGRESSED = 1


def _sides(flags: Namespace) -> tuple[list[str], list[str]]:
    """Files without a flag are the side that has none."""
    files, before, after = flags.files, flags.before, flags.after
    if (before and after and files) or (len(files) > 2 and not (before or after)):
        raise ConfigError("say which side each run is on: --before FILE ... --after FILE ...")
    if before or after:
        before, after = before or files, after or files
    else:
        before, after = files[:1], files[1:]
    if not (before and (after or flags.earlier)):
        raise ConfigError("give a second profile, or --earlier (see profcore diff --help)")
    if twice := first_repeated(before) or first_repeated(after):
        raise ConfigError(f"{twice!r} is given twice, and would hide the runs' spread")
    return before, after or before


def diff(flags: Namespace) -> int:
    before, after = _sides(flags)
    if flags.earlier and flags.since is None and flags.last is None:
        raise ConfigError("--earlier moves a span of time: give one, as with --last 5m")
    width = checked_width(flags.width)

    def load(path: str, earlier: float | None = None) -> Profile:
        profile = load_filtered(path, flags, earlier=earlier)
        if flags.fail_above is not None and not profile.samples:
            raise ConfigError(f"{path!r} has no samples, so --fail-above has nothing to judge")
        return profile

    old, new = [load(path, flags.earlier) for path in before], list(map(load, after))
    with progress("comparing"):
        comparison = profcore.diff(old, new, ignore=flags.ignore)
        if flags.output is not None:
            comparison.save(flags.output, source=flags.source)
    verdict = None if flags.fail_above is None else _regression(comparison, flags.fail_above)
    if flags.json:
        grown = comparison.regressions(flags.fail_above or 0)
        data = as_data(comparison.total, comparison.changes, comparison._sides)
        data |= {
            "regressions": [function_data(c._function) for c in grown],
            "failed": bool(verdict),
        }
        text = json.dumps(data, indent=2)
    else:
        text = comparison.report(
            limit=flags.limit, full_names=flags.full_names, width=width, color=wants_color()
        )
    print(text, flush=True)
    if not verdict:
        return 0
    say(f"{verdict} grew by more than {flags.fail_above:g}% of the earlier total")
    return _REGRESSED


def _regression(comparison: Diff, percent: float) -> str | None:
    """What grew too much, in words."""
    if changes := comparison.regressions(percent):
        others = f" and {plural(len(changes) - 1, 'other function')}" * (len(changes) > 1)
        return printable(changes[0].name, 100) + others
    total = comparison.total
    allowed = max(total.before * percent / 100, total.noise)
    return "the total" if total.delta > allowed else None
