"""The exceptions and the warning that profcore raises."""


class ProfcoreError(Exception):
    """The base of every error that profcore raises."""


class ConfigError(ProfcoreError, ValueError):
    """An argument is wrong. Nothing was started."""


class FormatError(ProfcoreError):
    """A file is not a profile, is damaged, or comes from a newer format version."""


class ProfcoreWarning(UserWarning):
    """Something was wrong, such as an environment variable, and profcore went on without it."""


class suppress:
    """As `contextlib.suppress`, for the recording side, which imports only built-in modules."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, self._kinds)


def reason(error: BaseException) -> str:
    """For a message to the user."""
    if isinstance(error, MemoryError):
        return "out of memory"
    return str(error) if isinstance(error, (ProfcoreError, OSError)) else repr(error)
