"""An embeddable sampling profiler for Python on Linux."""
