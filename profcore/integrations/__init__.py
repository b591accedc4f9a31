"""profcore inside other tools."""
