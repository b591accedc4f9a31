"""What counts as sampling noise, in a diff's report and in its flame graph alike."""

DEVIATIONS = 4
"""Wide enough that hundreds of functions can be compared without one standing out by chance."""

LONGEST_WAIT_STEP_NS = 10_000_000
"""A long wait is one sample, but was watched throughout: it is as sure as samples of this size."""
