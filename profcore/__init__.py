"""An embeddable sampling profiler for Python on Linux.

with profcore.profile() as session:
    work()
if session.profile:  # None unless PROFCORE=1 is set
    print(session.profile.report())

PYTEST_DONT_REWRITE: pytest would otherwise warn when profcore was imported before it.
"""

from profcore.api import (
    Session,
    is_profiling,
    labels,
    profile,
    shutdown,
    snapshot,
    start_continuous,
    start_profiling,
    stop_profiling,
)
from profcore.errors import ConfigError, FormatError, ProfcoreError, ProfcoreWarning
from profcore.options import fakes as _fakes
from profcore.version import VERSION as _VERSION

_fakes.keep_loaded()

TYPE_CHECKING = False  # Importing typing would cost more than all of the above.
if TYPE_CHECKING:
    from profcore.model.values import (
        Diagnostic,
        Frame,
        FrameKind,
        Library,
        Process,
        ProfileInfo,
        Sample,
        Stage,
        State,
        Window,
    )
    from profcore.profiles import (
        Change,
        Diff,
        Difference,
        Hotspot,
        Profile,
        diff,
        load,
        merge,
        read_info,
    )

__version__ = _VERSION

__all__ = [
    "Change",
    "ConfigError",
    "Diagnostic",
    "Diff",
    "Difference",
    "FormatError",
    "Frame",
    "FrameKind",
    "Hotspot",
    "Library",
    "Process",
    "ProfcoreError",
    "ProfcoreWarning",
    "Profile",
    "ProfileInfo",
    "Sample",
    "Session",
    "Stage",
    "State",
    "Window",
    "diff",
    "is_profiling",
    "labels",
    "load",
    "merge",
    "profile",
    "read_info",
    "shutdown",
    "snapshot",
    "start_continuous",
    "start_profiling",
    "stop_profiling",
]


def load_ipython_extension(shell: object) -> None:
    """`%load_ext profcore` calls this, which adds the `%%profcore` magic."""
    from profcore.integrations.ipython import register

    register(shell)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "web":
            return __import__("profcore.web", fromlist=["*"])
        if name not in __all__:
            raise AttributeError(f"module 'profcore' has no attribute {name!r}")
        from profcore.options.own_imports import own_imports

        with own_imports():
            from profcore import profiles
            from profcore.model import values

        value = globals()[name] = getattr(profiles if name in profiles.__all__ else values, name)
        return value

    def __dir__() -> list[str]:
        return sorted({*__all__, "__version__"})
