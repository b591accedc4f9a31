"""Reports and file formats, one module for each."""
