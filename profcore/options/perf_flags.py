"""Checks the arguments that a user adds to `perf record`."""

from profcore.errors import ConfigError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

CLOCK_EVENT = "profcore-clock"
"""The name of the event that profcore always adds, for kernel stacks and the time of children."""

_FILE = "profcore names perf's data file. Set PROFCORE_PERF_DATA to a directory to keep it"
_TARGET = "profcore records this process and its descendants, and nothing else"
_CONTROL = "profcore starts and pauses perf through a control pipe of its own"
_FORMAT = "profcore reads one uncompressed data file, in the order in which it is written"
_CLOCK = "profcore matches perf's samples with its own by the monotonic clock"
_CONTENT = "profcore needs perf's samples, with their times, events and libraries"
_SLOW = "it makes perf slow to stop, or makes it write outside profcore's directory"
_NO_RECORDING = "perf would end without recording"

_REFUSED = {
    name: reason
    for reason, names in {
        _FILE: "output timestamp-filename switch-output switch-output-event switch-max-files kcore",
        _TARGET: "pid tid uid all-cpus cpu cgroup no-inherit per-thread",
        _CONTROL: "control delay snapshot",
        _FORMAT: "compression-level threads overwrite aio tail-synthesize",
        _CLOCK: "clockid",
        _CONTENT: "no-samples synth no-timestamp no-sample-identifier no-buildid-mmap no-period",
        _SLOW: "buildid buildid-all buildid-cache bpf-event debuginfod",
        _NO_RECORDING: "dry-run help help-all list-opts list-cmds",
    }.items()
    for name in names.split()
}
_WITH_VALUE = {
    *("affinity", "branch-filter", "call-graph", "clang-opt", "clang-path", "count", "event"),
    *("filter", "freq", "max-size", "mmap-flush", "mmap-pages", "num-thread-synthesize"),
    *("proc-map-timeout", "realtime", "setup-filter", "vmlinux"),
}
# These are spelled like the start of a longer option, which is how perf reads abbreviations.
_WHOLE = frozenset({"timestamp", "data", "no-buildid", "no-call-graph"})
_SHORT = {
    "a": "all-cpus",
    "c": "count",
    "C": "cpu",
    "D": "delay",
    "e": "event",
    "F": "freq",
    "G": "cgroup",
    "h": "help",
    "i": "no-inherit",
    "I": "intr-regs",
    "j": "branch-filter",
    "k": "clockid",
    "m": "mmap-pages",
    "n": "no-samples",
    "o": "output",
    "p": "pid",
    "r": "realtime",
    "S": "snapshot",
    "t": "tid",
    "u": "uid",
    "z": "compression-level",
}

Option = tuple[str, str | None]
"""A long name without its dashes, or the letter of a short option that has none, and a value."""


def check_flags(flags: object) -> tuple[str, ...]:
    """The words of `flags`, which is a list, or a string that is split as a shell would."""
    if isinstance(flags, str):
        flags = split_words(flags)
    if not isinstance(flags, list | tuple) or not all(isinstance(word, str) for word in flags):
        raise ConfigError(f"perf_flags must be a string or a list of strings, not {flags!r}.")
    if any("\0" in word for word in flags):
        raise ConfigError("perf_flags must not hold a NUL character.")
    parse_flags(flags)
    return tuple(flags)


def split_words(text: str) -> list[str]:
    """As `shlex.split`, whose imports would hide the program's modules of those names."""
    words: list[str] = []
    quote, is_in_word, chars = "", False, iter(text)
    for char in chars:
        if not quote and char in " \t\r\n":
            is_in_word = False
            continue
        words += [""] * (not is_in_word)
        is_in_word = True
        if char == "\\" and quote != "'":
            if not (escaped := next(chars, "")):
                raise _unsplittable(text, "No escaped character")
            words[-1] += char + escaped if quote and escaped not in '"\\' else escaped
        elif char in (quote or "'\""):
            quote = "" if quote else char
        else:
            words[-1] += char
    if quote:
        raise _unsplittable(text, "No closing quotation")
    return words


def _unsplittable(text: str, fault: str) -> ConfigError:
    return ConfigError(f"perf_flags {text!r} cannot be split into words: {fault}.")


def parse_flags(words: "Sequence[str]") -> list[Option]:
    """Reads `words` as perf would, with bundled letters and abbreviations spelled out."""
    options: list[Option] = []
    rest = iter(words)
    for word in rest:
        if word in ("-", "--") or not word.startswith("-"):
            raise ConfigError(
                f"perf would take {word!r} in perf_flags for a command to run, but {_TARGET}. "
                "If it is the value of an option, write --option=value."
            )
        if word.startswith("--"):
            options.append(_long_option(word, rest))
        else:
            options.extend(_short_options(word, rest))
    return options


def _long_option(word: str, rest: "Iterator[str]") -> Option:
    name, equals, value = word[2:].partition("=")
    if name not in _WHOLE and name not in _WITH_VALUE:
        completions = [known for known in _WITH_VALUE if known.startswith(name)]
        for refused in _REFUSED:
            if refused.startswith(name):
                raise _refusal(word, refused)
        if len(completions) == 1:
            (name,) = completions
    if equals:
        return name, value
    return name, _next_value(word, rest) if name in _WITH_VALUE else None


def _short_options(word: str, rest: "Iterator[str]") -> "Iterator[Option]":
    for end, letter in enumerate(word[1:], 2):
        name = _SHORT.get(letter, letter)
        if name in _REFUSED:
            raise _refusal(f"-{letter}", name)
        if name in _WITH_VALUE:
            yield name, word[end:] or _next_value(f"-{letter}", rest)
            return
        if name == "intr-regs":
            yield name, word[end:] or None
            return
        yield name, None


def _next_value(option: str, rest: "Iterator[str]") -> str:
    value = next(rest, None)
    if value is None:
        raise ConfigError(f"{option} in perf_flags needs a value.")
    return value


def _refusal(word: str, name: str) -> ConfigError:
    spelled_out = "" if word.partition("=")[0] == f"--{name}" else f" (--{name})"
    return ConfigError(f"perf_flags cannot hold {word!r}{spelled_out}: {_REFUSED[name]}.")
