"""Runs as an interpreter starts, if one of profcore's variables is set.

`profcore.pth` and `start_entry.py` import it, so it runs once however often they are read.
"""

import _signal  # type: ignore[import-not-found]
import sys

from profcore.options import config
from profcore.options.variables import getenv


def _in_main_interpreter() -> bool:
    try:
        _signal.signal(_signal.SIGKILL, _signal.SIG_DFL)  # Always fails, and its error tells.
    except ValueError:
        return False
    except OSError:
        pass
    return True


def _is_our_command() -> bool:
    """Until a module is found, `sys.argv[0]` is `-m`, which may be joined to its name."""
    name = sys.argv[0].rpartition("/")[2]
    if sys.argv[0] == "-m" and len(sys.orig_argv) > len(sys.argv):
        word = sys.orig_argv[-len(sys.argv)]
        name = word.partition("m")[2] if word.startswith("-") else word
    return name == "profcore"


def _start() -> None:
    if sys.platform != "linux" or not _in_main_interpreter():
        return
    gate = config.read_gate()
    if gate != config.OFF and _is_our_command():
        gate = config.UNSET  # It is profiled only as a child of a program that is.
    if gate == config.OFF or (gate == config.UNSET and not getenv(config.RUN_VARIABLE)):
        return
    from profcore.record import process

    process.start_with_interpreter(gate)


try:
    _start()
except Exception as error:  # The program must start, whatever is wrong with profcore.
    sys.stderr.write(f"profcore: this process is not profiled: {error}\n")
