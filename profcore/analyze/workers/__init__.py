"""Puts the samples of libraries' worker threads under the Python lines that they worked for."""
