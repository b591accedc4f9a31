"""The Python side of recording."""
