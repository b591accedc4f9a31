"""The gate and the options: from arguments, then from variables, then the defaults."""

import sys

from profcore.errors import ConfigError, ProfcoreWarning, suppress
from profcore.options.fakes import keep_loaded
from profcore.options.variables import IS_POSIX, environ, getenv

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from os import PathLike
    from typing import Any, Literal, TypedDict

    class Options(TypedDict, total=False):
        enabled: bool | None
        mode: Literal["cpu", "wall"] | None
        rate: int | None
        native: bool | None
        unwind: Literal["auto", "fp"] | None
        children: bool | None
        memory: bool | None
        memory_interval: int | None
        perf: bool | None
        perf_flags: str | Sequence[str] | None
        perf_keep: bool | None
        scope: Literal["process", "thread", "task"] | None
        probability: float | None
        source: bool | None
        output: str | PathLike[str] | None


UNSET, ON, ALL, CONTINUOUS, OFF = "unset", "on", "all", "continuous", "off"
RUN_VARIABLE = "PROFCORE_RUN"
"""Tells a child where the spool of its nearest recording ancestor is."""
DEBUG_VARIABLES = (
    "PROFCORE_DEBUG_DIRS",
    "PROFCORE_SYMBOL_CACHE",
    "DEBUGINFOD_CACHE_PATH",
    "XDG_CACHE_HOME",
)
"""Those by which debug files are found."""
MAX_RATE = 10_000
SIGNALS = ("auto", "all", "user", "none")
"""In the order of `pc_signals`."""

_TRUTH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)
_GATES = {word: ON if is_on else OFF for word, is_on in _TRUTH.items()}
_GATES |= {"": UNSET, ALL: ALL, CONTINUOUS: CONTINUOUS}
_GATES_AS_SET = {None: UNSET} | {word.encode(): gate for word, gate in _GATES.items()}
_warned: set[str] = set()


class Rule:
    """What an option allows, and how its variable is spelt."""

    def __init__(
        self,
        default: object,
        allowed: str,
        accepts: "Callable[[Any], bool]",
        parse: "Callable[[str], object]" = str.lower,
        allowed_as_text: str | None = None,
    ) -> None:
        self.default = default
        self.allowed = allowed
        self.accepts = accepts
        self.parse = parse
        self.allowed_as_text = allowed_as_text or allowed


def _switch(default: bool | None) -> Rule:
    return Rule(
        default,
        "True or False",
        lambda value: isinstance(value, bool),
        lambda text: _TRUTH.get(text.lower()),
        "1, true, yes, on, 0, false, no or off",
    )


def _choice(*names: str) -> Rule:
    allowed = " or ".join(map(repr, names))
    return Rule(names[0], allowed, lambda value: isinstance(value, str) and value in names)


def _is_within(value: object, kind: type | tuple[type, ...], low: int, high: int) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and low <= value <= high  # type: ignore[operator]


def whole_number(default: int, high: int) -> Rule:
    allowed = f"a whole number from 1 to {high}"
    return Rule(default, allowed, lambda value: _is_within(value, int, 1, high), int)


def bytes_of(text: str) -> int:
    """Raises ValueError unless it is a size. K, KB and KiB all mean 1024."""
    number = text.strip().lower().removesuffix("b").removesuffix("i")
    shift = 10 * ("kmg".find(number[-1:] or "?") + 1)
    size = float(number[:-1] if shift else number) * (1 << shift)
    if not abs(size) < 1 << 63:
        raise ValueError(text)
    return round(size)


def _is_path(value: object) -> bool:
    return hasattr(type(value), "__fspath__")


def _are_perf_flags(value: object) -> bool:
    """Raises a ConfigError of its own, which gives the reason."""
    from profcore.options.perf_flags import check_flags

    keep_loaded()
    check_flags(value)
    return True


_VARIABLE_RULES = {
    "mode": _choice("cpu", "wall"),
    "rate": whole_number(1000, MAX_RATE),
    "native": _switch(True),
    "unwind": _choice("auto", "fp"),
    "children": _switch(True),
    "memory": _switch(False),
    "memory_interval": Rule(
        512 << 10,
        "a number of bytes from 1024 to 1073741824",
        lambda value: _is_within(value, int, 1 << 10, 1 << 30),
        bytes_of,
        "a size from 1KiB to 1GiB, such as 65536 or 64KiB",
    ),
    "perf": _switch(False),
    "perf_flags": Rule("", "arguments for `perf record`", _are_perf_flags, str),
    "perf_keep": _switch(False),
    "perf_timeout": Rule(
        3.0, "seconds, above 0 and up to 3600", lambda value: 0 < value <= 3600, float
    ),
    "perf_data": Rule("", "a directory", bool, str),
    "probability": Rule(
        1.0, "a number from 0 to 1", lambda value: _is_within(value, (int, float), 0, 1), float
    ),
    "source": _switch(True),
    "signals": _choice(*SIGNALS),
    "spool_limit_mb": whole_number(1024, 1_000_000),
}
CONTINUOUS_RATE = whole_number(100, MAX_RATE)
_VARIABLES_ONLY = ("perf_timeout", "perf_data", "signals", "spool_limit_mb")
_ARGUMENT_RULES = {
    "enabled": _switch(None),
    **{name: rule for name, rule in _VARIABLE_RULES.items() if name not in _VARIABLES_ONLY},
    "scope": _choice("process", "thread", "task"),
    "output": Rule(None, "a path", lambda value: isinstance(value, str) or _is_path(value)),
}
_VARIABLE_KEYS = (b"PROFCORE", *(f"PROFCORE_{name.upper()}".encode() for name in _VARIABLE_RULES))


BUILT_IN_LABELS = ("host", "worker", "pid", "tid", "thread", "state", "task", "gil_holder")
"""The labels that profcore itself gives."""
_RESERVED_LABELS = frozenset(("", "process", "window", *BUILT_IN_LABELS))


def check_labels(pairs: "Mapping[str, object]") -> None:
    if not _RESERVED_LABELS.isdisjoint(pairs):
        name = min(_RESERVED_LABELS.intersection(pairs))
        raise ConfigError(f"the label {name!r} is profcore's own: choose another, as app_{name}")


class Settings:
    """Every option of one window, decided."""

    __slots__ = tuple(_ARGUMENT_RULES | _VARIABLE_RULES)
    enabled: bool | None
    mode: str
    rate: int
    native: bool
    unwind: str
    children: bool
    memory: bool
    memory_interval: int
    perf: bool
    perf_flags: "str | Sequence[str]"
    perf_keep: bool
    perf_timeout: float
    perf_data: str
    scope: str
    probability: float
    source: bool
    signals: str
    spool_limit_mb: int
    output: "str | PathLike[str] | None"


def check_arguments(name: object, options: "Mapping[str, object]") -> None:
    """Raises ConfigError for a bad one. It touches neither the environment nor the disk."""
    if name is not None and not isinstance(name, str):
        advice = ": write @profcore.profile() with parentheses" if callable(name) else ""
        raise ConfigError(f"name must be a string or None, not {name!r}{advice}")
    for option, value in options.items():
        rule = _ARGUMENT_RULES.get(option)
        if rule is None:
            raise ConfigError(f"unknown option {option!r}: use {', '.join(_ARGUMENT_RULES)}")
        if value is not None and not rule.accepts(value):
            raise ConfigError(f"{option} must be {rule.allowed}, not {value!r}")


def warn_once(message: str) -> None:
    if message in _warned:
        return
    _warned.add(message)
    warnings = sys.modules.get("warnings")
    if warnings and hasattr(warnings, "_showwarnmsg"):
        from profcore.options.own_imports import own_imports

        with own_imports():  # Showing it imports linecache.
            warnings.warn(message, ProfcoreWarning, stacklevel=2)
    else:  # No filter has been set, and to import the module might hide the program's own.
        with suppress(AttributeError, OSError, ValueError):
            sys.stderr.write(f"ProfcoreWarning: {message}\n")


def read_gate() -> str:
    if IS_POSIX and (gate := _GATES_AS_SET.get(environ.get(b"PROFCORE"))):
        return gate
    text = getenv("PROFCORE") or ""
    if not (gate := _GATES.get(text.strip().lower())):
        warn_once(f"PROFCORE={text!r} is ignored: set it to 1, all, continuous or 0")
    return gate or UNSET


def from_variable(option: str, rule: Rule) -> object:
    variable = f"PROFCORE_{option.upper()}"
    text = getenv(variable) or ""
    if not text.strip():
        return rule.default
    advice = f"set it to {rule.allowed_as_text}"
    try:
        value = rule.parse(text.strip())
        if value is not None and rule.accepts(value):
            return value
    except ValueError as error:
        advice = str(error) if isinstance(error, ConfigError) else advice
    warn_once(f"{variable}={text!r} is ignored, and the default {rule.default!r} applies: {advice}")
    return rule.default


def _decide(options: "Mapping[str, object]") -> Settings:
    settings = Settings()
    for option, rule in (_ARGUMENT_RULES | _VARIABLE_RULES).items():
        value = options.get(option)
        if option == "rate" and read_gate() is CONTINUOUS:
            rule = CONTINUOUS_RATE
        if value is None:
            value = from_variable(option, rule) if option in _VARIABLE_RULES else rule.default
        setattr(settings, option, value)
    settings.children &= settings.scope == "process"
    return settings


class Request:
    """The checked arguments of one call, which meet the variables anew for each window."""

    __slots__ = ("_decided", "name", "options")

    def __init__(self, name: str | None, options: "Mapping[str, Any]") -> None:
        if options or not (name is None or type(name) is str):
            check_arguments(name, options)
        self.name = name
        self.options = options
        self._decided: tuple[object, Settings] | None = None

    def gate(self) -> str | None:
        """The gate's state, or None if this call is not to record."""
        enabled = self.options.get("enabled")
        gate = OFF if enabled is False else read_gate()
        return None if gate is OFF or (gate is UNSET and not enabled) else gate

    def settings(self) -> Settings:
        variables = tuple(map(environ.get, _VARIABLE_KEYS))
        decided = self._decided
        if decided is None or decided[0] != variables:
            decided = self._decided = variables, _decide(self.options)
        return decided[1]
