"""Reads environment variables, even while a test has replaced `os.environ`."""

import sys

IS_POSIX = "posix" in sys.builtin_module_names

environ: dict[bytes, bytes] = __import__("posix").environ if IS_POSIX else {}
"""The dictionary behind `os.environ`."""


def getenv(name: str) -> str | None:
    if not IS_POSIX:
        return __import__("os").environ.get(name)  # type: ignore[no-any-return]
    value = environ.get(name.encode())
    return None if value is None else value.decode(sys.getfilesystemencoding(), "surrogateescape")
