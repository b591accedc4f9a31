"""The files that a profile is saved as. docs/format.md describes them."""
