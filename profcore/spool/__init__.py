"""The files that a recording writes: their layout, and how to read them."""
