"""The commands that look into a running process, through its control page."""
