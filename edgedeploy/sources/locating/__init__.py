"""Finds the files of a source, and tells its format."""
