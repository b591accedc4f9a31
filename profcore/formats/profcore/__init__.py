"""The `.profcore` format, the only one that can be loaded again."""
