"""The public face of a finished profile."""

from profcore.options.own_imports import own_imports

with own_imports():  # A pickle of a profile leads straight here.
    from profcore.profiles.comparison import Change, Diff, Difference, diff
    from profcore.profiles.files import load, read_info
    from profcore.profiles.profile import Profile, merge

__all__ = ["Change", "Diff", "Difference", "Profile", "diff", "load", "merge", "read_info"]
