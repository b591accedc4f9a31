"""What PyInstaller needs to freeze a program with profcore. It finds this by an entry point."""

import os


def hook_dirs() -> list[str]:
    return [os.path.dirname(__file__)]
