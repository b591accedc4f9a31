"""Opens the pickles that profcore 0.1.0 made, which name `profcore.reading.profile._unpickle`."""

import sys

from profcore.profiles import Profile

_unpickle = Profile._from_bytes
sys.modules[f"{__name__}.profile"] = sys.modules[__name__]
