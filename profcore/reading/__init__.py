"""The public face of a finished profile."""

from profcore.reading.files import load, read_info
from profcore.reading.profile import Profile, merge

__all__ = ["Profile", "load", "merge", "read_info"]
