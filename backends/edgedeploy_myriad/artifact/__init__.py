"""Reads a blob."""
