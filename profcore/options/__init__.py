"""Settings, output paths, perf's flags, and what keeps the program's mocks and modules away."""
