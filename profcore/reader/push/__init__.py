"""Pushes the intervals of a continuous recording to servers."""
