"""The life of the `perf record` child."""
