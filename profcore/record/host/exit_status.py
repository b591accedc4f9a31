"""Keeps the work at exit from changing how the process ends."""

import sys


def keep_interrupted_status() -> None:
    """After an unhandled Ctrl-C, CPython ends by SIGINT, so that a shell's loop stops too.

    It forgets to when source text is run meanwhile, as attrs and namedtuple do while a profile is
    saved. Source text that raises KeyboardInterrupt reminds it.
    """
    traceback = getattr(sys, "last_traceback", None)
    ended_program = traceback and not traceback.tb_frame.f_back and not hasattr(sys, "ps1")
    if ended_program and getattr(sys, "last_type", None) is KeyboardInterrupt:
        try:
            exec("raise KeyboardInterrupt")
        except KeyboardInterrupt:
            return
