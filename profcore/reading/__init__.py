"""The public face of a finished profile."""

from profcore.reading.comparison import Change, Diff, Difference, diff
from profcore.reading.files import load, read_info
from profcore.reading.profile import Profile, merge

__all__ = ["Change", "Diff", "Difference", "Profile", "diff", "load", "merge", "read_info"]
