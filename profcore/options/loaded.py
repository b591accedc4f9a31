"""Keeps profcore's modules, and with them the recorder's state, in `sys.modules`."""

import sys


def keep_loaded() -> None:
    """Call it after importing a part of profcore: pyfakefs unloads all that a test has imported."""
    for finder in sys.meta_path:
        if type(finder).__module__.startswith("pyfakefs."):
            doomed: set[str] = getattr(finder, "_loaded_module_names", set())
            doomed -= {name for name in doomed.copy() if name.partition(".")[0] == "profcore"}
