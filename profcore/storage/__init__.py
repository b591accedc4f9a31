"""What lies on disk: the spool and the `.profcore` format."""
