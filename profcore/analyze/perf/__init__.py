"""Reads what perf recorded, and adds it to the in-process profile."""
