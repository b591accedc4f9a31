"""The entry point in `profcore.start`, which does the work of `profcore.pth` from Python 3.15 on.

Every interpreter imports it, so it is installed outside the package, as `_profcore_start`.

PYTEST_DONT_REWRITE: pytest would otherwise warn that it was imported before pytest.
"""

import os


def start() -> None:
    if "PROFCORE" in os.environ or "PROFCORE_RUN" in os.environ:
        import profcore.integrations.startup  # noqa: F401
