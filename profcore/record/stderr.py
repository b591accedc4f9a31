"""profcore's own messages. Importing this loads no native code."""

import sys

from profcore.options import real


def say(line: str) -> None:
    """Prints on stderr, if there still is one."""
    try:
        # Standard streams are inheritable. A file that got the number after a close is not.
        if sys.stderr is not sys.__stderr__ or real.posix.get_inheritable(2):
            sys.stderr.write(f"profcore: {line}\n")
            sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        return
