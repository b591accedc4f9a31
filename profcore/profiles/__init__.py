"""The public face of a finished profile."""

from profcore.options.own_imports import own_imports

with own_imports():  # A pickle of a profile leads straight here.
    from profcore.profiles.changes import Change, Difference
    from profcore.profiles.comparison import Diff, diff
    from profcore.profiles.files import load, read_info
    from profcore.profiles.profile import Profile, merge
    from profcore.views.hotspots import Hotspot

__all__ = [
    "Change",
    "Diff",
    "Difference",
    "Hotspot",
    "Profile",
    "diff",
    "load",
    "merge",
    "read_info",
]
