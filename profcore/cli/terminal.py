"""Colour, for a terminal only."""

from __future__ import annotations

import os
import sys

from profcore.views.progress import is_terminal


def wants_color() -> bool:
    return is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")
