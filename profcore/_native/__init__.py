"""The C extension. Only `profcore.record` imports it."""
