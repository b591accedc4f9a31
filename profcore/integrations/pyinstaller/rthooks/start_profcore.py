"""Does the work of `profcore.pth`, which a frozen program does not read."""


def _start_profcore() -> None:
    import os

    if "PROFCORE" in os.environ or "PROFCORE_RUN" in os.environ:
        import profcore.integrations.startup  # noqa: F401


_start_profcore()
del _start_profcore  # A hook shares its globals with the program.
