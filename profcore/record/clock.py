"""The clock that samples carry, which a program's tests cannot freeze."""

from profcore.options.real import monotonic, monotonic_ns, time_ns

__all__ = ["monotonic", "monotonic_ns", "time_ns"]
