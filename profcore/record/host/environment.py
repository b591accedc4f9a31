"""Sets environment variables in a process whose other threads may be reading them."""

from profcore.native import gil
from profcore.options import real


def set_variable(name: str, value: str | None) -> None:
    """None removes it. Assigning to `os.environ` would call setenv, which can crash a getenv."""
    if real.getenv(name) == value:
        return
    key = real.fsencode(name)
    if value is None:
        gil.set_variable(key)
        real.environ.pop(key, None)
    else:
        gil.set_variable(key, real.fsencode(value))
        real.environ[key] = real.fsencode(value)
