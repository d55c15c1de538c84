"""Compares each level of a build with the source's own outputs."""
