"""Sets environment variables in a process whose other threads may be reading them."""

from __future__ import annotations

import os

from profcore.record.native import gil


def set_variable(name: str, value: str | None) -> None:
    """None removes it. Assigning to `os.environ` would call setenv, which can crash a getenv."""
    if os.environ.get(name) == value:
        return
    variables = getattr(os.environ, "_data", None)
    if variables is None:  # A test has put a dictionary in its place.
        os.environ.pop(name) if value is None else os.environ.update({name: value})
    elif value is None:
        gil.set_variable(os.fsencode(name))
        variables.pop(os.fsencode(name), None)
    else:
        gil.set_variable(os.fsencode(name), os.fsencode(value))
        variables[os.fsencode(name)] = os.fsencode(value)
