"""From raw recordings to named, weighted samples."""
